-- The batches that are out. A batch's id guards its lease: once another worker has taken over,
-- nothing can be done with it.

-- A listener holds a lock on its backend's pid, so its leases end as soon as its process does.
CREATE FUNCTION pgevents_internal.has_expired(lease pgevents.lease) RETURNS boolean
LANGUAGE sql AS $$
    SELECT lease.expires_at < clock_timestamp() OR coalesce(
        lease.holder_pid <> pg_backend_pid()
            AND pg_try_advisory_xact_lock_shared(pgevents_internal.lock_class('holder'), lease.holder_pid),
        false)
$$;

-- Whether another batch may go out. Those from before a change in the number of partitions finish first.
CREATE FUNCTION pgevents_internal.has_room(consumer pgevents.consumers, cursor pgevents.cursors) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT cardinality(cursor.leases) < consumer.partitions
       AND coalesce((cursor.leases[1]).partitions = consumer.partitions, true)
$$;

CREATE FUNCTION pgevents_internal.lease_of(cursor pgevents.cursors, batch uuid) RETURNS pgevents.lease
LANGUAGE plpgsql AS $$
DECLARE
    lease pgevents.lease;
BEGIN
    FOREACH lease IN ARRAY cursor.leases LOOP
        IF lease.batch = batch THEN
            RETURN lease;
        END IF;
    END LOOP;
    PERFORM pgevents_internal.fail('lease_lost',
        'the batch is settled, or its lease ran out and another worker took it over',
        'Roll back and receive again. If handling takes long, ask for a longer lease.');
END $$;

CREATE FUNCTION pgevents_internal.without_lease(cursor pgevents.cursors, batch uuid) RETURNS pgevents.cursors
LANGUAGE plpgsql AS $$
BEGIN
    cursor.leases := array_remove(cursor.leases, pgevents_internal.lease_of(cursor, batch));
    RETURN cursor;
END $$;

-- The cursor with the lease of this batch replaced.
CREATE FUNCTION pgevents_internal.with_lease(cursor pgevents.cursors, lease pgevents.lease) RETURNS pgevents.cursors
LANGUAGE plpgsql AS $$
BEGIN
    cursor := pgevents_internal.without_lease(cursor, lease.batch);
    cursor.leases := cursor.leases || lease;
    RETURN cursor;
END $$;

-- Moves a batch that was read straight from the outbox into the queue, where its events can be
-- settled one by one.
CREATE FUNCTION pgevents_internal.queue_batch(consumer pgevents.consumers, cursor pgevents.cursors, batch uuid)
RETURNS pgevents.cursors LANGUAGE plpgsql AS $$
DECLARE
    no_byte_limit constant integer := 2147483647;
    lease pgevents.lease := pgevents_internal.lease_of(cursor, batch);
    tids tid[];
BEGIN
    IF lease.from_queue THEN
        RETURN cursor;
    END IF;
    tids := (pgevents_internal.select_page(consumer.streams, pgevents_internal.window_of(cursor),
        lease.max_events, no_byte_limit)).tids;
    lease.queue_ids :=
        pgevents_internal.enqueue(consumer, pgevents_internal.events_after(consumer, cursor, tids, lease.last_seq));
    lease.from_queue := true;
    RETURN pgevents_internal.with_lease(pgevents_internal.advanced(cursor, lease.last_seq, lease.ends_window), lease);
END $$;

-- The id in the queue of the batch's event with this number.
CREATE FUNCTION pgevents_internal.leased_id(consumer_id integer, lease pgevents.lease, event_seq bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    queue_id constant bigint := (
        SELECT leased.id FROM unnest(lease.queue_ids) leased (id),
            LATERAL (SELECT seq FROM pgevents.queue WHERE consumer = consumer_id AND id = leased.id OFFSET 0) queued
        WHERE queued.seq = event_seq LIMIT 1);
BEGIN
    IF queue_id IS NULL THEN
        PERFORM pgevents_internal.fail('bad_argument',
            'the event is not in this batch', 'Pass an event that came with it and is not yet settled.');
    END IF;
    RETURN queue_id;
END $$;

-- Acknowledges the batch's events through the one with this number. The rest stay leased.
CREATE FUNCTION pgevents_internal.acknowledge_through(cursor pgevents.cursors, batch uuid, through_seq bigint)
RETURNS pgevents.cursors LANGUAGE plpgsql AS $$
DECLARE
    lease pgevents.lease := pgevents_internal.lease_of(cursor, batch);
    count integer;
BEGIN
    IF lease.from_queue THEN
        count := array_position(lease.queue_ids, pgevents_internal.leased_id(cursor.consumer, lease, through_seq));
        cursor := pgevents_internal.dequeue(cursor, lease.queue_ids[:count]);
        lease.queue_ids := lease.queue_ids[count + 1:];
    ELSIF through_seq >= lease.last_seq THEN
        cursor := pgevents_internal.advanced(cursor, lease.last_seq, lease.ends_window);
        lease.from_queue := true;
        lease.queue_ids := '{}';
    ELSE
        cursor.after_seq := greatest(cursor.after_seq, through_seq);
    END IF;
    RETURN pgevents_internal.with_lease(cursor, lease);
END $$;

-- Acknowledges all that is left of the batch, and ends its lease.
CREATE FUNCTION pgevents_internal.acknowledge(cursor pgevents.cursors, batch uuid) RETURNS pgevents.cursors
LANGUAGE plpgsql AS $$
DECLARE
    lease pgevents.lease := pgevents_internal.lease_of(cursor, batch);
BEGIN
    IF NOT lease.from_queue THEN
        cursor := pgevents_internal.advanced(cursor, lease.last_seq, lease.ends_window);
    ELSIF lease.queue_ids <> '{}' THEN
        cursor := pgevents_internal.dequeue(cursor, lease.queue_ids);
    END IF;
    RETURN pgevents_internal.without_lease(cursor, batch);
END $$;

-- Saves what a worker did with its batch.
CREATE FUNCTION pgevents_internal.save_progress(cursor pgevents.cursors) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    cursor.last_seen := clock_timestamp();
    PERFORM pgevents_internal.save_cursor(cursor);
END $$;

CREATE FUNCTION pgevents_internal.wake_workers(consumer pgevents.consumers) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgevents.ring(consumer.streams[1]);
END $$;
