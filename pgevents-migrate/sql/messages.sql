-- Messages: events that are not row changes.

CREATE OR REPLACE FUNCTION pgevents.create_topic(topic text) RETURNS integer LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    RETURN (pgevents.topic(topic, 'read')).id;
END $$;

-- The topic, if the caller has the privilege. For the owner it is made on first use.
CREATE OR REPLACE FUNCTION pgevents.topic(topic text, privilege text) RETURNS pgevents.streams LANGUAGE plpgsql AS $$
DECLARE
    s pgevents.streams;
BEGIN
    SELECT * INTO s FROM pgevents.streams WHERE name = topic AND definition IS NULL;
    IF NOT pgevents.allowed(s.id, privilege) THEN
        PERFORM pgevents.deny(topic, privilege);
    ELSIF s.id IS NULL THEN
        s := pgevents.add_stream(topic, NULL);
        IF s.shape IS NULL THEN
            INSERT INTO pgevents.shapes (stream, columns, column_ids, types)
            VALUES (s.id, '{key,payload}', '{1,2}', '{text,text}') RETURNING id INTO s.shape;
            UPDATE pgevents.streams SET shape = s.shape WHERE id = s.id;
        END IF;
    END IF;
    RETURN s;
END $$;

CREATE OR REPLACE FUNCTION pgevents.check_message(kind text, payloads text[], keys text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    item text;
BEGIN
    PERFORM pgevents.check_name('message kind', kind);
    IF payloads IS NULL OR array_ndims(payloads) > 1 OR cardinality(keys) <> cardinality(payloads) THEN
        PERFORM pgevents.fail('22023', 'the payloads are not a plain array, or there are not as many keys',
            'Pass an array of payloads, and either no keys or one for each.');
    END IF;
    FOREACH item IN ARRAY payloads LOOP
        IF item IS NULL THEN
            PERFORM pgevents.fail('22023', 'a payload is NULL', 'Send ''null''::jsonb for a message with no content.');
        ELSIF octet_length(item) > 8 << 20 THEN
            PERFORM pgevents.fail('54000', format('a payload of %s bytes is over the limit of 8 MiB', octet_length(item)),
                'Store the data in a table and send its key.');
        END IF;
    END LOOP;
    FOREACH item IN ARRAY coalesce(keys, '{}') LOOP
        IF octet_length(item) > 1024 THEN
            PERFORM pgevents.fail('54000', 'a message key is over the limit of 1024 bytes', 'Use a shorter key.');
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION pgevents.send_batch(
    topic text, kind text, payloads text[], keys text[] DEFAULT NULL, delay interval DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS $$
#variable_conflict use_variable
DECLARE
    s pgevents.streams := pgevents.topic(topic, 'send');
BEGIN
    PERFORM pgevents.check_message(kind, payloads, keys);
    IF delay < interval '0' OR delay > interval '100 years' THEN
        PERFORM pgevents.fail('22023', format('the delay %s is out of range', delay), 'Give zero to 100 years.');
    END IF;

    IF delay > interval '0' THEN
        INSERT INTO pgevents.delayed (due, stream, kind, origin, key, payload)
        SELECT statement_timestamp() + delay, s.id, kind, left(nullif(current_setting('pgevents.origin', true), ''), 200), m.*
        FROM unnest(keys, payloads) m;
    ELSIF cardinality(payloads) = 1 THEN
        INSERT INTO pgevents.outbox (stream, shape, op, kind, keys, data)
        SELECT s.id, s.shape, 'M', kind, ARRAY[hashtextextended(key, s.id)], ROW(key, payload)::text
        FROM unnest(keys, payloads) m (key, payload);
    ELSE
        INSERT INTO pgevents.outbox (stream, shape, op, kind, n, keys, data)
        SELECT s.id, s.shape, 'M', kind, count(*),
               array_agg(hashtextextended(key, s.id) ORDER BY i), string_agg(ROW(key, payload)::text, '' ORDER BY i)
        FROM (SELECT *, sum(octet_length(payload)) OVER (ORDER BY i ROWS UNBOUNDED PRECEDING) AS weight
              FROM unnest(keys, payloads) WITH ORDINALITY m (key, payload, i)) m
        GROUP BY i / 64 + weight / 16384 ORDER BY i / 64 + weight / 16384;
    END IF;
    IF pgevents.reader_sleeps(s.id) THEN
        PERFORM pgevents.ring(s.id);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgevents.send_batch(
    topic text, kind text, payloads jsonb[], keys text[] DEFAULT NULL, delay interval DEFAULT NULL) RETURNS void
LANGUAGE sql RETURN pgevents.send_batch(topic, kind, payloads::text[], keys, delay);

CREATE OR REPLACE FUNCTION pgevents.send(
    topic text, kind text, payload text, key text DEFAULT NULL, delay interval DEFAULT NULL) RETURNS void
LANGUAGE sql RETURN pgevents.send_batch(topic, kind, ARRAY[payload], ARRAY[key], delay);

CREATE OR REPLACE FUNCTION pgevents.send(
    topic text, kind text, payload jsonb, key text DEFAULT NULL, delay interval DEFAULT NULL) RETURNS void
LANGUAGE sql RETURN pgevents.send_batch(topic, kind, ARRAY[payload::text], ARRAY[key], delay);

CREATE OR REPLACE FUNCTION pgevents.post(stream integer, kind text, origin text, key text, payload text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgevents.outbox (stream, shape, op, kind, origin, keys, data)
    SELECT s.id, s.shape, 'M', post.kind, post.origin, ARRAY[hashtextextended(post.key, s.id)], ROW(post.key, payload)::text
    FROM pgevents.streams s WHERE s.id = post.stream;
    PERFORM pgevents.ring(stream);
END $$;

-- Moves delayed messages that are due into the outbox, and returns when the next one is.
CREATE OR REPLACE FUNCTION pgevents.release_delayed() RETURNS timestamptz LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    first timestamptz := (SELECT due FROM pgevents.delayed ORDER BY due LIMIT 1);
    m pgevents.delayed;
    bytes bigint := 0;
BEGIN
    IF first IS NULL OR first > now THEN
        RETURN first;
    ELSIF NOT pg_try_advisory_xact_lock(x'70670100'::int, 2) THEN
        RETURN now + interval '100 ms';
    END IF;
    FOR m IN SELECT * FROM pgevents.delayed WHERE due <= now ORDER BY due, id LIMIT 1000 LOOP
        DELETE FROM pgevents.delayed WHERE (due, id) = (m.due, m.id);
        PERFORM pgevents.post(m.stream, m.kind, m.origin, m.key, m.payload);
        bytes := bytes + octet_length(m.payload);
        EXIT WHEN bytes > 16 << 20;
    END LOOP;
    RETURN (SELECT due FROM pgevents.delayed ORDER BY due LIMIT 1);
END $$;

