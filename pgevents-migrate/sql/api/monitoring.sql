-- What operators see, of the streams that they may read.

CREATE OR REPLACE FUNCTION pgevents.stream_stats()
RETURNS TABLE (stream text, is_topic boolean, events bigint, bytes bigint, per_second double precision,
               oldest timestamptz, delayed bigint)
LANGUAGE sql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
    SELECT pgevents_internal.begin_looking();
    SELECT known.name, known.definition IS NULL, kept.events, kept.bytes,
           pgevents_internal.events_in_last_minute(known.id) / 60::float8, kept.oldest, coalesce(waiting.count, 0)
    FROM pgevents.streams known
        LEFT JOIN (SELECT stream, count(*) FROM pgevents.delayed GROUP BY stream) waiting ON waiting.stream = known.id,
        pgevents_internal.kept_figures(known.id) kept
    WHERE pgevents.allowed(known.id, 'read') ORDER BY known.name;
$$;

CREATE OR REPLACE FUNCTION pgevents.consumer_stats()
RETURNS TABLE (consumer text, streams text[], partitions integer, pending bigint, lag interval, last_seen timestamptz,
               retrying bigint, dead_letters bigint)
LANGUAGE sql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
    SELECT pgevents_internal.begin_looking();
    SELECT reader.name, ARRAY(SELECT name FROM pgevents.streams WHERE id = ANY (reader.streams) ORDER BY name),
           reader.partitions, figures.*
    FROM pgevents_internal.visible_consumers() reader, pgevents_internal.consumer_figures(reader) figures
    ORDER BY reader.name;
$$;

-- One row for each thing that is wrong: none means healthy. Later checks rest on the earlier ones.
CREATE OR REPLACE FUNCTION pgevents.status(max_lag interval DEFAULT '5 minutes')
RETURNS TABLE (subject text, problem text, fix text) LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off AS $$
BEGIN
    IF (max_lag >= interval '0') IS NOT TRUE THEN
        PERFORM pgevents_internal.fail('bad_argument', 'the limit on lag is missing or negative', 'Give zero or more.');
    END IF;
    RETURN QUERY SELECT * FROM pgevents_internal.server_problems()
        UNION ALL SELECT * FROM pgevents_internal.schema_problems();
    IF FOUND THEN
        RETURN;
    END IF;

    IF pgevents_internal.begin_looking() AND pgevents_internal.has_any_grant() THEN
        PERFORM pgevents_internal.adopt(),
            pgevents_internal.audit(pgevents_internal.readable(ARRAY(SELECT id FROM pgevents.streams)));
    END IF;
    RETURN QUERY SELECT * FROM pgevents_internal.capture_problems();
    RETURN QUERY SELECT * FROM pgevents_internal.delivery_problems(max_lag)
        UNION ALL SELECT * FROM pgevents_internal.upkeep_problems();
END $$;

-- Mends what `status` sends it for, and returns a row for each thing that it did or could not do.
-- With nothing wrong it changes nothing. Only the owner may call it.
CREATE OR REPLACE FUNCTION pgevents.repair() RETURNS TABLE (subject text, repaired boolean, detail text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgevents_internal.take_lock('schema');
    RETURN QUERY SELECT * FROM pgevents_internal.repair_schema();
    PERFORM pgevents_internal.epoch(), pgevents_internal.require_no_subscription(), pgevents_internal.adopt();
    RETURN QUERY SELECT * FROM pgevents_internal.repair_histories();
    RETURN QUERY SELECT * FROM pgevents_internal.repair_capture();
END $$;
