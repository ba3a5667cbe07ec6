-- Handing out the next batch.
--
-- The queue goes first. Then a consumer with one partition reads straight from the outbox, and copies
-- nothing, unless a page meets a queued key. With several, each page is copied to the queue.

-- What a search for a batch came to.
CREATE TYPE pgevents_internal.outcome AS ENUM (
    'from_queue',  -- the batch is the lease's `queue_ids`
    'from_outbox', -- the batch is the events of `tids` after the cursor, through the lease's `last_seq`
    'held',        -- the batch is the range of the outbox that the worker has already read
    'progress',    -- the cursor moved with nothing to hand out yet, so search again
    'nothing'
);

-- `reclaimed` lists the batches that were taken back from other workers on the way.
CREATE TYPE pgevents_internal.delivery AS (
    outcome pgevents_internal.outcome, cursor pgevents.cursors, lease pgevents.lease, tids tid[], reclaimed uuid[]
);

-- A page that a worker has read ahead with `read_page`: where it began, and how far it went.
CREATE TYPE pgevents_internal.held_range AS (
    streams integer[], epoch text, seen pg_snapshot, target pg_snapshot, after_seq bigint,
    last_seq bigint, ends_window boolean
);

-- Whether the consumer's batches are the very pages that a live reader of its streams would get.
CREATE FUNCTION pgevents_internal.reads_whole_pages(consumer pgevents.consumers, cursor pgevents.cursors)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN consumer.partitions = 1 AND consumer.kinds = '{}'
       AND pgevents_internal.first_queued(cursor) IS NULL;
END $$;

-- Whether the range is what a search would find. The worker is believed about its end, since a
-- worker may in any case acknowledge events that it has not handled.
CREATE FUNCTION pgevents_internal.is_next_batch(consumer pgevents.consumers, cursor pgevents.cursors,
    held pgevents_internal.held_range) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF (held.after_seq = cursor.after_seq AND held.last_seq > held.after_seq AND held.ends_window IS NOT NULL
        AND held.seen::text = cursor.seen_snapshot::text AND held.target::text = cursor.target_snapshot::text
        AND held.streams @> consumer.streams AND held.streams <@ consumer.streams) IS NOT TRUE
    THEN
        RETURN false;
    END IF;
    RETURN pgevents_internal.has_room(consumer, cursor)
       AND pgevents_internal.reads_whole_pages(consumer, cursor)
       AND held.epoch = pgevents_internal.epoch_of(pgevents_internal.history_by_id(cursor.history));
END $$;

CREATE FUNCTION pgevents_internal.has_work(consumer pgevents.consumers) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    cursor constant pgevents.cursors := pgevents_internal.cursor_of(consumer.id);
    first_id constant bigint := pgevents_internal.first_queued(cursor);
    history pgevents.histories;
    barrier bigint;
BEGIN
    IF EXISTS (SELECT FROM unnest(cursor.leases) lease WHERE pgevents_internal.has_expired(lease)) THEN
        RETURN true;
    ELSIF NOT pgevents_internal.has_room(consumer, cursor) THEN
        RETURN false;
    END IF;

    IF first_id IS NOT NULL THEN
        barrier := pgevents_internal.next_barrier(consumer.id, first_id);
        -- A barrier that is first is itself work.
        IF pgevents_internal.next_due(cursor) <= clock_timestamp()
           OR pgevents_internal.free_partition(consumer, cursor, greatest(first_id + 1, barrier)) IS NOT NULL
        THEN
            RETURN true;
        ELSIF barrier <> pgevents_internal.no_barrier() THEN
            RETURN false;
        END IF;
    END IF;

    history := pgevents_internal.history_by_id(cursor.history);
    RETURN cursor.target_snapshot IS NOT NULL OR history.end_snapshot IS NOT NULL
        OR pgevents_internal.is_ahead(cursor, history)
        OR pgevents_internal.has_entries(consumer.streams, history.home, cursor.seen_snapshot,
            pgevents_internal.current_snapshot());
END $$;

CREATE FUNCTION pgevents_internal.reclaim_expired(consumer pgevents.consumers, delivery pgevents_internal.delivery)
RETURNS pgevents_internal.delivery LANGUAGE plpgsql AS $$
DECLARE
    lease pgevents.lease;
BEGIN
    FOREACH lease IN ARRAY (delivery.cursor).leases LOOP
        CONTINUE WHEN NOT pgevents_internal.has_expired(lease);
        delivery.cursor := pgevents_internal.reclaim(consumer, delivery.cursor, lease.batch);
        delivery.reclaimed := delivery.reclaimed || lease.batch;
    END LOOP;
    RETURN delivery;
END $$;

-- Reads the next page of the outbox, which is the batch, or goes to the queue, or is skipped.
CREATE FUNCTION pgevents_internal.search_outbox(consumer pgevents.consumers,
    delivery pgevents_internal.delivery, has_queue boolean, max_bytes integer)
RETURNS pgevents_internal.delivery LANGUAGE plpgsql AS $$
DECLARE
    cursor pgevents.cursors := delivery.cursor;
    lease pgevents.lease := delivery.lease;
    -- Enough for a batch in each partition, within reason.
    page_size constant integer := least(lease.max_events * consumer.partitions, greatest(lease.max_events, 4096));
    opens_window constant boolean := cursor.target_snapshot IS NULL;
    page pgevents_internal.selection;
BEGIN
    IF opens_window THEN
        cursor := pgevents_internal.open_window(consumer, cursor);
    END IF;
    page := pgevents_internal.select_page(consumer.streams, pgevents_internal.window_of(cursor), page_size, max_bytes);
    -- An idle consumer saves nothing, and so writes no WAL.
    IF page.tids IS NULL AND opens_window AND cursor.history = (delivery.cursor).history THEN
        delivery.outcome := 'nothing';
        RETURN delivery;
    END IF;

    IF consumer.kinds <> '{}' THEN
        page.tids := (SELECT array_agg(ctid) FROM pgevents.outbox
                      WHERE ctid = ANY (page.tids) AND pgevents_internal.reads_kind(consumer, stream, kind));
    END IF;
    IF page.tids IS NOT NULL AND consumer.partitions = 1
        AND NOT (has_queue AND pgevents_internal.meets_queue(cursor, page.tids)) THEN
        lease.last_seq := page.last_seq;
        lease.ends_window := page.ends_window;
        RETURN ROW('from_outbox', cursor, lease, page.tids, delivery.reclaimed)::pgevents_internal.delivery;
    END IF;

    IF page.tids IS NOT NULL THEN
        PERFORM pgevents_internal.enqueue(consumer,
            pgevents_internal.events_after(consumer, cursor, page.tids, page.last_seq));
    END IF;
    delivery.cursor := pgevents_internal.advanced(cursor, page.last_seq, page.ends_window);
    delivery.outcome := 'progress';
    RETURN delivery;
END $$;

-- One step of the search. Nothing passes a barrier in the queue.
CREATE FUNCTION pgevents_internal.search(consumer pgevents.consumers,
    delivery pgevents_internal.delivery, max_bytes integer) RETURNS pgevents_internal.delivery
LANGUAGE plpgsql AS $$
DECLARE
    lease pgevents.lease := delivery.lease;
    first_id bigint;
    queued record;
BEGIN
    delivery.outcome := 'nothing';
    IF NOT pgevents_internal.has_room(consumer, delivery.cursor) THEN
        RETURN delivery;
    END IF;

    first_id := pgevents_internal.first_queued(delivery.cursor);
    IF first_id IS NOT NULL THEN
        queued := pgevents_internal.next_queued_batch(consumer, delivery.cursor, lease.max_events, max_bytes);
        IF queued.ids IS NOT NULL THEN
            lease.from_queue := true;
            lease.partition_number := queued.number;
            lease.queue_ids := queued.ids;
            RETURN ROW('from_queue', delivery.cursor, lease, NULL, delivery.reclaimed)::pgevents_internal.delivery;
        ELSIF pgevents_internal.next_barrier(consumer.id, first_id) <> pgevents_internal.no_barrier() THEN
            RETURN delivery;
        END IF;
    END IF;
    RETURN pgevents_internal.search_outbox(consumer, delivery, first_id IS NOT NULL, max_bytes);
END $$;

-- Leases the next batch, if there is one, and saves the cursor if it changed. Other workers wait for
-- the consumer's lock meanwhile, so a long search ends in 'progress' and is made in several calls.
CREATE FUNCTION pgevents_internal.lease_batch(consumer pgevents.consumers, batch uuid,
    max_events integer, max_bytes integer,
    duration interval, holder_pid integer, held pgevents_internal.held_range DEFAULT NULL)
RETURNS pgevents_internal.delivery LANGUAGE plpgsql AS $$
DECLARE
    pause_at constant timestamptz := clock_timestamp() + interval '100 ms';
    cursor pgevents.cursors := pgevents_internal.cursor_of(consumer.id);
    lease pgevents.lease;
    delivery pgevents_internal.delivery;
    changed boolean;
BEGIN
    IF (max_events BETWEEN 1 AND 100000 AND duration > interval '0' AND duration <= interval '7 days') IS NOT TRUE THEN
        PERFORM pgevents_internal.fail('bad_argument', 'the batch size or the lease is out of range',
            'Ask for 1 to 100000 events, for more than no time and at most 7 days.');
    END IF;
    lease.batch := batch;
    lease.holder_pid := holder_pid;
    lease.max_events := max_events;
    lease.partitions := consumer.partitions;
    lease.partition_number := 0;
    lease.from_queue := false;

    delivery := pgevents_internal.reclaim_expired(consumer,
        ROW('nothing', cursor, lease, NULL, NULL)::pgevents_internal.delivery);
    changed := delivery.reclaimed IS NOT NULL;
    IF pgevents_internal.is_next_batch(consumer, delivery.cursor, held) THEN
        lease.last_seq := held.last_seq;
        lease.ends_window := held.ends_window;
        delivery.lease := lease;
        delivery.outcome := 'held';
        changed := true;
    ELSE
        LOOP
            delivery := pgevents_internal.search(consumer, delivery, max_bytes);
            changed := changed OR delivery.outcome <> 'nothing';
            EXIT WHEN delivery.outcome <> 'progress' OR clock_timestamp() > pause_at;
        END LOOP;
    END IF;

    cursor := delivery.cursor;
    IF delivery.outcome IN ('from_queue', 'from_outbox', 'held') THEN
        lease := delivery.lease;
        lease.expires_at := clock_timestamp() + duration;
        cursor.leases := cursor.leases || lease;
        cursor.last_seen := clock_timestamp();
        delivery.cursor := cursor;
    END IF;
    IF changed THEN
        PERFORM pgevents_internal.save_cursor(cursor);
    END IF;
    RETURN delivery;
END $$;
