-- A consumer's queue. Its one rule gives retries and partitions their order: an event goes out only
-- if every earlier event of its keys is gone, or is ahead of it in the same batch. An update that
-- changes a row's key has two. A truncation, and the end of the current rows, is a barrier for all keys.
--
-- Every search starts at the cursor's `queue_start`, past the dead rows of events that are gone.

CREATE FUNCTION pgevents_internal.no_barrier() RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN 1::bigint << 62;

-- Events with no key are spread by their number.
CREATE FUNCTION pgevents_internal.partition_for(key bigint, seq bigint, partitions integer) RETURNS integer
LANGUAGE sql IMMUTABLE RETURN abs(coalesce(key, hashint8(seq)) % partitions);

CREATE FUNCTION pgevents_internal.event_of(queued pgevents.queue) RETURNS pgevents.event
LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(queued.seq, queued.xid, queued.at, queued.stream, queued.shape, queued.op, queued.kind, queued.origin,
               queued.data, queued.key, queued.old_key, queued.position)::pgevents.event
$$;

CREATE FUNCTION pgevents_internal.event_of(letter pgevents.dead) RETURNS pgevents.event
LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(letter.seq, letter.xid, letter.at, letter.stream, letter.shape, letter.op, letter.kind, letter.origin,
               letter.data, letter.key, letter.old_key, letter.position)::pgevents.event
$$;

-- Adds events at the end of the queue, and returns their ids there.
CREATE FUNCTION pgevents_internal.enqueue(reader pgevents.consumers, events pgevents.event[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[];
BEGIN
    WITH queued AS (
        INSERT INTO pgevents.queue
            (consumer, partition_number, seq, xid, at, stream, shape, op, kind, origin, data, key, old_key, position)
        SELECT reader.id, pgevents_internal.partition_for(event.key, event.seq, reader.partitions), event.*
        FROM unnest(events) event
        RETURNING id)
    SELECT coalesce(array_agg(id), '{}') INTO ids FROM queued;
    RETURN ids;
END $$;

CREATE FUNCTION pgevents_internal.first_queued(cursor pgevents.cursors) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT id FROM pgevents.queue WHERE consumer = cursor.consumer AND id >= cursor.queue_start
            ORDER BY id LIMIT 1);
END $$;

-- The first barrier from `first_id` on, or `no_barrier()`.
CREATE FUNCTION pgevents_internal.next_barrier(consumer_id integer, first_id bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((SELECT id FROM pgevents.queue WHERE consumer = consumer_id AND id >= first_id AND op IN ('T', 'R')
                     ORDER BY id LIMIT 1), pgevents_internal.no_barrier());
END $$;

CREATE FUNCTION pgevents_internal.next_due(cursor pgevents.cursors) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT due FROM pgevents.queue WHERE consumer = cursor.consumer AND due IS NOT NULL ORDER BY due LIMIT 1);
END $$;

-- A key's first `count` events from `first_id` on, and perhaps some later ones. Each half is one
-- short walk along an index, however many events the key has.
CREATE FUNCTION pgevents_internal.next_of_key(consumer_id integer, wanted bigint, first_id bigint, count bigint)
RETURNS TABLE (id bigint) LANGUAGE sql STABLE AS $$
    (SELECT id FROM pgevents.queue WHERE consumer = consumer_id AND key = wanted AND id >= first_id
        ORDER BY id LIMIT count)
    UNION ALL
    (SELECT id FROM pgevents.queue WHERE consumer = consumer_id AND old_key = wanted AND id >= first_id
        ORDER BY id LIMIT count)
$$;

-- A key's last event from `first_id` on and before `before_id`, or NULL.
CREATE FUNCTION pgevents_internal.previous_of_key(consumer_id integer, wanted bigint, first_id bigint, before_id bigint)
RETURNS TABLE (id bigint) LANGUAGE sql STABLE AS $$
    SELECT greatest(
        (SELECT id FROM pgevents.queue
            WHERE consumer = consumer_id AND key = wanted AND id >= first_id AND id < before_id
         ORDER BY id DESC LIMIT 1),
        (SELECT id FROM pgevents.queue
            WHERE consumer = consumer_id AND old_key = wanted AND id >= first_id AND id < before_id
         ORDER BY id DESC LIMIT 1))
$$;

-- The events through `last_id` that must wait for the one at `first_id`: by a chain of keys, or
-- because a barrier does.
CREATE FUNCTION pgevents_internal.dependent_events(consumer_id integer, first_id bigint, last_id bigint)
RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    barrier constant bigint := pgevents_internal.next_barrier(consumer_id, first_id);
BEGIN
    RETURN array_remove(ARRAY(
        WITH RECURSIVE chain (id) AS (
            SELECT first_id
            UNION
            SELECT later.id FROM chain,
                LATERAL (SELECT key, old_key FROM pgevents.queue
                    WHERE consumer = consumer_id AND id = chain.id OFFSET 0) link,
                unnest(ARRAY[link.key, link.old_key]) keys (key),
                pgevents_internal.next_of_key(consumer_id, keys.key, chain.id + 1, 1) later
            WHERE later.id <= last_id)
        SELECT id FROM chain
        UNION ALL
        SELECT id FROM pgevents.queue WHERE consumer = consumer_id AND id BETWEEN barrier AND last_id), first_id);
END $$;

-- Removes events from the queue, and wakes the next ones of their keys: twice as many as were
-- removed, so that a long run of one key gets into full batches quickly.
CREATE FUNCTION pgevents_internal.dequeue(cursor pgevents.cursors, ids bigint[]) RETURNS pgevents.cursors
LANGUAGE plpgsql AS $$
DECLARE
    keys bigint[];
    last_id bigint;
BEGIN
    WITH gone AS (
        DELETE FROM pgevents.queue WHERE consumer = cursor.consumer AND id = ANY (ids) RETURNING id, key, old_key)
    SELECT array_agg(key) || array_agg(old_key), max(id) INTO keys, last_id FROM gone;
    cursor.queue_start := coalesce(pgevents_internal.first_queued(cursor), greatest(last_id + 1, cursor.queue_start));

    UPDATE pgevents.queue SET waiting = false
    WHERE consumer = cursor.consumer AND waiting AND due IS NULL AND id = ANY (ARRAY(
        SELECT next.id
        FROM (SELECT key, count(*) FROM unnest(keys) key WHERE key IS NOT NULL GROUP BY key) freed,
            pgevents_internal.next_of_key(cursor.consumer, freed.key, cursor.queue_start, 2 * freed.count) next));
    RETURN cursor;
END $$;

-- Whether some entries must wait behind the queue: one has a key that is queued, or is a truncation.
CREATE FUNCTION pgevents_internal.meets_queue(cursor pgevents.cursors, tids tid[]) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pgevents.outbox entry
        WHERE entry.ctid = ANY (tids) AND (entry.op = 'T' OR EXISTS (
            SELECT FROM unnest(pgevents_internal.entry_keys(entry.keys, entry.op, entry.data, entry.stream)) keys (key),
                pgevents_internal.next_of_key(cursor.consumer, keys.key, cursor.queue_start, 1))));
END $$;

CREATE FUNCTION pgevents_internal.load_queued_page(consumer_id integer, ids bigint[]) RETURNS pgevents.page
LANGUAGE plpgsql STABLE AS $$
DECLARE
    page pgevents.page;
BEGIN
    SELECT string_agg(pgevents_internal.entry_header(seq, xid, at, stream, shape, 1, op), ''),
           pgevents_internal.utf8_bytes(string_agg(ROW(kind, origin, attempts, position)::text, '')),
           pgevents_internal.utf8_bytes(string_agg(data, ''))
    INTO page
    FROM (SELECT * FROM pgevents.queue WHERE consumer = consumer_id AND id = ANY (ids) ORDER BY id) queued;
    RETURN page;
END $$;
