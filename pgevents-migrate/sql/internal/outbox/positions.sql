-- Going on from a position, whatever has happened to the database since it was taken.
--
-- A position is "epoch_stream_time_newest_seen_target_after". `time` is when its later snapshot was
-- taken, in microseconds since 2000, and `newest` is the newest transaction that its reader knew of.

CREATE TYPE pgevents_internal.position AS (
    epoch text, installation text, history text, timeline text, stream integer, taken_at timestamptz,
    newest_xid xid8, seen pg_snapshot, target pg_snapshot, after_seq bigint
);

CREATE FUNCTION pgevents_internal.position_time_origin() RETURNS timestamptz
LANGUAGE sql IMMUTABLE RETURN timestamptz '2000-01-01 UTC';

-- The positions in a window, as a format that takes an event's stream, transaction and number.
CREATE FUNCTION pgevents_internal.position_format(epoch text, span pgevents_internal.window) RETURNS text
LANGUAGE sql AS $$
    SELECT concat_ws('_', epoch, '%s',
        (extract(epoch FROM clock_timestamp() - pgevents_internal.position_time_origin()) * 1000000)::bigint,
        '%s', span.seen, span.target, '%s')
$$;

CREATE FUNCTION pgevents_internal.parse_position(printed text) RETURNS pgevents_internal.position
LANGUAGE plpgsql STABLE AS $$
DECLARE
    part text[] := regexp_match(printed,
        '^(([0-9a-f]+)[.]([0-9a-f]+)[.]([0-9a-f]+)[.][0-9a-f]+)_([0-9]{1,9})_([0-9]{1,17})_([0-9]{1,19})_([0-9:,]+)_([0-9:,]*)_([0-9]{1,18})$');
BEGIN
    IF part IS NULL THEN
        PERFORM pgevents_internal.fail('bad_position',
            'this is not the position of a change or a message', 'Pass what position() printed for one.');
    END IF;
    RETURN ROW(part[1], part[2], part[3], part[4], part[5],
               pgevents_internal.position_time_origin() + part[6]::bigint * interval '1 microsecond',
               part[7], part[8], nullif(part[9], ''), part[10])::pgevents_internal.position;
END $$;

-- The newest transaction with an event in these streams, or 0. A reader that starts from current
-- rows depends on it, though it has not read it. The search stops where cleanup has come to, since
-- removed entries stay in the index for as long as any snapshot shows them.
CREATE FUNCTION pgevents_internal.newest_transaction(streams integer[], shown pg_snapshot) RETURNS xid8
LANGUAGE plpgsql STABLE AS $$
DECLARE
    history_id constant integer := (pgevents_internal.present_history()).id;
BEGIN
    RETURN coalesce((
        SELECT newest.xid
        FROM unnest(streams) wanted (id),
            pgevents_internal.new_transactions(coalesce(
                (SELECT seen_snapshot FROM pgevents.cleanup_progress WHERE stream = wanted.id AND history = history_id),
                pgevents_internal.empty_snapshot()), shown) range,
            LATERAL (
                SELECT xid FROM pgevents.outbox
                WHERE stream = wanted.id AND home = pgevents.home() AND xid BETWEEN range.first_xid AND range.last_xid
                ORDER BY xid DESC LIMIT 1) newest
        ORDER BY newest.xid DESC LIMIT 1), '0');
END $$;

-- The first id that the position counts as passed, but that was given out again after a crash.
-- Such transactions are the newest that it shows, and wrote after it was taken.
CREATE FUNCTION pgevents_internal.first_reused_xid(streams integer[], home integer, place pgevents_internal.position)
RETURNS xid8 LANGUAGE plpgsql STABLE AS $$
DECLARE
    shown pg_snapshot := coalesce(place.target, place.seen);
BEGIN
    RETURN (
        SELECT reused.xid FROM unnest(streams) wanted (id), LATERAL (
            SELECT xid FROM pgevents.outbox entry
            WHERE stream = wanted.id AND entry.home = first_reused_xid.home
              AND xid < pg_snapshot_xmax(shown) AND pg_visible_in_snapshot(xid, shown)
              AND xid > coalesce((
                  SELECT xid FROM pgevents.outbox older
                  WHERE stream = wanted.id AND older.home = first_reused_xid.home
                    AND xid < pg_snapshot_xmax(shown) AND at <= place.taken_at
                  ORDER BY xid DESC LIMIT 1), '0')
            ORDER BY xid LIMIT 1) reused
        ORDER BY reused.xid LIMIT 1);
END $$;

-- Whether the database still has, or had until cleanup, the position's newest transaction.
CREATE FUNCTION pgevents_internal.holds_newest_transaction(history pgevents.histories, place pgevents_internal.position)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT place.newest_xid = '0'
        OR EXISTS (SELECT FROM pgevents.streams any_stream, LATERAL (
                       SELECT at FROM pgevents.outbox
                       WHERE stream = any_stream.id AND home = history.home AND xid = place.newest_xid
                       ORDER BY seq LIMIT 1) entry
                   WHERE entry.at <= place.taken_at)
        OR EXISTS (SELECT FROM pgevents.cleanup_progress progress
                   WHERE progress.history = holds_newest_transaction.history.id
                     AND last_removed_xid >= place.newest_xid)
$$;

-- Why a position from an earlier epoch may have read what the database no longer has, if it may.
CREATE FUNCTION pgevents_internal.lost_commits_reason(history pgevents.histories, place pgevents_internal.position)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN place.timeline <> to_hex(history.timeline) THEN 'the database failed over, which can lose its last commits'
        WHEN pgevents_internal.holds_newest_transaction(history, place) THEN NULL
        WHEN history.end_snapshot IS NOT NULL THEN 'the database was restored from a copy that lacks delivered commits'
        -- The loss of an unlogged outbox is a gap of its own.
        WHEN (SELECT relpersistence FROM pg_class WHERE oid = 'pgevents.outbox'::regclass) = 'p'
            THEN 'the server crashed or was put back to an earlier state, and lost commits that had been delivered'
    END
$$;

-- Where a reader goes on, and why events are missing before that, if some are.
CREATE TYPE pgevents_internal.resumption AS (history pgevents.histories, span pgevents_internal.window, gap text);

-- The position as a cursor that shows nothing which the database has yet to commit.
CREATE FUNCTION pgevents_internal.place_position(streams integer[], place pgevents_internal.position)
RETURNS pgevents_internal.resumption LANGUAGE plpgsql AS $$
DECLARE
    history pgevents.histories := (SELECT known FROM pgevents.histories known WHERE to_hex(id) = place.history);
    bound pg_snapshot;
    gap text;
BEGIN
    IF history.id IS NULL THEN
        history := pgevents_internal.present_history();
        RETURN ROW(history, ROW(history.home, history.start_snapshot, NULL, 0),
                   'the database was restored from a copy that is older than the position')::pgevents_internal.resumption;
    END IF;

    bound := pgevents_internal.end_of(history);
    -- A closed history no longer changes, and its entries' times are by another server's clock.
    IF place.epoch = pgevents_internal.make_epoch(history, '0') THEN
        place.taken_at := 'infinity';
    END IF;
    IF place.epoch <> pgevents_internal.running_epoch() THEN
        gap := pgevents_internal.lost_commits_reason(history, place);
        bound := pgevents_internal.in_both(bound, pgevents_internal.make_snapshot(
            coalesce(pgevents_internal.first_reused_xid(streams, history.home, place), pg_snapshot_xmax(bound)), '{}'));
    ELSIF pg_snapshot_xmax(coalesce(place.target, place.seen)) > pg_snapshot_xmax(bound) THEN
        PERFORM pgevents_internal.fail('bad_position', 'the position is ahead of this database', 'Start without it.');
    END IF;
    RETURN ROW(history,
               ROW(history.home, pgevents_internal.in_both(place.seen, bound),
                   pgevents_internal.in_both(place.target, bound), place.after_seq),
               gap)::pgevents_internal.resumption;
END $$;

-- Moves past what cleanup has removed, and past closed histories that have nothing more to read.
-- In a closed history the result always has a window open.
CREATE FUNCTION pgevents_internal.skip_to_events(streams integer[], resumed pgevents_internal.resumption)
RETURNS pgevents_internal.resumption LANGUAGE plpgsql AS $$
DECLARE
    history pgevents.histories := resumed.history;
    span pgevents_internal.window := resumed.span;
    progress pgevents.cleanup_progress;
BEGIN
    LOOP
        FOR progress IN SELECT * FROM pgevents_internal.overtaking_cleanups(streams, history.id, span) LOOP
            resumed.gap := coalesce(resumed.gap, 'events passed their retention before they were read');
            span.seen := pgevents_internal.in_either(span.seen, progress.removed_snapshot);
            span.target := pgevents_internal.in_either(span.target, progress.removed_snapshot);
        END LOOP;
        EXIT WHEN history.end_snapshot IS NULL OR span.target IS NOT NULL;

        IF pgevents_internal.has_entries(streams, history.home, span.seen, history.end_snapshot) THEN
            span.target := history.end_snapshot;
            EXIT;
        END IF;
        history := pgevents_internal.next_history(history);
        span := ROW(history.home, history.start_snapshot, NULL, 0);
    END LOOP;
    RETURN ROW(history, span, resumed.gap)::pgevents_internal.resumption;
END $$;

CREATE FUNCTION pgevents_internal.resume(streams integer[], place pgevents_internal.position)
RETURNS pgevents_internal.resumption LANGUAGE plpgsql AS $$
BEGIN
    IF place.installation <> split_part(pgevents_internal.epoch(), '.', 1) OR place.stream <> ALL (streams) THEN
        PERFORM pgevents_internal.fail('bad_position', 'the position belongs to another stream or database',
            'Start without it.');
    END IF;
    RETURN pgevents_internal.skip_to_events(streams, pgevents_internal.place_position(streams, place));
END $$;
