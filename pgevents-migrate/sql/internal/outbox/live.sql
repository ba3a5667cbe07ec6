-- What a listener does for its live streams: read a page, and hold the doorbell's locks.

-- The history in which a cursor of this epoch can be read as it stands, if any.
CREATE FUNCTION pgevents_internal.readable_history(epoch text) RETURNS pgevents.histories
LANGUAGE sql STABLE AS $$
    SELECT * FROM pgevents.histories history
    WHERE end_snapshot IS NOT NULL AND pgevents_internal.make_epoch(history, '0') = epoch
$$;

-- A live reader's next page. Without `target` it opens a window, and without `seen` it starts now.
-- The streams in `lost` cannot go on from this cursor, and `resume` says why.
CREATE FUNCTION pgevents_internal.next_reading(streams integer[], present_epoch text,
    epoch text, span pgevents_internal.window,
    max_events integer, max_bytes integer) RETURNS pgevents.reading
LANGUAGE plpgsql AS $$
DECLARE
    refused integer[] := pgevents_internal.unreadable(streams);
    page pgevents_internal.selection;
    reading pgevents.reading;
BEGIN
    IF epoch = present_epoch THEN
        span.home := pgevents.home();
    ELSIF span.target IS NOT NULL THEN
        span.home := (pgevents_internal.readable_history(epoch)).home;
    END IF;
    IF span.seen IS NULL OR span.home IS NULL THEN
        RETURN ROW(present_epoch, pgevents_internal.current_snapshot(), clock_timestamp(), NULL, true,
                   CASE WHEN span.seen IS NULL THEN '{}' ELSE streams END, NULL)::pgevents.reading;
    ELSIF refused <> '{}' THEN
        streams := ARRAY(SELECT unnest(streams) EXCEPT SELECT unnest(refused));
    END IF;

    span.target := coalesce(span.target, pgevents_internal.current_snapshot());
    reading.epoch := epoch;
    reading.target_snapshot := span.target;
    reading.taken_at := clock_timestamp();

    page := pgevents_internal.select_page(streams, span, max_events, max_bytes);
    reading.last_seq := page.last_seq;
    reading.complete := page.ends_window;
    reading.page := pgevents_internal.load_page(page.tids);
    -- After the page, so that it sees any cleanup that the page did.
    reading.lost := refused || ARRAY(SELECT stream
        FROM pgevents_internal.overtaking_cleanups(streams, pgevents_internal.history_in(epoch), span));
    RETURN reading;
END $$;

-- Takes the doorbell's locks for `streams`, never waiting, and lets go of the others in `held`.
-- `armed` says that every writer will ring, whether for this session's locks or another reader's.
CREATE FUNCTION pgevents_internal.arm_bell(streams integer[], INOUT held bigint[], OUT armed boolean)
LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    wanted bigint[] := ARRAY(
        SELECT DISTINCT pgevents.bell_key(stream, now + make_interval(secs => shift))
        FROM unnest(streams) stream, unnest(ARRAY[-1, 0, 2]) shift);
    key bigint;
BEGIN
    -- A key's upper half is its lane. Other readers may sleep under a lane that is given up.
    IF EXISTS (SELECT unnest(held) >> 32 EXCEPT SELECT unnest(wanted) >> 32) THEN
        PERFORM pgevents.ring(0);
    END IF;
    FOREACH key IN ARRAY held LOOP
        CONTINUE WHEN key = ANY (wanted);
        PERFORM pg_advisory_unlock(key);
        held := array_remove(held, key);
    END LOOP;

    armed := true;
    FOREACH key IN ARRAY wanted LOOP
        CONTINUE WHEN key = ANY (held);
        IF pg_try_advisory_lock(key) THEN
            held := held || key;
        ELSIF pg_try_advisory_lock_shared(key) THEN
            -- A writer that did not ring has yet to finish.
            PERFORM pg_advisory_unlock_shared(key);
            armed := false;
        END IF;
    END LOOP;
END $$;

-- Whether commits are queueing for NOTIFY's lock. With a slow disk they do at a low rate.
CREATE FUNCTION pgevents_internal.bell_contended() RETURNS boolean
LANGUAGE sql AS $$
    SELECT EXISTS (SELECT FROM pg_locks
                   WHERE locktype = 'object' AND classid = 'pg_database'::regclass AND objid = 0 AND NOT granted)
$$;
