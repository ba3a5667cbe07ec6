-- Everything a listener asks of the database, in one query.

-- `streams` are read, and `consumed` only looked at: `active` names one for each of its first
-- new entries. `bell` is the streams to arm, or null to leave the locks alone; `armed` is
-- null where writers cannot ring. A heartbeat passes `consumers`, and is told which have work.
-- `next_timer` is in seconds.
CREATE OR REPLACE FUNCTION pgevents.poll(
    streams integer[], epoch text, done pg_snapshot, upto pg_snapshot, after bigint, max_events integer, max_bytes integer,
    consumed integer[], bell integer[], INOUT held bigint[], timers boolean, consumers integer[], ringing boolean,
    OUT reading pgevents.reading,
    OUT active integer[], OUT armed boolean, OUT contended boolean, OUT ready integer[],
    OUT next_timer double precision, OUT schedules_due boolean)
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    next_schedule timestamptz;
BEGIN
    IF bell IS NOT NULL THEN
        SELECT a.held, CASE WHEN works THEN a.armed END INTO held, armed
        FROM pgevents.bell_works() works, pgevents.arm(CASE WHEN works THEN bell ELSE '{}' END, held) a;
    END IF;
    IF consumers IS NOT NULL THEN
        PERFORM pgevents.epoch(), pgevents.audit(streams || consumed);
        ready := ARRAY(SELECT c.id FROM pgevents.consumers c WHERE c.id = ANY (consumers) AND pgevents.has_work(c));
        contended := ringing AND pgevents.bell_contended();
    END IF;
    IF timers THEN
        next_schedule := (SELECT min(next_at) FROM pgevents.schedules WHERE pgevents.allowed(stream, 'send'));
        schedules_due := next_schedule <= clock_timestamp();
        next_timer := date_part('epoch', least(pgevents.release_delayed(),
            CASE WHEN NOT schedules_due THEN next_schedule END) - clock_timestamp());
    END IF;

    reading := pgevents.next_page(streams, epoch, done, upto, after, max_events, max_bytes);
    IF upto IS NULL AND consumed <> '{}' THEN
        active := ARRAY(SELECT s FROM unnest(consumed) s,
            LATERAL (SELECT FROM pgevents.entries(ARRAY[s], done, reading.upto::pg_snapshot) LIMIT 10) e
            WHERE pgevents.allowed(s, 'read'));
    END IF;
END $$;

