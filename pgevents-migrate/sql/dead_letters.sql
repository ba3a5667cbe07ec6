-- Events that a consumer gave up on.

CREATE OR REPLACE FUNCTION pgevents.dead_letters(consumer text, after bigint DEFAULT 0, max_letters integer DEFAULT 100)
RETURNS TABLE (id bigint, failed_at timestamptz, attempts integer, error text, event jsonb)
LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
DECLARE
    c pgevents.consumers := pgevents.consumer_named(consumer, 'read');
BEGIN
    IF after IS NULL OR (max_letters >= 0) IS NOT TRUE THEN
        PERFORM pgevents.fail('22023', 'the id to list after or the limit is missing, or the limit is negative',
            'Give 0 to list from the first dead letter, and a limit of zero or more.');
    END IF;
    RETURN QUERY WITH letters AS (
        SELECT d.*, row_number() OVER (ORDER BY d.id) AS i FROM pgevents.dead d
        WHERE d.consumer = c.id AND d.id > after
        ORDER BY d.id LIMIT max_letters)
    SELECT l.id, l.failed_at, l.attempts, l.error, j.event
    FROM letters l FULL JOIN pgevents.to_json(ARRAY(
        SELECT (seq, xid, at, stream, shape, op, kind, origin, data, key, old_key, position)::pgevents.event
        FROM letters ORDER BY i)) j USING (i)
    ORDER BY l.id;
END $$;

-- Puts one dead letter, or all of them, at the end of that consumer's queue with a new budget.
CREATE OR REPLACE FUNCTION pgevents.replay(consumer text, id bigint DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    c pgevents.consumers := pgevents.lock_consumer(consumer, 'operate');
    replayed bigint;
BEGIN
    WITH letters AS (
        DELETE FROM pgevents.dead d
        WHERE d.consumer = c.id AND d.id BETWEEN coalesce(replay.id, 0) AND coalesce(replay.id, 1::bigint << 62) RETURNING d.*)
    INSERT INTO pgevents.queue (consumer, part, seq, xid, at, stream, shape, op, kind, origin, data, key, old_key, position)
    SELECT c.id, pgevents.part(key, seq, c.partitions), seq, xid, at, stream, shape, op, kind, origin, data, key, old_key, position
    FROM letters ORDER BY letters.id;
    GET DIAGNOSTICS replayed = ROW_COUNT;
    PERFORM pgevents.ring(c.streams[1]);
    RETURN replayed;
END $$;

CREATE OR REPLACE FUNCTION pgevents.purge(consumer text, older_than interval) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    c pgevents.consumers := pgevents.consumer_named(consumer, 'operate');
    purged bigint;
BEGIN
    IF (older_than >= interval '0') IS NOT TRUE THEN
        PERFORM pgevents.fail('22023', 'the age is missing or negative', 'Give an age, or ''0'' to purge every dead letter.');
    END IF;
    DELETE FROM pgevents.dead d WHERE d.consumer = c.id AND clock_timestamp() - d.failed_at >= older_than;
    GET DIAGNOSTICS purged = ROW_COUNT;
    RETURN purged;
END $$;

