-- Registering, moving and removing consumers.

-- `kinds` applies to each of the topics among `streams`.
CREATE OR REPLACE FUNCTION pgevents.subscribe(consumer text, streams text[],
    start text DEFAULT 'now', kinds text[] DEFAULT NULL,
    max_attempts integer DEFAULT NULL, retry_delay interval DEFAULT NULL, partitions integer DEFAULT NULL)
RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    sources jsonb;
BEGIN
    PERFORM pgevents_internal.epoch();
    SELECT jsonb_agg(CASE
        WHEN EXISTS (SELECT FROM pgevents.streams WHERE name = wanted AND definition IS NULL)
        THEN jsonb_strip_nulls(jsonb_build_object('topic', wanted, 'kinds', kinds))
        ELSE to_jsonb(wanted) END)
    INTO sources FROM unnest(streams) wanted;
    PERFORM pgevents.register(consumer, sources, start, max_attempts, retry_delay, partitions);
END $$;

CREATE OR REPLACE FUNCTION pgevents.subscribe(consumer text, stream text,
    start text DEFAULT 'now', kinds text[] DEFAULT NULL,
    max_attempts integer DEFAULT NULL, retry_delay interval DEFAULT NULL, partitions integer DEFAULT NULL)
RETURNS void LANGUAGE sql
RETURN pgevents.subscribe(consumer, ARRAY[stream], start, kinds, max_attempts, retry_delay, partitions);

-- A consumer keeps nothing of a stream that it stops reading, since the right to see its queue and
-- dead letters follows from its streams.
CREATE OR REPLACE FUNCTION pgevents.set_sources(consumer text, sources jsonb) RETURNS void
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    reader constant pgevents.consumers := pgevents_internal.lock_consumer(consumer, 'operate');
    wanted constant record := pgevents_internal.parse_sources(sources);
    cursor pgevents.cursors := pgevents_internal.cursor_of(reader.id);
BEGIN
    IF EXISTS (SELECT FROM pgevents.dead letter
        WHERE letter.consumer = reader.id AND stream <> ALL (wanted.streams)) THEN
        PERFORM pgevents_internal.fail('not_set_up',
            format('consumer %L has dead letters from a stream that it would stop reading', consumer),
            'Replay or purge them first.');
    END IF;
    PERFORM pgevents_internal.check_keys(wanted.streams, reader.partitions),
        pgevents_internal.hold_cleanup(wanted.streams);

    -- A batch that is out must keep the events that it was given.
    IF cardinality(cursor.leases) > 0 THEN
        cursor := pgevents_internal.queue_batch(reader, cursor, (cursor.leases[1]).batch);
    END IF;
    IF NOT reader.streams <@ wanted.streams THEN
        cursor.leases := '{}';
        cursor := pgevents_internal.dequeue(cursor, ARRAY(
            SELECT id FROM pgevents.queue queued WHERE queued.consumer = reader.id AND stream <> ALL (wanted.streams)));
    END IF;
    PERFORM pgevents_internal.save_cursor(cursor);
    UPDATE pgevents.consumers SET streams = wanted.streams, kinds = wanted.kinds WHERE id = reader.id;
END $$;

CREATE OR REPLACE FUNCTION pgevents.seek(consumer text, start text) RETURNS void
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
BEGIN
    PERFORM pgevents_internal.move_consumer(pgevents_internal.lock_consumer(consumer, 'operate'), start);
END $$;

-- Removes a consumer with its queue and dead letters.
CREATE OR REPLACE FUNCTION pgevents.unsubscribe(consumer text) RETURNS void
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    reader constant pgevents.consumers := pgevents_internal.lock_consumer(consumer, 'operate');
BEGIN
    DELETE FROM pgevents.queue queued WHERE queued.consumer = reader.id;
    DELETE FROM pgevents.consumers WHERE id = reader.id;
    PERFORM pgevents_internal.wake_workers(reader);
END $$;
