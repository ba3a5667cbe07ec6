-- What writers call: tagging and muting a transaction, and sending messages.

CREATE OR REPLACE FUNCTION pgevents.set_origin(origin text) RETURNS void
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
BEGIN
    PERFORM pgevents_internal.check_name('origin', origin), pgevents_internal.require_transaction('set_origin');
    PERFORM set_config('pgevents.origin', origin, true);
END $$;

CREATE OR REPLACE FUNCTION pgevents.mute(stream text, muted boolean DEFAULT true) RETURNS void
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    id constant integer := (pgevents_internal.stream_named(stream)).id;
BEGIN
    PERFORM pgevents_internal.require(ARRAY[id], 'mute'), pgevents_internal.require_transaction('mute');
    PERFORM pgevents.set_listed('pgevents.mute', id, muted);
END $$;

CREATE OR REPLACE FUNCTION pgevents.create_topic(topic text) RETURNS integer
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
BEGIN
    RETURN (pgevents.topic(topic, 'read')).id;
END $$;

CREATE OR REPLACE FUNCTION pgevents.send_batch(
    topic text, kind text, payloads text[], keys text[] DEFAULT NULL, delay interval DEFAULT NULL) RETURNS void
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
#variable_conflict use_variable
DECLARE
    target constant pgevents.streams := pgevents.topic(topic, 'send');
BEGIN
    PERFORM pgevents.check_message(kind, payloads, keys);
    IF delay NOT BETWEEN interval '0' AND interval '100 years' THEN
        PERFORM pgevents_internal.fail('bad_argument', format('the delay %s is out of range', delay),
            'Give zero to 100 years.');
    END IF;

    IF delay > interval '0' THEN
        INSERT INTO pgevents.delayed (due, stream, kind, origin, key, payload)
        SELECT statement_timestamp() + delay, target.id, kind, pgevents.current_origin(), message.*
        FROM unnest(keys, payloads) message;
    ELSIF cardinality(payloads) = 1 THEN
        INSERT INTO pgevents.outbox (stream, shape, op, kind, keys, data)
        SELECT target.id, target.shape, 'M', kind, ARRAY[hashtextextended(key, target.id)], ROW(key, payload)::text
        FROM unnest(keys, payloads) message (key, payload);
    ELSE
        -- A new entry begins after 64 messages, and after each 16 KiB of payload.
        INSERT INTO pgevents.outbox (stream, shape, op, kind, n, keys, data)
        SELECT target.id, target.shape, 'M', kind, count(*),
               array_agg(hashtextextended(key, target.id) ORDER BY place),
               string_agg(ROW(key, payload)::text, '' ORDER BY place)
        FROM (SELECT *, place / 64 + sum(octet_length(payload))
            OVER (ORDER BY place ROWS UNBOUNDED PRECEDING) / 16384 AS pack
              FROM unnest(keys, payloads) WITH ORDINALITY message (key, payload, place)) message
        GROUP BY pack ORDER BY pack;
    END IF;
    IF pgevents.reader_sleeps(target.id) THEN
        PERFORM pgevents.ring(target.id);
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
