-- Removing events that are past their retention and that every consumer has passed.
--
-- Cleanup is one more reader, with a cursor in each history of each stream. Its target is what both an
-- old enough snapshot and all the stream's consumers have seen.

-- Keeps cleanup away until the commit, and makes it work out its targets anew.
CREATE FUNCTION pgevents_internal.hold_cleanup(streams integer[]) RETURNS void
LANGUAGE sql AS $$
    SELECT pgevents_internal.take_lock('cleanup');
    UPDATE pgevents.cleanup_progress SET target_snapshot = NULL, after_seq = 0
    WHERE stream = ANY (streams) AND target_snapshot IS NOT NULL;
$$;

-- Retention counts from an event's commit, which no entry records. So cleanup notes a snapshot now
-- and then, if there is anything new, and later removes what that one shows.
CREATE FUNCTION pgevents_internal.note_retention_snapshot(retention interval) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    present constant pgevents.histories := pgevents_internal.present_history();
    now constant pg_snapshot := pgevents_internal.current_snapshot();
    latest pgevents.retention_snapshots;
BEGIN
    SELECT * INTO latest FROM pgevents.retention_snapshots WHERE history = present.id ORDER BY at DESC LIMIT 1;
    IF clock_timestamp() - latest.at < least(retention / 10, interval '1 minute') THEN
        RETURN;
    END IF;
    INSERT INTO pgevents.retention_snapshots (history, at, snapshot)
    SELECT present.id, clock_timestamp(), now
    WHERE pgevents_internal.has_entries(ARRAY(SELECT id FROM pgevents.streams), present.home,
                        coalesce(latest.snapshot, present.start_snapshot), now);
END $$;

-- Of those from long ago one a day stays, for listeners with a longer retention than this one.
CREATE FUNCTION pgevents_internal.thin_retention_snapshots(expired_at timestamptz) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM pgevents.retention_snapshots noted
    WHERE at < least(expired_at, clock_timestamp() - interval '2 days') AND EXISTS (
        SELECT FROM pgevents.retention_snapshots later
        WHERE later.history = noted.history
          AND later.at > noted.at AND later.at < date_trunc('day', noted.at) + interval '1 day')
$$;

-- The part of `expired` that every consumer of the stream has passed.
CREATE FUNCTION pgevents_internal.cleanup_target(stream_id integer, history pgevents.histories, expired pg_snapshot)
RETURNS pg_snapshot LANGUAGE plpgsql STABLE AS $$
DECLARE
    cursor pgevents.cursors;
    theirs pgevents.histories;
BEGIN
    FOR cursor IN
        SELECT live.* FROM pgevents.consumers reader, pgevents_internal.cursor_of(reader.id) live
        WHERE stream_id = ANY (reader.streams)
    LOOP
        theirs := pgevents_internal.history_by_id(cursor.history);
        IF pgevents_internal.is_ahead(cursor, theirs)
            OR (theirs.position, theirs.id) < (history.position, history.id) THEN
            RETURN pgevents_internal.empty_snapshot();
        ELSIF theirs.id = history.id THEN
            expired := pgevents_internal.in_both(expired, cursor.seen_snapshot);
        END IF;
    END LOOP;
    RETURN expired;
END $$;

-- A snapshot that shows the transactions in `removed`, and few others near the newest of them.
--
-- A reader gets a gap if cleanup has removed a transaction that was running in its snapshot. Say it
-- read a quiet stream's last event, 500, while 498 ran and wrote elsewhere. Were everything up to 500
-- counted as removed, 498 would look like a loss. So the result hides the ids before 500 that had no
-- entry, as far as 256 back.
CREATE FUNCTION pgevents_internal.snapshot_of_removed(removed bigint[], target pg_snapshot) RETURNS pg_snapshot
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    newest constant bigint := (SELECT max(id) FROM unnest(removed) id);
    hidden constant bigint[] := ARRAY(
        SELECT id FROM generate_series(greatest(newest - 256, 1), newest) id WHERE id % 4294967296 <> 0
        EXCEPT SELECT unnest(removed));
BEGIN
    RETURN pgevents_internal.make_snapshot(pgevents_internal.next_xid(newest),
        ARRAY(SELECT pg_snapshot_xip(target)) || hidden::text::xid8[]);
END $$;

CREATE FUNCTION pgevents_internal.remove_entries(INOUT progress pgevents.cleanup_progress,
    tids tid[], OUT entries bigint)
LANGUAGE plpgsql AS $$
DECLARE
    xids bigint[];
    last_xid xid8;
    last_seq bigint;
BEGIN
    -- For the outbox's own trigger, which takes any other delete for a loss.
    PERFORM set_config('pgevents.cleaning', 'on', true);
    WITH gone AS (DELETE FROM pgevents.outbox WHERE ctid = ANY (tids) RETURNING xid::text::bigint, seq + n - 1 AS seq)
    SELECT count(*), array_agg(xid), max(xid)::text::xid8, max(seq) INTO entries, xids, last_xid, last_seq FROM gone;
    PERFORM set_config('pgevents.cleaning', '', true);

    IF entries > 0 THEN
        progress.last_removed_xid := greatest(progress.last_removed_xid, last_xid);
        progress.last_removed_seq := greatest(progress.last_removed_seq, last_seq);
        progress.removed_snapshot := pgevents_internal.in_either(progress.removed_snapshot,
                                                 pgevents_internal.snapshot_of_removed(xids, progress.target_snapshot));
    END IF;
END $$;

CREATE FUNCTION pgevents_internal.cleanup_progress_of(stream_id integer, within pgevents.histories)
RETURNS pgevents.cleanup_progress LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT progress FROM pgevents.cleanup_progress progress WHERE stream = stream_id AND history = within.id),
        ROW(stream_id, within.id, within.start_snapshot, NULL, 0, pgevents_internal.empty_snapshot(),
            NULL, NULL)::pgevents.cleanup_progress)
$$;

-- Removes the next page of one history of a stream, and returns how many entries that was.
CREATE FUNCTION pgevents_internal.sweep(stream_id integer, within pgevents.histories,
    expired pg_snapshot, max_events integer) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    progress pgevents.cleanup_progress := pgevents_internal.cleanup_progress_of(stream_id, within);
    page pgevents_internal.selection;
    removal record;
BEGIN
    LOOP
        IF progress.target_snapshot IS NULL THEN
            IF NOT pgevents_internal.has_entries(ARRAY[stream_id], within.home, progress.seen_snapshot, expired) THEN
                RETURN 0;
            END IF;
            progress.target_snapshot := pgevents_internal.cleanup_target(stream_id, within, expired);
        END IF;
        page := pgevents_internal.select_page(ARRAY[stream_id],
            ROW(within.home, progress.seen_snapshot, progress.target_snapshot, progress.after_seq),
                max_events, 64 << 20);
        IF page.tids IS NULL AND progress.after_seq = 0 THEN
            RETURN 0;
        END IF;

        removal := pgevents_internal.remove_entries(progress, page.tids);
        progress := removal.progress;
        progress.after_seq := page.last_seq;
        IF page.ends_window THEN
            progress.seen_snapshot := pgevents_internal.in_either(progress.seen_snapshot, progress.target_snapshot);
            progress.target_snapshot := NULL;
            progress.after_seq := 0;
        END IF;
        DELETE FROM pgevents.cleanup_progress WHERE stream = stream_id AND history = within.id;
        INSERT INTO pgevents.cleanup_progress SELECT progress.*;
        IF removal.entries > 0 THEN
            RETURN removal.entries;
        END IF;
    END LOOP;
END $$;
