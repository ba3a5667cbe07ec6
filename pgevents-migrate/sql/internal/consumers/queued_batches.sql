-- Choosing a batch from the queue.

-- Of the partitions that are not leased, the one with the oldest event before `before_id` that is
-- not known to be waiting.
CREATE FUNCTION pgevents_internal.free_partition(reader pgevents.consumers, cursor pgevents.cursors, before_id bigint)
RETURNS integer LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT number FROM generate_series(0, reader.partitions - 1) number, LATERAL (
            SELECT id FROM pgevents.queue
            WHERE consumer = reader.id AND (partition_number, id) >= (number, cursor.queue_start)
              AND partition_number <= number AND NOT waiting
            ORDER BY partition_number, id LIMIT 1) oldest
        WHERE oldest.id < before_id AND number NOT IN (SELECT partition_number FROM unnest(cursor.leases))
        ORDER BY oldest.id LIMIT 1);
END $$;

-- A partition's events that are not known to be waiting, each with the events of its keys that come
-- just before it.
CREATE FUNCTION pgevents_internal.candidates(cursor pgevents.cursors, number integer, max_events integer)
RETURNS TABLE (id bigint, seq bigint, alone boolean, bytes integer, predecessors bigint[])
LANGUAGE sql STABLE AS $$
    SELECT id, seq, alone, octet_length(data), ARRAY(
        SELECT previous.id FROM unnest(ARRAY[queued.key, queued.old_key]) keys (key),
            pgevents_internal.previous_of_key(cursor.consumer, keys.key, cursor.queue_start, queued.id) previous
        WHERE keys.key IS NOT NULL AND previous.id IS NOT NULL)
    FROM pgevents.queue queued
    WHERE consumer = cursor.consumer AND (partition_number, id) >= (number, cursor.queue_start)
      AND partition_number <= number AND NOT waiting
    ORDER BY partition_number, id LIMIT max_events
$$;

-- Walks one partition up to the barrier, and takes each event whose predecessors were taken. The
-- others are marked as waiting, so that they are looked at once.
--
-- Say the queue is 1 (key A, awaiting a retry), 2 (B), 3 (A) and 4 (B). The batch is 2 and 4, and 3 is
-- marked. When 1 leaves the queue, `dequeue` takes the mark off again.
CREATE FUNCTION pgevents_internal.take_from_partition(
    cursor pgevents.cursors, number integer, barrier bigint, max_events integer, max_bytes integer) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    taken bigint[] := '{}';
    taken_seqs bigint[] := '{}';
    highest_seq bigint := 0;
    bytes bigint := 0;
    blocked bigint[] := '{}';
    event record;
BEGIN
    -- Each event is compared with those before it, hence the limit.
    FOR event IN SELECT * FROM pgevents_internal.candidates(cursor, number, least(max_events, 4096)) LOOP
        EXIT WHEN event.id >= barrier;
        IF NOT event.predecessors <@ taken THEN
            blocked := blocked || event.id;
            CONTINUE;
        END IF;
        EXIT WHEN event.alone AND taken <> '{}';
        -- A seek and a replay can queue one event twice, and a batch tells its events by number.
        EXIT WHEN event.seq <= highest_seq AND event.seq = ANY (taken_seqs);

        taken := taken || event.id;
        taken_seqs := taken_seqs || event.seq;
        highest_seq := greatest(highest_seq, event.seq);
        bytes := bytes + event.bytes;
        EXIT WHEN event.alone OR bytes >= max_bytes;
    END LOOP;
    UPDATE pgevents.queue SET waiting = true WHERE consumer = cursor.consumer AND id = ANY (blocked);
    RETURN taken;
END $$;

-- The next batch from the queue. `ids` is NULL if nothing can go out.
CREATE FUNCTION pgevents_internal.next_queued_batch(reader pgevents.consumers,
    cursor pgevents.cursors, max_events integer, max_bytes integer,
    OUT number integer, OUT ids bigint[])
LANGUAGE plpgsql AS $$
DECLARE
    now constant timestamptz := clock_timestamp();
    barrier constant bigint := pgevents_internal.next_barrier(reader.id, cursor.queue_start);
BEGIN
    UPDATE pgevents.queue SET waiting = false, due = NULL WHERE consumer = reader.id AND due <= now;

    -- A barrier goes out by itself, once it is first and no batch is out.
    IF barrier = pgevents_internal.first_queued(cursor) THEN
        SELECT partition_number, ARRAY[id] INTO number, ids FROM pgevents.queue
        WHERE consumer = reader.id AND id = barrier AND NOT waiting AND cursor.leases = '{}';
        RETURN;
    END IF;

    WHILE ids IS NULL LOOP
        number := pgevents_internal.free_partition(reader, cursor, barrier);
        EXIT WHEN number IS NULL;
        ids := nullif(pgevents_internal.take_from_partition(cursor, number, barrier, max_events, max_bytes), '{}');
    END LOOP;
END $$;
