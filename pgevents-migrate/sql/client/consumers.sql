-- The Rust client's protocol for consumers. It decodes pages itself, and names events by number.

-- Registers a consumer unless it exists, and applies the settings that are given.
CREATE OR REPLACE FUNCTION pgevents.register(consumer text, sources jsonb, start text DEFAULT 'now',
    max_attempts integer DEFAULT NULL, retry_delay interval DEFAULT NULL, partitions integer DEFAULT NULL)
RETURNS integer LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
#variable_conflict use_variable
DECLARE
    wanted record;
    reader pgevents.consumers;
BEGIN
    PERFORM pgevents_internal.epoch();
    wanted := pgevents_internal.parse_sources(sources);
    PERFORM pgevents_internal.check_name('consumer name', consumer);
    IF max_attempts < 1 OR retry_delay NOT BETWEEN interval '0' AND interval '1 year'
        OR partitions NOT BETWEEN 1 AND 256 THEN
        PERFORM pgevents_internal.fail('bad_argument', 'a consumer setting is out of range',
            'Give at least 1 attempt, a retry delay of zero to a year, and 1 to 256 partitions.');
    END IF;
    PERFORM pgevents_internal.check_keys(wanted.streams, partitions);

    INSERT INTO pgevents.consumers (name, streams, kinds, partitions)
    SELECT consumer, wanted.streams, wanted.kinds, coalesce(partitions, 1)
    WHERE NOT EXISTS (SELECT FROM pgevents.consumers WHERE name = consumer)
    ON CONFLICT DO NOTHING RETURNING * INTO reader;
    IF FOUND THEN
        INSERT INTO pgevents.cursors (consumer, history, seen_snapshot)
        VALUES (reader.id, (pgevents_internal.present_history()).id, pgevents_internal.empty_snapshot());
        PERFORM pgevents_internal.move_consumer(reader, start);
    END IF;

    reader := pgevents_internal.consumer_named(consumer, 'read');
    IF (reader.streams, reader.kinds) <> (wanted.streams, wanted.kinds) THEN
        PERFORM pgevents_internal.fail('not_set_up',
            format('consumer %L already reads other streams or message kinds', consumer),
            format('Choose another name, or keep its place and change its sources with: SELECT pgevents.set_sources(%L, %L);',
                   consumer, sources));
    END IF;
    PERFORM pgevents_internal.configure_consumer(reader, max_attempts, retry_delay, partitions);
    RETURN reader.id;
END $$;

-- Leases the next batch. With none, `wait` is the seconds until a retry is due or a lease ends. The
-- lease commits without waiting for the disk: if the server loses it, the batch is delivered again.
--
-- `can_read_ahead` says that the batch after this one should be the page that `read_page` gives after
-- `last_seq`. A worker that has read that page names it in the `held_` parameters, which are otherwise
-- NULL. If it is indeed the next batch, `is_held` is true and no page is returned.
CREATE OR REPLACE FUNCTION pgevents.checkout(consumer text, batch uuid, max_events integer, max_bytes integer,
    duration interval, holder_pid integer,
    held_streams integer[], held_epoch text, held_seen pg_snapshot, held_target pg_snapshot,
    held_after_seq bigint, held_last_seq bigint, held_ends_window boolean,
    OUT epoch text, OUT seen_snapshot text, OUT target_snapshot text, OUT after_seq bigint, OUT taken_at timestamptz,
    OUT last_seq bigint, OUT from_queue boolean, OUT page pgevents.page, OUT reclaimed uuid[],
    OUT wait double precision,
    OUT is_held boolean, OUT can_read_ahead boolean)
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    reader pgevents.consumers;
    delivery pgevents_internal.delivery;
    cursor pgevents.cursors;
BEGIN
    PERFORM pgevents_internal.require_read_committed();
    reader := pgevents_internal.lock_consumer(consumer, 'read');
    delivery := pgevents_internal.lease_batch(reader, batch, max_events, max_bytes, duration, holder_pid,
        ROW(held_streams, held_epoch, held_seen, held_target, held_after_seq, held_last_seq, held_ends_window));
    cursor := delivery.cursor;

    epoch := pgevents_internal.epoch_of(pgevents_internal.history_by_id(cursor.history));
    seen_snapshot := cursor.seen_snapshot;
    target_snapshot := cursor.target_snapshot;
    after_seq := cursor.after_seq;
    taken_at := clock_timestamp();
    last_seq := (delivery.lease).last_seq;
    from_queue := delivery.outcome = 'from_queue';
    is_held := delivery.outcome = 'held';
    can_read_ahead := delivery.outcome IN ('from_outbox', 'held') AND NOT (delivery.lease).ends_window
        AND pgevents_internal.reads_whole_pages(reader, cursor);
    reclaimed := delivery.reclaimed;
    CASE delivery.outcome
    WHEN 'from_queue' THEN
        page := pgevents_internal.load_queued_page(reader.id, (delivery.lease).queue_ids);
    WHEN 'from_outbox' THEN
        page := pgevents_internal.load_page(delivery.tids);
    WHEN 'held' THEN
        page := NULL;
    WHEN 'progress' THEN
        wait := 0;
    WHEN 'nothing' THEN
        wait := date_part('epoch',
            least(CASE WHEN pgevents_internal.has_room(reader, cursor) THEN pgevents_internal.next_due(cursor) END,
                                         (SELECT min(expires_at) FROM unnest(cursor.leases))) - taken_at);
    END CASE;
    PERFORM set_config('synchronous_commit', 'off', true);
END $$;

-- Acknowledges a batch's events through the one with this number. The rest stay leased.
CREATE OR REPLACE FUNCTION pgevents.ack_through(consumer text, batch uuid, seq bigint) RETURNS void
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    reader constant pgevents.consumers := pgevents_internal.lock_consumer(consumer, 'read');
BEGIN
    PERFORM pgevents_internal.save_progress(
        pgevents_internal.acknowledge_through(pgevents_internal.cursor_of(reader.id), batch, seq));
END $$;

-- Makes the lease end `duration` from now. With none, the batch is taken over as a dead worker's is.
CREATE OR REPLACE FUNCTION pgevents.extend_lease(consumer text, batch uuid, duration interval) RETURNS void
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    reader constant pgevents.consumers := pgevents_internal.lock_consumer(consumer, 'read');
    cursor constant pgevents.cursors := pgevents_internal.cursor_of(reader.id);
    lease pgevents.lease := pgevents_internal.lease_of(cursor, batch);
BEGIN
    lease.expires_at := clock_timestamp() + least(duration, interval '7 days');
    PERFORM pgevents_internal.save_progress(pgevents_internal.with_lease(cursor, lease));
END $$;

-- Gives back what is left of a batch, with no attempt counted. Other workers may be waiting for
-- that, or have yet to learn of a retry.
CREATE OR REPLACE FUNCTION pgevents.release(consumer text, batch uuid) RETURNS void
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    reader constant pgevents.consumers := pgevents_internal.lock_consumer(consumer, 'read');
BEGIN
    PERFORM pgevents_internal.save_progress(pgevents_internal.without_lease(pgevents_internal.cursor_of(reader.id),
        batch)), pgevents_internal.wake_workers(reader);
END $$;

-- Takes a failed event out of its batch. If it will be retried, so are the batch's later events that
-- must wait for it: `held` has their numbers.
CREATE OR REPLACE FUNCTION pgevents.fail_event(consumer text, batch uuid, seq bigint, error text, retry boolean,
    OUT dead boolean, OUT held bigint[])
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    reader constant pgevents.consumers := pgevents_internal.lock_consumer(consumer, 'read');
    failure constant record := pgevents_internal.fail_event(reader, batch, seq, error, retry);
BEGIN
    dead := failure.is_dead;
    held := ARRAY(SELECT queued.seq FROM pgevents_internal.queued_events(reader.id, failure.held) queued);
END $$;

-- Like a failure, but it costs no attempt, and the event comes again after `delay`.
CREATE OR REPLACE FUNCTION pgevents.postpone(consumer text, batch uuid, seq bigint, delay interval, OUT held bigint[])
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    reader constant pgevents.consumers := pgevents_internal.lock_consumer(consumer, 'read');
    cursor constant pgevents.cursors :=
        pgevents_internal.queue_batch(reader, pgevents_internal.cursor_of(reader.id), batch);
    event_id constant bigint := pgevents_internal.leased_id(reader.id, pgevents_internal.lease_of(cursor, batch), seq);
    withdrawal constant record := pgevents_internal.withdraw(cursor, batch, event_id);
BEGIN
    UPDATE pgevents.queue queued SET waiting = true, due = clock_timestamp() + least(delay, interval '1 year')
    WHERE queued.consumer = reader.id AND queued.id = event_id;
    PERFORM pgevents_internal.save_cursor(withdrawal.cursor);
    held := ARRAY(SELECT queued.seq FROM pgevents_internal.queued_events(reader.id, withdrawal.held) queued);
END $$;
