-- Messages that enter their topic later: delayed ones, and those of schedules.

CREATE FUNCTION pgevents_internal.post_message(topic integer, kind text, origin text, key text, payload text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgevents.outbox (stream, shape, op, kind, origin, keys, data)
    SELECT id, shape, 'M', post_message.kind, post_message.origin,
           ARRAY[hashtextextended(post_message.key, id)], ROW(post_message.key, payload)::text
    FROM pgevents.streams WHERE id = topic;
    PERFORM pgevents.ring(topic);
END $$;

-- Locks some topics that have messages due, passing over those that another session is releasing.
-- NULL for `topics` means any.
CREATE FUNCTION pgevents_internal.lock_due_topics(topics integer[], now timestamptz) RETURNS integer[]
LANGUAGE plpgsql AS $$
DECLARE
    busy integer[] := '{}';
    due_topics integer[];
    locked integer[];
BEGIN
    LOOP
        due_topics := ARRAY(SELECT DISTINCT stream FROM (
            SELECT stream FROM pgevents.delayed
            WHERE due <= now AND (topics IS NULL OR stream = ANY (topics)) AND stream <> ALL (busy)
            ORDER BY due LIMIT 1000) first_due);
        locked := ARRAY(SELECT topic FROM unnest(due_topics) topic WHERE pgevents_internal.try_lock('delayed', topic));
        IF locked <> '{}' OR due_topics = '{}' THEN
            RETURN locked;
        END IF;
        busy := busy || due_topics;
    END LOOP;
END $$;

-- Moves a bounded number of due messages into the outbox, and returns when to call again.
CREATE FUNCTION pgevents_internal.release_delayed(topics integer[]) RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
    now constant timestamptz := clock_timestamp();
    first_due constant timestamptz := (SELECT min(due) FROM pgevents.delayed);
    locked integer[];
    message pgevents.delayed;
    bytes bigint := 0;
BEGIN
    IF first_due IS NULL OR first_due > now THEN
        RETURN first_due;
    END IF;
    locked := pgevents_internal.lock_due_topics(topics, now);
    IF locked = '{}' THEN
        RETURN least(now + interval '100 ms', (SELECT min(due) FROM pgevents.delayed WHERE due > now));
    END IF;

    FOR message IN
        SELECT * FROM pgevents.delayed WHERE due <= now AND stream = ANY (locked) ORDER BY due, id LIMIT 1000
    LOOP
        DELETE FROM pgevents.delayed WHERE (due, id) = (message.due, message.id);
        PERFORM pgevents_internal.post_message(message.stream, message.kind, message.origin,
            message.key, message.payload);
        bytes := bytes + octet_length(message.payload);
        EXIT WHEN bytes > 16 << 20;
    END LOOP;
    RETURN (SELECT min(due) FROM pgevents.delayed);
END $$;
