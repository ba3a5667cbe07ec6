-- Events that a consumer gave up on.

CREATE OR REPLACE FUNCTION pgevents.dead_letters(consumer text, after bigint DEFAULT 0, max_letters integer DEFAULT 100)
RETURNS TABLE (id bigint, failed_at timestamptz, attempts integer, error text, event jsonb) LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    reader pgevents.consumers;
    letters pgevents.dead[];
BEGIN
    PERFORM pgevents_internal.begin_looking();
    reader := pgevents_internal.consumer_named(consumer, 'read');
    IF after IS NULL OR (max_letters >= 0) IS NOT TRUE THEN
        PERFORM pgevents_internal.fail('bad_argument',
            'the id to list after or the limit is missing, or the limit is negative',
            'Give 0 to list from the first dead letter, and a limit of zero or more.');
    END IF;

    letters := ARRAY(SELECT letter FROM pgevents.dead letter WHERE letter.consumer = reader.id AND letter.id > after
                     ORDER BY letter.id LIMIT max_letters);
    RETURN QUERY
    SELECT letter.id, letter.failed_at, letter.attempts, letter.error, converted.event
    FROM unnest(letters) WITH ORDINALITY letter
        FULL JOIN pgevents_internal.events_as_json(
            ARRAY(SELECT pgevents_internal.event_of(listed) FROM unnest(letters) listed)) converted
        ON converted.place = letter.ordinality
    ORDER BY letter.id;
END $$;

-- Puts one dead letter, or all of them, at the end of that consumer's queue with a new budget.
CREATE OR REPLACE FUNCTION pgevents.replay(consumer text, id bigint DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    reader constant pgevents.consumers := pgevents_internal.lock_consumer(consumer, 'operate');
    letter pgevents.dead;
    replayed bigint := 0;
BEGIN
    FOR letter IN
        WITH removed AS (
            DELETE FROM pgevents.dead stored
            WHERE stored.consumer = reader.id
              AND stored.id BETWEEN coalesce(replay.id, 0) AND coalesce(replay.id, 1::bigint << 62)
            RETURNING stored.*)
        SELECT * FROM removed ORDER BY removed.id
    LOOP
        PERFORM pgevents_internal.enqueue(reader, ARRAY[pgevents_internal.event_of(letter)]);
        replayed := replayed + 1;
    END LOOP;
    PERFORM pgevents_internal.wake_workers(reader);
    RETURN replayed;
END $$;

CREATE OR REPLACE FUNCTION pgevents.purge(consumer text, older_than interval) RETURNS bigint
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    reader constant pgevents.consumers := pgevents_internal.consumer_named(consumer, 'operate');
    purged bigint;
BEGIN
    IF (older_than >= interval '0') IS NOT TRUE THEN
        PERFORM pgevents_internal.fail('bad_argument',
            'the age is missing or negative', 'Give an age, or ''0'' to purge every dead letter.');
    END IF;
    DELETE FROM pgevents.dead letter
    WHERE letter.consumer = reader.id AND clock_timestamp() - letter.failed_at >= older_than;
    GET DIAGNOSTICS purged = ROW_COUNT;
    RETURN purged;
END $$;
