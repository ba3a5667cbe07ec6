-- Events that failed, or whose worker died.

-- Counts a failed attempt at a queued event. It waits for a retry, or becomes a dead letter.
CREATE FUNCTION pgevents_internal.count_failure(reader pgevents.consumers, INOUT cursor pgevents.cursors,
    event_id bigint, cause text, may_retry boolean, OUT is_dead boolean)
LANGUAGE plpgsql AS $$
DECLARE
    longest_delay constant interval := greatest(reader.retry_delay, interval '1 hour');
    event pgevents.queue;
BEGIN
    UPDATE pgevents.queue
    SET attempts = attempts + 1, error = left(cause, 4000), waiting = true,
        due = clock_timestamp() + least(reader.retry_delay * 2 ^ least(attempts, 16), longest_delay)
    WHERE consumer = reader.id AND id = event_id RETURNING * INTO event;

    is_dead := NOT may_retry OR event.attempts >= reader.max_attempts;
    IF is_dead THEN
        INSERT INTO pgevents.dead
            (consumer, attempts, error, seq, xid, at, stream, shape, op, kind, origin, data, key, old_key, position)
        SELECT reader.id, event.attempts, event.error, copy.* FROM pgevents_internal.event_of(event) copy;
        cursor := pgevents_internal.dequeue(cursor, ARRAY[event_id]);
    END IF;
END $$;

-- Takes an event that will come again out of its batch, with the batch's later events that must
-- wait for it. `held` has their ids in the queue.
CREATE FUNCTION pgevents_internal.withdraw(INOUT cursor pgevents.cursors, batch uuid,
    event_id bigint, OUT held bigint[])
LANGUAGE plpgsql AS $$
DECLARE
    lease pgevents.lease := pgevents_internal.lease_of(cursor, batch);
    last_id constant bigint := lease.queue_ids[cardinality(lease.queue_ids)];
BEGIN
    held := pgevents_internal.dependent_events(cursor.consumer, event_id, last_id);
    lease.queue_ids := array_remove(lease.queue_ids, event_id);
    IF held <> '{}' THEN
        held := ARRAY(SELECT unnest(held) INTERSECT SELECT unnest(lease.queue_ids));
        lease.queue_ids := ARRAY(SELECT unnest(lease.queue_ids) EXCEPT SELECT unnest(held) ORDER BY 1);
    END IF;
    cursor := pgevents_internal.with_lease(cursor, lease);
END $$;

-- Fails one event of a batch, and saves the cursor. A dead letter holds nothing back.
CREATE FUNCTION pgevents_internal.fail_event(consumer pgevents.consumers, batch uuid,
    event_seq bigint, cause text, may_retry boolean,
    OUT is_dead boolean, OUT held bigint[])
LANGUAGE plpgsql AS $$
DECLARE
    cursor pgevents.cursors := pgevents_internal.queue_batch(consumer, pgevents_internal.cursor_of(consumer.id), batch);
    lease pgevents.lease := pgevents_internal.lease_of(cursor, batch);
    event_id constant bigint := pgevents_internal.leased_id(consumer.id, lease, event_seq);
    outcome record;
BEGIN
    outcome := pgevents_internal.count_failure(consumer, cursor, event_id,
        coalesce(cause, 'no reason given'), may_retry IS NOT FALSE);
    is_dead := outcome.is_dead;
    IF is_dead THEN
        held := '{}';
        lease.queue_ids := array_remove(lease.queue_ids, event_id);
        cursor := pgevents_internal.with_lease(outcome.cursor, lease);
    ELSE
        outcome := pgevents_internal.withdraw(outcome.cursor, batch, event_id);
        held := outcome.held;
        cursor := outcome.cursor;
    END IF;
    PERFORM pgevents_internal.save_cursor(cursor);
END $$;

CREATE FUNCTION pgevents_internal.queued_events(consumer_id integer, ids bigint[]) RETURNS SETOF pgevents.queue
LANGUAGE sql STABLE AS $$
    SELECT * FROM pgevents.queue WHERE consumer = consumer_id AND id = ANY (ids) ORDER BY id
$$;

-- Takes back the batch of a worker that died. Any of its events may be the cause, so each goes out
-- alone from now on, and only one that fails alone can become a dead letter.
CREATE FUNCTION pgevents_internal.reclaim(reader pgevents.consumers, cursor pgevents.cursors, batch uuid)
RETURNS pgevents.cursors LANGUAGE plpgsql AS $$
DECLARE
    cause constant text := 'its worker died, or held it for longer than the lease';
    ids bigint[];
BEGIN
    cursor := pgevents_internal.queue_batch(reader, cursor, batch);
    ids := (pgevents_internal.lease_of(cursor, batch)).queue_ids;
    UPDATE pgevents.queue SET alone = true, error = cause, attempts = attempts + (cardinality(ids) > 1)::integer
    WHERE consumer = reader.id AND id = ANY (ids);
    IF cardinality(ids) = 1 THEN
        cursor := (pgevents_internal.count_failure(reader, cursor, ids[1], cause, true)).cursor;
    END IF;
    RETURN pgevents_internal.without_lease(cursor, batch);
END $$;
