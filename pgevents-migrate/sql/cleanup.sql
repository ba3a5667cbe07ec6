-- Removing events that are past their retention and that every consumer has passed.

-- A snapshot that shows the transactions in `removed`, all of which `upto` shows. It hides the
-- others near the newest of them, so that those which ran beside a quiet stream's last event
-- are not later taken for lost ones.
CREATE OR REPLACE FUNCTION pgevents.covering(removed bigint[], upto pg_snapshot) RETURNS pg_snapshot
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    newest bigint := (SELECT max(x) FROM unnest(removed) x);
BEGIN
    -- No snapshot may begin or end at a multiple of 2^32.
    RETURN pgevents.snapshot((newest + 1 + ((newest + 1) % 4294967296 = 0)::integer)::text::xid8,
        ARRAY(SELECT pg_snapshot_xip(upto)) || ARRAY(
            SELECT x FROM generate_series(greatest(newest - 256, 1), newest) x WHERE x % 4294967296 <> 0
            EXCEPT SELECT unnest(removed))::text::xid8[]);
END $$;

-- One bounded step over the streams that the caller may read. Returns the number of entries
-- removed: call it again until that is 0. Only one session cleans at a time.
CREATE OR REPLACE FUNCTION pgevents.cleanup(retention interval DEFAULT '1 hour', max_events integer DEFAULT 10000)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    latest pgevents.ticks;
    expired pgevents.ticks;
    w pgevents.sweeps;
    page record;
    passed pg_snapshot;
    entries bigint;
    xids bigint[];
BEGIN
    IF (retention >= interval '0' AND max_events BETWEEN 1 AND 1000000) IS NOT TRUE THEN
        PERFORM pgevents.fail('22023', 'the retention or the step is out of range',
            'Give a retention of zero or more, and 1 to 1000000 events.');
    END IF;
    IF NOT pg_try_advisory_xact_lock(x'70670100'::int, 1) THEN
        RETURN 0;
    END IF;
    PERFORM pgevents.epoch();

    SELECT * INTO latest FROM pgevents.ticks ORDER BY at DESC LIMIT 1;
    IF NOT FOUND OR clock_timestamp() - latest.at >= least(retention / 10, interval '1 minute') THEN
        INSERT INTO pgevents.ticks SELECT clock_timestamp(), now FROM pgevents.current_snapshot() now
        WHERE EXISTS (SELECT FROM pgevents.entries(ARRAY(SELECT id FROM pgevents.streams), coalesce(latest.snapshot, '1:1:'), now));
    END IF;
    SELECT * INTO expired FROM pgevents.ticks
    WHERE at <= clock_timestamp() - least(retention, interval '1000 years') ORDER BY at DESC LIMIT 1;
    IF NOT FOUND THEN
        RETURN 0;
    END IF;

    FOR w IN SELECT * FROM pgevents.sweeps WHERE pgevents.allowed(stream, 'read') LOOP
        LOOP
            IF w.upto IS NULL THEN
                w.upto := expired.snapshot;
                FOR passed IN SELECT (pgevents.cursor_of(id)).done FROM pgevents.consumers WHERE w.stream = ANY (streams) LOOP
                    w.upto := pgevents.in_both(w.upto, passed);
                END LOOP;
            END IF;
            page := pgevents.locate(ARRAY[w.stream], w.done, w.upto, w.after, max_events, 64 << 20);
            EXIT WHEN page.tids IS NULL AND w.after = 0;
            WITH gone AS (DELETE FROM pgevents.outbox WHERE ctid = ANY (page.tids) RETURNING xid::text::bigint, seq + n - 1 AS seq)
            SELECT count(*), array_agg(xid), greatest(w.last_xid, max(xid)::text::xid8), greatest(w.last_seq, max(seq))
            INTO entries, xids, w.last_xid, w.last_seq FROM gone;
            IF entries > 0 THEN
                w.removed := pgevents.in_either(w.removed, pgevents.covering(xids, w.upto));
            END IF;
            w.after := page.last;
            IF page.complete THEN
                SELECT pgevents.in_either(w.done, w.upto), NULL, 0 INTO w.done, w.upto, w.after;
            END IF;
            UPDATE pgevents.sweeps SET (done, upto, after, removed, last_xid, last_seq)
                = (w.done, w.upto, w.after, w.removed, w.last_xid, w.last_seq) WHERE stream = w.stream;
            IF entries > 0 THEN
                RETURN entries;
            END IF;
        END LOOP;
    END LOOP;

    -- Keep one tick a day from long ago, for listeners with a longer retention than this one.
    DELETE FROM pgevents.ticks t WHERE at < least(expired.at, clock_timestamp() - interval '2 days')
        AND EXISTS (SELECT FROM pgevents.ticks later WHERE later.at > t.at AND later.at < date_trunc('day', t.at) + interval '1 day');
    RETURN 0;
END $$;

