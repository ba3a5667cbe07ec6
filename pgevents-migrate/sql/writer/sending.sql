-- What a sender's call needs before it writes a message.

-- The topic, if the caller has the privilege. For the owner it is made on first use.
CREATE OR REPLACE FUNCTION pgevents.topic(topic text, privilege text) RETURNS pgevents.streams
LANGUAGE plpgsql AS $$
DECLARE
    stream pgevents.streams;
BEGIN
    SELECT * INTO stream FROM pgevents.streams WHERE name = topic AND definition IS NULL;
    IF NOT pgevents.allowed(stream.id, privilege) THEN
        PERFORM pgevents_internal.deny(topic, privilege);
    ELSIF stream.id IS NULL THEN
        stream := pgevents_internal.add_stream(topic, NULL);
    END IF;
    RETURN stream;
END $$;

CREATE OR REPLACE FUNCTION pgevents.check_message(kind text, payloads text[], keys text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    item text;
BEGIN
    PERFORM pgevents_internal.check_name('message kind', kind);
    IF payloads IS NULL OR array_ndims(payloads) > 1 OR cardinality(keys) <> cardinality(payloads) THEN
        PERFORM pgevents_internal.fail('bad_argument',
            'the payloads are not a plain array, or there are not as many keys',
            'Pass an array of payloads, and either no keys or one for each.');
    END IF;
    FOREACH item IN ARRAY payloads LOOP
        IF item IS NULL THEN
            PERFORM pgevents_internal.fail('bad_argument',
                'a payload is NULL', 'Send ''null''::jsonb for a message with no content.');
        ELSIF octet_length(item) > 8 << 20 THEN
            PERFORM pgevents_internal.fail('too_large',
                format('a payload of %s bytes is over the limit of 8 MiB', octet_length(item)),
                'Store the data in a table and send its key.');
        END IF;
    END LOOP;
    FOREACH item IN ARRAY coalesce(keys, '{}') LOOP
        IF octet_length(item) > 1024 THEN
            PERFORM pgevents_internal.fail('too_large', 'a message key is over the limit of 1024 bytes',
                'Use a shorter key.');
        END IF;
    END LOOP;
END $$;
