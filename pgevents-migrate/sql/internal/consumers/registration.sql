-- What a consumer reads, and where it starts.

-- `sources` is a list of stream names, and of {"topic": name, "kinds": [...]} for part of a topic.
-- The result is in the form of pgevents.consumers.
CREATE FUNCTION pgevents_internal.parse_sources(sources jsonb, OUT streams integer[], OUT kinds jsonb)
LANGUAGE plpgsql AS $$
BEGIN
    IF jsonb_typeof(sources) IS DISTINCT FROM 'array' OR sources = '[]' THEN
        PERFORM pgevents_internal.fail('bad_argument', 'a consumer needs a list of sources',
            'Name at least one stream or topic.');
    END IF;
    IF jsonb_path_exists(sources, 'strict $[*] ? (exists(@.kinds)).kinds
        ? (@.type() != "array" || @.size() == 0 || exists(@[*] ? (@.type() != "string")))')
    THEN
        PERFORM pgevents_internal.fail('bad_argument',
            'the kinds are not a list of one or more names', 'Leave them out to read every kind.');
    END IF;

    WITH named AS MATERIALIZED (
        SELECT CASE WHEN jsonb_typeof(source) = 'object' AND source ? 'topic'
                    THEN (pgevents.topic(source ->> 'topic', 'read')).id
                    ELSE (pgevents_internal.stream_named(source #>> '{}')).id END AS id,
               source -> 'kinds' AS kinds
        FROM jsonb_array_elements(sources) source
    ), merged AS (
        -- A source with no kinds reads them all.
        SELECT id, CASE WHEN bool_and(kind IS NOT NULL) THEN jsonb_agg(DISTINCT kind ORDER BY kind) END AS kinds
        FROM named LEFT JOIN jsonb_array_elements_text(named.kinds) kind ON true GROUP BY id
    )
    SELECT array_agg(id ORDER BY id),
           coalesce(jsonb_object_agg(id, merged.kinds) FILTER (WHERE merged.kinds IS NOT NULL), '{}')
    INTO streams, kinds FROM merged;
    PERFORM pgevents_internal.require(streams, 'read');
END $$;

CREATE FUNCTION pgevents_internal.check_keys(stream_ids integer[], partitions integer) RETURNS void
LANGUAGE sql AS $$
    SELECT pgevents_internal.fail('not_set_up',
                  format('partitions need a key, and the table of stream %L has no primary key', name),
                  'Add a primary key, or name the key with #[pg_event(key(...))].')
    FROM pgevents.streams WHERE id = ANY (stream_ids) AND key_places = '{}' AND partitions > 1
$$;

-- Queues the rows of a consumer's tables, each table's followed by a ready event, and returns the
-- snapshot that they were read in.
CREATE FUNCTION pgevents_internal.queue_current_rows(consumer pgevents.consumers) RETURNS pg_snapshot
LANGUAGE plpgsql SET enable_seqscan = on
SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC
SET extra_float_digits = 1 SET lc_monetary = "C" SET bytea_output = hex AS $body$
DECLARE
    table_ids integer[] := ARRAY(SELECT id FROM pgevents.streams
                                 WHERE id = ANY (consumer.streams) AND definition IS NOT NULL ORDER BY id);
    tables pgevents.streams[];
    rows_sql text;
    taken pg_snapshot;
BEGIN
    -- With no table, this refuses the first topic.
    tables := ARRAY(SELECT pgevents_internal.lock_rows(id)
        FROM unnest(coalesce(nullif(table_ids, '{}'), consumer.streams)) id);
    SELECT string_agg(format($$SELECT %1$s AS stream, %2$s AS shape, 'C'::"char" AS op, data, key FROM (%3$s) present
                               UNION ALL SELECT %1$s, %2$s, 'R', '', NULL$$, id, shape,
                                   pgevents_internal.rows_sql(stream)), ' UNION ALL ')
    INTO rows_sql FROM unnest(tables) stream;

    EXECUTE format($$
        WITH queued AS (
            INSERT INTO pgevents.queue (consumer, partition_number, seq, xid, at, stream, shape, op, data, key)
            SELECT $1, pgevents_internal.partition_for(key, 0, $2), pgevents.next_number(),
                '0', now(), stream, shape, op, data, key
            FROM (%s) present)
        SELECT pgevents_internal.current_snapshot()$$, rows_sql)
    INTO taken USING consumer.id, consumer.partitions;
    RETURN taken;
END $body$;

-- The history and window of 'now', 'oldest', 'current_rows' or a position.
CREATE FUNCTION pgevents_internal.starting_point(consumer pgevents.consumers, start text)
RETURNS pgevents_internal.resumption LANGUAGE plpgsql AS $$
DECLARE
    history pgevents.histories := pgevents_internal.present_history();
    seen pg_snapshot;
BEGIN
    CASE WHEN start = 'now' THEN
        seen := pgevents_internal.current_snapshot();
    WHEN start = 'oldest' THEN
        SELECT * INTO history FROM pgevents.histories ORDER BY position, id LIMIT 1;
        seen := history.start_snapshot;
    WHEN start = 'current_rows' THEN
        seen := pgevents_internal.queue_current_rows(consumer);
    WHEN start LIKE '%:%' THEN
        RETURN pgevents_internal.resume(consumer.streams, pgevents_internal.parse_position(start));
    ELSE
        PERFORM pgevents_internal.fail('bad_argument', format('unknown start %L', start),
            'Use now, oldest, current_rows or a position.');
    END CASE;
    RETURN ROW(history, ROW(history.home, seen, NULL, 0), NULL)::pgevents_internal.resumption;
END $$;

-- Points a consumer at a start, and forgets its queue and its leases.
CREATE FUNCTION pgevents_internal.move_consumer(reader pgevents.consumers, start text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    cursor pgevents.cursors := pgevents_internal.cursor_of(reader.id);
    point pgevents_internal.resumption;
BEGIN
    PERFORM pgevents_internal.hold_cleanup(reader.streams);
    DELETE FROM pgevents.queue WHERE consumer = reader.id;
    point := pgevents_internal.starting_point(reader, start);
    IF point.gap IS NOT NULL THEN
        PERFORM pgevents_internal.fail('events_gone', point.gap,
            'Start from the oldest event or from the current rows.');
    END IF;

    cursor.history := (point.history).id;
    cursor.seen_snapshot := (point.span).seen;
    cursor.target_snapshot := (point.span).target;
    cursor.after_seq := (point.span).after_seq;
    cursor.leases := '{}';
    PERFORM pgevents_internal.save_cursor(cursor), pgevents_internal.wake_workers(reader);
END $$;

-- Applies the settings that are given, if any differs.
CREATE FUNCTION pgevents_internal.configure_consumer(reader pgevents.consumers,
    new_attempts integer, new_delay interval, new_partitions integer)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (new_attempts <> reader.max_attempts OR new_delay <> reader.retry_delay OR new_partitions <> reader.partitions)
        IS NOT TRUE
    THEN
        RETURN;
    END IF;
    reader := pgevents_internal.lock_consumer(reader.name, 'read');
    UPDATE pgevents.consumers
    SET max_attempts = coalesce(new_attempts, max_attempts), retry_delay = coalesce(new_delay, retry_delay),
        partitions = coalesce(new_partitions, partitions)
    WHERE id = reader.id;
    UPDATE pgevents.queue SET partition_number = pgevents_internal.partition_for(key, seq, new_partitions)
    WHERE consumer = reader.id AND new_partitions <> reader.partitions;
END $$;
