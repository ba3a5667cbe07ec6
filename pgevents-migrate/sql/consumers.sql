-- Registering, moving and removing consumers.

CREATE OR REPLACE FUNCTION pgevents.consumer_named(consumer text, privilege text) RETURNS pgevents.consumers
LANGUAGE plpgsql STABLE AS $$
DECLARE
    c pgevents.consumers;
BEGIN
    SELECT * INTO c FROM pgevents.consumers WHERE name = consumer;
    IF NOT FOUND THEN
        PERFORM pgevents.fail('PE002', format('there is no consumer named %L', consumer),
            'Register it with pgevents.subscribe, or list the consumers with: SELECT * FROM pgevents.consumer_stats();');
    END IF;
    PERFORM pgevents.require(c.streams, privilege);
    RETURN c;
END $$;

-- Whatever changes a consumer's cursor or queue holds this lock. Unlike a row lock it writes no WAL.
CREATE OR REPLACE FUNCTION pgevents.lock_consumer(consumer text, privilege text) RETURNS pgevents.consumers
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(x'70670101'::int, c.id) FROM pgevents.consumers c WHERE name = consumer;
    RETURN pgevents.consumer_named(consumer, privilege);
END $$;

CREATE OR REPLACE FUNCTION pgevents.cursor_of(consumer integer) RETURNS pgevents.cursors LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT k FROM pgevents.cursors k WHERE k.consumer = cursor_of.consumer ORDER BY version DESC LIMIT 1);
END $$;

CREATE OR REPLACE FUNCTION pgevents.save(k pgevents.cursors) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgevents.cursors
    SET (version, done, upto, after, head, leases, last_seen) = (k.version + 1, k.done, k.upto, k.after, k.head, k.leases, k.last_seen)
    WHERE consumer = k.consumer AND version = k.version;
END $$;

-- `sources` is a list of stream names, and of {"topic": name, "kinds": [...]} for part of a topic.
CREATE OR REPLACE FUNCTION pgevents.parse_sources(sources jsonb, OUT streams integer[], OUT kinds jsonb)
LANGUAGE plpgsql AS $$
BEGIN
    IF jsonb_typeof(sources) IS DISTINCT FROM 'array' OR sources = '[]' THEN
        PERFORM pgevents.fail('22023', 'a consumer needs a list of sources', 'Name at least one stream or topic.');
    END IF;
    IF jsonb_path_exists(sources,
        'strict $[*] ? (exists(@.kinds)).kinds ? (@.type() != "array" || @.size() == 0 || exists(@[*] ? (@.type() != "string")))') THEN
        PERFORM pgevents.fail('22023', 'the kinds are not a list of one or more names', 'Leave them out to read every kind.');
    END IF;
    WITH named AS MATERIALIZED (
        SELECT CASE WHEN source ? 'topic' AND jsonb_typeof(source) = 'object' THEN pgevents.create_topic(source ->> 'topic')
                    ELSE (pgevents.stream_named(source #>> '{}')).id END AS id, source -> 'kinds' AS kinds
        FROM jsonb_array_elements(sources) source
    ), merged AS (
        SELECT id, CASE WHEN bool_and(kind IS NOT NULL) THEN jsonb_agg(DISTINCT kind ORDER BY kind) END AS kinds
        FROM named LEFT JOIN jsonb_array_elements_text(named.kinds) kind ON true GROUP BY id
    )
    SELECT array_agg(id ORDER BY id), coalesce(jsonb_object_agg(id, m.kinds) FILTER (WHERE m.kinds IS NOT NULL), '{}')
    INTO streams, kinds FROM merged m;
    PERFORM pgevents.require(streams, 'read');
END $$;

CREATE OR REPLACE FUNCTION pgevents.wanted(c pgevents.consumers, stream integer, kind text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT coalesce(c.kinds -> stream::text ? kind, true)
$$;

-- Keeps cleanup away until the commit, and makes it work out anew what it may remove.
CREATE OR REPLACE FUNCTION pgevents.hold_cleanup(streams integer[]) RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(x'70670100'::int, 1);
    UPDATE pgevents.sweeps SET upto = NULL, after = 0 WHERE stream = ANY (streams) AND upto IS NOT NULL;
$$;

-- Points a consumer at 'now', 'oldest', 'current_rows' or a position, forgetting its queue and leases.
CREATE OR REPLACE FUNCTION pgevents.place(c pgevents.consumers, start text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    k pgevents.cursors := pgevents.cursor_of(c.id);
    gap text;
BEGIN
    PERFORM pgevents.epoch(), pgevents.hold_cleanup(c.streams);
    DELETE FROM pgevents.queue WHERE consumer = c.id;
    SELECT NULL, 0, '{}' INTO k.upto, k.after, k.leases;
    CASE WHEN start = 'now' THEN
        k.done := pgevents.current_snapshot();
    WHEN start = 'oldest' THEN
        k.done := '1:1:';
    WHEN start = 'current_rows' THEN
        k.done := pgevents.queue_current_rows(c);
    WHEN start LIKE '%:%' THEN
        SELECT r.done, r.upto, r.after, r.gap INTO k.done, k.upto, k.after, gap FROM pgevents.resume(c.streams, start) r;
        IF gap IS NOT NULL THEN
            PERFORM pgevents.fail('PE005', gap, 'Start from the oldest event or from the current rows.');
        END IF;
    ELSE
        PERFORM pgevents.fail('22023', format('unknown start %L', start), 'Use now, oldest, current_rows or a position.');
    END CASE;
    PERFORM pgevents.save(k);
    PERFORM pgevents.ring(s) FROM unnest(c.streams) s;
END $$;

CREATE OR REPLACE FUNCTION pgevents.check_keys(streams integer[], partitions integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgevents.fail('PE002', format('partitions need a key, and the table of stream %L has no primary key', s.name),
                          'Add a primary key, or name the key with #[pg_event(key(...))].')
    FROM pgevents.streams s WHERE s.id = ANY (streams) AND s.key = '{}' AND partitions > 1;
END $$;

-- Registers a consumer unless it exists, and applies the settings that are given.
CREATE OR REPLACE FUNCTION pgevents.register(
    consumer text, sources jsonb, start text DEFAULT 'now',
    max_attempts integer DEFAULT NULL, retry_delay interval DEFAULT NULL, partitions integer DEFAULT NULL)
RETURNS integer LANGUAGE plpgsql SECURITY DEFINER AS $$
#variable_conflict use_variable
DECLARE
    wanted record := pgevents.parse_sources(sources);
    c pgevents.consumers;
BEGIN
    PERFORM pgevents.check_name('consumer name', consumer);
    IF max_attempts < 1 OR retry_delay < interval '0' OR retry_delay > interval '1 year' OR partitions NOT BETWEEN 1 AND 256 THEN
        PERFORM pgevents.fail('22023', 'a consumer setting is out of range',
            'Give at least 1 attempt, a retry delay of zero to a year, and 1 to 256 partitions.');
    END IF;
    PERFORM pgevents.check_keys(wanted.streams, partitions);

    INSERT INTO pgevents.consumers (name, streams, kinds, partitions)
    SELECT consumer, wanted.streams, wanted.kinds, coalesce(partitions, 1)
    WHERE NOT EXISTS (SELECT FROM pgevents.consumers t WHERE t.name = consumer)
    ON CONFLICT DO NOTHING RETURNING * INTO c;
    IF FOUND THEN
        INSERT INTO pgevents.cursors (consumer, done) VALUES (c.id, '1:1:');
        PERFORM pgevents.place(c, start);
    END IF;

    c := pgevents.consumer_named(consumer, 'read');
    IF (c.streams, c.kinds) <> (wanted.streams, wanted.kinds) THEN
        PERFORM pgevents.fail('PE002', format('consumer %L already reads other streams or message kinds', consumer),
            format('Choose another name, or keep its place and change its sources with: SELECT pgevents.set_sources(%L, %L);',
                   consumer, sources));
    ELSIF max_attempts <> c.max_attempts OR retry_delay <> c.retry_delay OR partitions <> c.partitions THEN
        c := pgevents.lock_consumer(consumer, 'read');
        UPDATE pgevents.consumers t
        SET max_attempts = coalesce(max_attempts, t.max_attempts), retry_delay = coalesce(retry_delay, t.retry_delay),
            partitions = coalesce(partitions, t.partitions)
        WHERE t.id = c.id;
        UPDATE pgevents.queue q SET part = pgevents.part(q.key, q.seq, partitions)
        WHERE q.consumer = c.id AND partitions <> c.partitions;
    END IF;
    RETURN c.id;
END $$;

-- `register`, for plain lists: `kinds` applies to each of the topics among `streams`.
CREATE OR REPLACE FUNCTION pgevents.subscribe(
    consumer text, streams text[], start text DEFAULT 'now', kinds text[] DEFAULT NULL,
    max_attempts integer DEFAULT NULL, retry_delay interval DEFAULT NULL, partitions integer DEFAULT NULL)
RETURNS void LANGUAGE sql SECURITY DEFINER AS $$
    SELECT pgevents.register(consumer, (
        SELECT jsonb_agg(CASE WHEN EXISTS (SELECT FROM pgevents.streams s WHERE s.name = stream AND definition IS NULL)
                              THEN jsonb_strip_nulls(jsonb_build_object('topic', stream, 'kinds', kinds)) ELSE to_jsonb(stream) END)
        FROM unnest(streams) stream), start, max_attempts, retry_delay, partitions)
$$;

CREATE OR REPLACE FUNCTION pgevents.subscribe(
    consumer text, stream text, start text DEFAULT 'now', kinds text[] DEFAULT NULL,
    max_attempts integer DEFAULT NULL, retry_delay interval DEFAULT NULL, partitions integer DEFAULT NULL)
RETURNS void LANGUAGE sql
RETURN pgevents.subscribe(consumer, ARRAY[stream], start, kinds, max_attempts, retry_delay, partitions);

-- A consumer keeps nothing of a stream that it stops reading, since the right to see
-- its queue and dead letters follows from its streams.
CREATE OR REPLACE FUNCTION pgevents.set_sources(consumer text, sources jsonb) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    c pgevents.consumers := pgevents.lock_consumer(consumer, 'operate');
    wanted record := pgevents.parse_sources(sources);
    k pgevents.cursors := pgevents.cursor_of(c.id);
BEGIN
    IF EXISTS (SELECT FROM pgevents.dead d WHERE d.consumer = c.id AND stream <> ALL (wanted.streams)) THEN
        PERFORM pgevents.fail('PE002', format('consumer %L has dead letters from a stream that it would stop reading', consumer),
            'Replay or purge them first.');
    END IF;
    PERFORM pgevents.check_keys(wanted.streams, c.partitions), pgevents.hold_cleanup(wanted.streams);
    -- A batch that is out must keep the events that it was given.
    IF cardinality(k.leases) > 0 THEN
        k := pgevents.queue_batch(c, k, (k.leases[1]).batch);
    END IF;
    IF NOT c.streams <@ wanted.streams THEN
        k.leases := '{}';
        k := pgevents.dequeue(k, ARRAY(SELECT ord FROM pgevents.queue q WHERE q.consumer = c.id AND stream <> ALL (wanted.streams)));
    END IF;
    PERFORM pgevents.save(k);
    UPDATE pgevents.consumers SET streams = wanted.streams, kinds = wanted.kinds WHERE id = c.id;
END $$;

CREATE OR REPLACE FUNCTION pgevents.seek(consumer text, start text) RETURNS void LANGUAGE sql SECURITY DEFINER AS $$
    SELECT pgevents.place(pgevents.lock_consumer(consumer, 'operate'), start)
$$;

-- Removes a consumer with its queue and dead letters.
CREATE OR REPLACE FUNCTION pgevents.unsubscribe(consumer text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    c pgevents.consumers := pgevents.lock_consumer(consumer, 'operate');
BEGIN
    DELETE FROM pgevents.queue q WHERE q.consumer = c.id;
    DELETE FROM pgevents.consumers WHERE id = c.id;
    PERFORM pgevents.ring(c.streams[1]); -- for its workers to find out
END $$;

