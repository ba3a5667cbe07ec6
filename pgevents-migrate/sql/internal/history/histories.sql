-- Histories: see pgevents.histories. Nothing here guesses whether the database was copied. When
-- the home differs, one history ends and another begins, which is right whatever the cause.
--
-- A dump holds entries 700 to 710 of home A, and a cursor at 705. In the copy, home B, the history
-- of A is closed at 711. The cursor reads on to there, and then begins the history of B.

CREATE FUNCTION pgevents_internal.history_by_id(history_id integer) RETURNS pgevents.histories
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT history FROM pgevents.histories history WHERE id = history_id);
END $$;

CREATE FUNCTION pgevents_internal.present_history() RETURNS pgevents.histories
LANGUAGE sql STABLE AS $$
    SELECT * FROM pgevents.histories ORDER BY position DESC, id DESC LIMIT 1
$$;

-- The history that a reader of `history` goes through, and those after it, in order.
CREATE FUNCTION pgevents_internal.histories_from(history pgevents.histories) RETURNS SETOF pgevents.histories
LANGUAGE sql STABLE AS $$
    SELECT * FROM pgevents.histories WHERE (position, id) >= (history.position, history.id) ORDER BY position, id
$$;

CREATE FUNCTION pgevents_internal.next_history(history pgevents.histories) RETURNS pgevents.histories
LANGUAGE sql STABLE AS $$
    SELECT * FROM pgevents_internal.histories_from(history) OFFSET 1 LIMIT 1
$$;

-- A snapshot that shows all that the history holds now. A standby or a subscriber sees the open
-- history of another home.
CREATE FUNCTION pgevents_internal.end_of(history pgevents.histories) RETURNS pg_snapshot
LANGUAGE sql STABLE AS $$
    SELECT coalesce(history.end_snapshot,
        CASE WHEN history.home = pgevents.home() THEN pgevents_internal.current_snapshot()
            ELSE pgevents_internal.full_snapshot() END)
$$;

-- Each home that has entries, with its newest transaction and the time of that. It steps through
-- the index from one stream and home to the next.
CREATE FUNCTION pgevents_internal.homes() RETURNS TABLE (home integer, newest_xid xid8, newest_at timestamptz)
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE newest AS (
        (SELECT stream, home, xid, at FROM pgevents.outbox ORDER BY stream DESC, home DESC, xid DESC LIMIT 1)
        UNION ALL
        SELECT earlier.* FROM newest, LATERAL (
            SELECT stream, home, xid, at FROM pgevents.outbox
            WHERE (stream, home) < (newest.stream, newest.home)
            ORDER BY stream DESC, home DESC, xid DESC LIMIT 1) earlier)
    SELECT DISTINCT ON (home) home, xid, at FROM newest ORDER BY home, xid DESC
$$;

-- The other homes with entries that lie in no history: those of a copy in which no reader ever ran.
CREATE FUNCTION pgevents_internal.unlisted_homes() RETURNS SETOF integer
LANGUAGE sql STABLE AS $$
    SELECT found.home FROM pgevents_internal.homes() found
    WHERE found.home <> pgevents.home() AND NOT EXISTS (
        SELECT FROM pgevents.histories history
        WHERE history.home = found.home
          AND (history.end_snapshot IS NULL OR found.newest_xid < pg_snapshot_xmax(history.end_snapshot)))
    ORDER BY found.newest_at
$$;

-- A home that already has a history goes on from where that ended.
CREATE FUNCTION pgevents_internal.begin_history(new_home integer) RETURNS pgevents.histories
LANGUAGE sql AS $$
    INSERT INTO pgevents.histories (id, position, home, start_snapshot)
    SELECT hashtext(gen_random_uuid()::text) & x'7fffffff'::integer,
           coalesce((pgevents_internal.present_history()).position + 1, 0),
           new_home,
           coalesce((SELECT end_snapshot FROM pgevents.histories WHERE home = new_home ORDER BY position DESC LIMIT 1),
                    pgevents_internal.empty_snapshot())
    RETURNING *
$$;

CREATE FUNCTION pgevents_internal.close_history(closing pgevents.histories) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF closing.home = pgevents.home() THEN
        closing.end_snapshot := pgevents_internal.current_snapshot();
    ELSE
        SELECT pgevents_internal.make_snapshot(pgevents_internal.next_xid(newest_xid::text::bigint), '{}')
        INTO closing.end_snapshot
        FROM pgevents_internal.homes() WHERE home = closing.home;
        closing.end_snapshot := coalesce(closing.end_snapshot, closing.start_snapshot);
    END IF;
    UPDATE pgevents.histories SET end_snapshot = closing.end_snapshot, closed_at = clock_timestamp()
    WHERE id = closing.id;
    INSERT INTO pgevents.retention_snapshots (history, at, snapshot)
    VALUES (closing.id, clock_timestamp(), closing.end_snapshot);
END $$;

-- Two clones of one cluster share its identifier, and a restore can give the database and the outbox
-- the same OIDs in both. What was loaded then seems to be of this home. This gives all that was
-- written before `cut` a home of its own.
CREATE FUNCTION pgevents_internal.move_home(cut timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- Even, and so never a real home.
    other_home constant integer := (hashtext(gen_random_uuid()::text) | 2) & ~1;
BEGIN
    UPDATE pgevents.outbox SET home = other_home
    WHERE stream = ANY (ARRAY(SELECT id FROM pgevents.streams)) AND home = pgevents.home() AND at < cut;
    UPDATE pgevents.histories SET home = other_home WHERE home = pgevents.home();
    UPDATE pgevents.grants SET home = other_home WHERE home = pgevents.home();
END $$;

CREATE FUNCTION pgevents_internal.histories_are_current() RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT home FROM pgevents.histories WHERE end_snapshot IS NULL) = ARRAY[pgevents.home()]
       AND NOT EXISTS (SELECT FROM pgevents_internal.unlisted_homes())
$$;

-- Gives every entry a history, and makes the last one this home's.
CREATE FUNCTION pgevents_internal.adopt() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    was_at_home boolean;
BEGIN
    IF pgevents_internal.histories_are_current() THEN
        RETURN;
    END IF;
    PERFORM pgevents_internal.take_lock('run');
    IF pgevents_internal.histories_are_current() THEN
        RETURN;
    END IF;

    was_at_home := EXISTS (SELECT FROM pgevents.histories WHERE end_snapshot IS NULL AND home = pgevents.home());
    -- The database has been in this home before, or in a clone's twin of it, whose ids were others.
    PERFORM pgevents_internal.move_home(max(closed_at)) FROM pgevents.histories
    WHERE home = pgevents.home() AND NOT was_at_home HAVING count(*) > 0;
    PERFORM pgevents_internal.close_history(history) FROM pgevents.histories history WHERE end_snapshot IS NULL;
    PERFORM pgevents_internal.close_history(pgevents_internal.begin_history(home))
    FROM pgevents_internal.unlisted_homes() home;
    PERFORM pgevents_internal.begin_history(pgevents.home());

    PERFORM pgevents_internal.advance_sequences(), pgevents_internal.refresh_grants(),
        pgevents_internal.rebind_streams();
    IF was_at_home THEN
        PERFORM pgevents.append_gap(id, 'events of another database were loaded after this one''s own')
        FROM pgevents.streams;
    END IF;
    -- Readers' epochs name their history.
    UPDATE pgevents.current_run SET home = NULL;
END $$;
