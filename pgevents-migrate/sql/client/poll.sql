-- Everything that a listener asks of the database, in one query.
--
--   streams ... max_bytes  the live streams and their cursor; `reading` is the next page
--   consumed               streams that are only looked at; `active` names one for each of its first new entries
--   bell, held             the streams to arm, or NULL to leave the locks alone; `armed` is NULL where
--                          writers cannot ring
--   timers                 whether to release delayed messages; `next_timer` is in seconds
--   consumers              given on a heartbeat, which audits the streams; `ready` lists those with work
--   ringing                whether the bell rang often, in which case `contended` says if commits queue
CREATE OR REPLACE FUNCTION pgevents.poll(
    streams integer[], epoch text, seen_snapshot pg_snapshot, target_snapshot pg_snapshot, after_seq bigint,
    max_events integer, max_bytes integer, consumed integer[], bell integer[], INOUT held bigint[],
    timers boolean, consumers integer[], ringing boolean,
    OUT reading pgevents.reading, OUT newest_transaction bigint, OUT active integer[], OUT armed boolean,
    OUT contended boolean, OUT ready integer[], OUT next_timer double precision, OUT schedules_due boolean)
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    is_heartbeat constant boolean := consumers IS NOT NULL;
    present_epoch text;
    readable integer[];
    next_schedule timestamptz;
BEGIN
    PERFORM pgevents_internal.require_read_committed();
    present_epoch := pgevents_internal.epoch();
    IF bell IS NOT NULL THEN
        SELECT locks.held, CASE WHEN works THEN locks.armed END INTO held, armed
        FROM pgevents.bell_works() works,
            pgevents_internal.arm_bell(CASE WHEN works THEN bell ELSE '{}' END, held) locks;
    END IF;

    IF is_heartbeat THEN
        readable := pgevents_internal.readable(streams || consumed);
        PERFORM pgevents_internal.audit(readable), pgevents_internal.guard_partitions(readable),
            pgevents_internal.refresh_grants();
        ready := ARRAY(SELECT reader.id FROM pgevents.consumers reader
                       WHERE reader.id = ANY (consumers)
                         AND CASE WHEN pgevents_internal.readable(reader.streams) = reader.streams
                             THEN pgevents_internal.has_work(reader) END);
        contended := ringing AND pgevents_internal.bell_contended();
    END IF;

    IF timers AND pgevents_internal.has_any_grant() THEN
        next_schedule := (SELECT min(next_at) FROM pgevents.schedules WHERE pgevents.allowed(stream, 'send'));
        schedules_due := next_schedule <= clock_timestamp();
        next_timer := date_part('epoch',
            least(pgevents_internal.release_delayed(NULL),
                CASE WHEN NOT schedules_due THEN next_schedule END) - clock_timestamp());
    END IF;

    reading := pgevents_internal.next_reading(streams, present_epoch, epoch,
                              ROW(NULL, seen_snapshot, target_snapshot, after_seq),
                              max_events, max_bytes);
    IF is_heartbeat AND streams <> '{}' THEN
        newest_transaction :=
            pgevents_internal.newest_transaction(readable, reading.target_snapshot::pg_snapshot)::text;
    END IF;
    IF target_snapshot IS NULL AND consumed <> '{}' THEN
        active := ARRAY(
            SELECT stream FROM unnest(consumed) stream, LATERAL (
                SELECT FROM pgevents_internal.entries(ARRAY[stream], pgevents.home(),
                    seen_snapshot, reading.target_snapshot::pg_snapshot)
                LIMIT 10) entry
            WHERE pgevents.allowed(stream, 'read'));
    END IF;
END $$;
