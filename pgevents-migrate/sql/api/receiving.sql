-- Consumers for psql and other languages: the same batches as in Rust, as JSON.

-- Leases the next batch, or returns no rows. It never waits for events.
CREATE OR REPLACE FUNCTION pgevents.receive(consumer text, max_events integer DEFAULT 100,
    lease interval DEFAULT '30 seconds')
RETURNS TABLE (batch uuid, id uuid, attempt integer, event jsonb) LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    max_bytes constant integer := 8 << 20;
    reader constant pgevents.consumers := pgevents_internal.lock_consumer(consumer, 'read');
    new_batch constant uuid := gen_random_uuid();
    -- Writers of events that cannot go out must not keep the search going for ever.
    horizon constant xid8 := pg_snapshot_xmax(pg_current_snapshot());
    caught_up boolean := false;
    delivery pgevents_internal.delivery;
    events pgevents.event[];
    failures integer[];
BEGIN
    PERFORM pgevents_internal.audit(reader.streams), pgevents_internal.release_delayed(reader.streams);
    LOOP
        delivery := pgevents_internal.lease_batch(reader, new_batch, max_events, max_bytes, lease, NULL);
        EXIT WHEN delivery.outcome <> 'progress' OR caught_up;
        caught_up := (delivery.cursor).history = (pgevents_internal.present_history()).id
            AND pg_snapshot_xmax((delivery.cursor).seen_snapshot) >= horizon;
    END LOOP;

    IF delivery.outcome = 'from_queue' THEN
        SELECT array_agg(pgevents_internal.event_of(queued)), array_agg(queued.attempts) INTO events, failures
        FROM pgevents_internal.queued_events(reader.id, (delivery.lease).queue_ids) queued;
    ELSIF delivery.outcome = 'from_outbox' THEN
        events := pgevents_internal.events_after(reader, delivery.cursor, delivery.tids, (delivery.lease).last_seq);
    ELSE
        RETURN;
    END IF;
    RETURN QUERY
    SELECT new_batch, converted.id, coalesce(failures[converted.place], 0) + 1, converted.event
    FROM pgevents_internal.events_as_json(events) converted ORDER BY converted.place;
END $$;

-- Acknowledges what is left of a batch, and ends its lease.
CREATE OR REPLACE FUNCTION pgevents.ack(consumer text, batch uuid) RETURNS void
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    reader constant pgevents.consumers := pgevents_internal.lock_consumer(consumer, 'read');
    cursor constant pgevents.cursors := pgevents_internal.cursor_of(reader.id);
BEGIN
    PERFORM pgevents_internal.save_progress(pgevents_internal.acknowledge(cursor, batch));
    -- Other workers may have been waiting for queued events to go, or have yet to learn of a retry.
    IF (pgevents_internal.lease_of(cursor, batch)).from_queue THEN
        PERFORM pgevents_internal.wake_workers(reader);
    END IF;
END $$;

-- Fails one event of a batch. Returns the ids of the later events that are taken out with it.
CREATE OR REPLACE FUNCTION pgevents.nack(consumer text, batch uuid, id uuid,
    error text DEFAULT NULL, retry boolean DEFAULT true)
RETURNS SETOF uuid LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    reader constant pgevents.consumers := pgevents_internal.lock_consumer(consumer, 'read');
    installation_id constant bigint := (SELECT installation.id FROM pgevents.installation);
    failure constant record :=
        pgevents_internal.fail_event(reader, batch, pgevents_internal.number_in_id(installation_id, id), error, retry);
BEGIN
    RETURN QUERY SELECT pgevents_internal.event_id(installation_id, queued.at, queued.seq)
                 FROM pgevents_internal.queued_events(reader.id, failure.held) queued;
END $$;
