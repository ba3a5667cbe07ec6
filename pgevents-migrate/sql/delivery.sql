-- Handing batches to consumers, and settling them. A batch's id fences its lease: once another
-- worker has taken over, nothing can be done with it.

-- A listener holds a lock on its backend's pid, so its leases end as soon as its process does.
CREATE OR REPLACE FUNCTION pgevents.expired(l pgevents.lease) RETURNS boolean LANGUAGE sql AS $$
    SELECT l.until < clock_timestamp()
        OR coalesce(l.holder <> pg_backend_pid() AND pg_try_advisory_xact_lock_shared(x'70670102'::int, l.holder), false)
$$;

-- Whether another batch may go out. Those from before a change in the number of partitions finish first.
CREATE OR REPLACE FUNCTION pgevents.has_room(c pgevents.consumers, k pgevents.cursors) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT cardinality(k.leases) < c.partitions AND coalesce((k.leases[1]).partitions = c.partitions, true)
$$;

CREATE OR REPLACE FUNCTION pgevents.has_work(c pgevents.consumers) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    k pgevents.cursors := pgevents.cursor_of(c.id);
    head bigint := pgevents.first_queued(k);
BEGIN
    IF EXISTS (SELECT FROM unnest(k.leases) l WHERE pgevents.expired(l)) THEN
        RETURN true;
    ELSIF NOT pgevents.has_room(c, k) THEN
        RETURN false;
    ELSIF head IS NOT NULL AND (pgevents.next_due(k) <= clock_timestamp()
          OR pgevents.free_part(c, k, greatest(head + 1, coalesce(pgevents.fence(k), 1::bigint << 62))) IS NOT NULL) THEN
        RETURN true;
    END IF;
    RETURN pgevents.fence(k) IS NULL
       AND (k.upto IS NOT NULL OR EXISTS (SELECT FROM pgevents.entries(c.streams, k.done, pgevents.current_snapshot())));
END $$;

CREATE OR REPLACE FUNCTION pgevents.next_due(k pgevents.cursors) RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT due FROM pgevents.queue WHERE consumer = k.consumer AND due IS NOT NULL ORDER BY due LIMIT 1);
END $$;

CREATE OR REPLACE FUNCTION pgevents.lease_of(k pgevents.cursors, batch uuid) RETURNS pgevents.lease
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    l pgevents.lease;
BEGIN
    FOREACH l IN ARRAY k.leases LOOP
        IF l.batch = batch THEN
            RETURN l;
        END IF;
    END LOOP;
    RAISE EXCEPTION 'the batch is settled, or its lease ran out and another worker took it over'
        USING ERRCODE = 'PE003', HINT = 'Roll back and receive again. If handling takes long, ask for a longer lease.';
END $$;

-- The cursor with one lease replaced, or removed if `l` is null.
CREATE OR REPLACE FUNCTION pgevents.with_lease(k pgevents.cursors, batch uuid, l pgevents.lease) RETURNS pgevents.cursors
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    k.leases := array_remove(k.leases, pgevents.lease_of(k, batch));
    IF l.batch IS NOT NULL THEN
        k.leases := k.leases || l;
    END IF;
    RETURN k;
END $$;

-- Moves a batch that was read straight from the outbox into the queue, where events can be
-- settled one by one.
CREATE OR REPLACE FUNCTION pgevents.queue_batch(c pgevents.consumers, k pgevents.cursors, batch uuid)
RETURNS pgevents.cursors LANGUAGE plpgsql AS $$
DECLARE
    l pgevents.lease := pgevents.lease_of(k, batch);
BEGIN
    IF l.ords IS NOT NULL THEN
        RETURN k;
    END IF;
    l.ords := pgevents.enqueue(c, k, (pgevents.locate(c.streams, k.done, k.upto, k.after, l.size, 2147483647)).tids, l.last);
    RETURN pgevents.with_lease(pgevents.advanced(k, l.last, l.complete), batch, l);
END $$;

-- Counts a failed attempt at a queued event: it waits for a retry, or becomes a dead letter.
CREATE OR REPLACE FUNCTION pgevents.count_failure(
    c pgevents.consumers, INOUT k pgevents.cursors, ord bigint, error text, retry boolean, OUT dead boolean)
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    e pgevents.queue;
BEGIN
    UPDATE pgevents.queue q
    SET attempts = q.attempts + 1, error = left(error, 4000), waiting = true,
        due = clock_timestamp() + least(c.retry_delay * 2 ^ least(q.attempts, 16), greatest(c.retry_delay, interval '1 hour'))
    WHERE q.consumer = c.id AND q.ord = ord RETURNING q.* INTO e;
    dead := NOT retry OR e.attempts >= c.max_attempts;
    IF dead THEN
        INSERT INTO pgevents.dead (consumer, attempts, error, seq, xid, at, stream, shape, op, kind, origin, data, key, old_key, position)
        VALUES (c.id, e.attempts, e.error, e.seq, e.xid, e.at, e.stream, e.shape, e.op, e.kind, e.origin, e.data, e.key, e.old_key, e.position);
        k := pgevents.dequeue(k, ARRAY[ord]);
    END IF;
END $$;

-- Takes back the batch of a worker that died. Any of its events may be the cause, so each goes
-- out alone from now on, and only one that fails alone can become a dead letter.
CREATE OR REPLACE FUNCTION pgevents.reclaim(c pgevents.consumers, k pgevents.cursors, batch uuid)
RETURNS pgevents.cursors LANGUAGE plpgsql AS $$
DECLARE
    cause text := 'its worker died, or held it for longer than the lease';
    ords bigint[];
BEGIN
    k := pgevents.queue_batch(c, k, batch);
    ords := (pgevents.lease_of(k, batch)).ords;
    UPDATE pgevents.queue SET alone = true, error = cause, attempts = attempts + (cardinality(ords) > 1)::integer
    WHERE consumer = c.id AND ord = ANY (ords);
    IF cardinality(ords) = 1 THEN
        k := (pgevents.count_failure(c, k, ords[1], cause, true)).k;
    END IF;
    RETURN pgevents.with_lease(k, batch, NULL);
END $$;

-- Leases the next batch, if there is one: `ords` from the queue, or else the events of `tids`
-- after the cursor and through `last`. A consumer with one partition reads straight from the
-- outbox unless a page meets a queued key. `again` asks for another call at once.
CREATE OR REPLACE FUNCTION pgevents.take(
    c pgevents.consumers, batch uuid, max_events integer, max_bytes integer, duration interval, holder integer,
    OUT k pgevents.cursors, OUT ords bigint[], OUT tids tid[], OUT last bigint, OUT reclaimed uuid[], OUT again boolean)
LANGUAGE plpgsql AS $$
DECLARE
    l pgevents.lease;
    changed boolean := false;
    queued boolean;
    opening boolean;
    part integer := 0;
    complete boolean;
    now timestamptz := clock_timestamp();
BEGIN
    IF (max_events BETWEEN 1 AND 100000 AND duration > interval '0' AND duration <= interval '7 days') IS NOT TRUE THEN
        PERFORM pgevents.fail('22023', 'the batch size or the lease is out of range',
            'Ask for 1 to 100000 events, for more than no time and at most 7 days.');
    END IF;
    k := pgevents.cursor_of(c.id);
    FOREACH l IN ARRAY k.leases LOOP
        CONTINUE WHEN NOT pgevents.expired(l);
        k := pgevents.reclaim(c, k, l.batch);
        reclaimed := reclaimed || l.batch;
        changed := true;
    END LOOP;

    again := false;
    -- Other workers wait for the consumer's lock, so a long search is made in several calls.
    WHILE pgevents.has_room(c, k) AND NOT (again AND clock_timestamp() - now > interval '100 ms') LOOP
        again := false;
        queued := pgevents.first_queued(k) IS NOT NULL;
        IF queued THEN
            UPDATE pgevents.queue SET waiting = false, due = NULL WHERE consumer = c.id AND due <= now;
            SELECT p.part, nullif(p.ords, '{}') INTO part, ords FROM pgevents.pick(c, k, max_events, max_bytes) p;
            EXIT WHEN ords IS NOT NULL OR pgevents.fence(k) IS NOT NULL;
        END IF;

        opening := k.upto IS NULL;
        k.upto := coalesce(k.upto, pgevents.current_snapshot());
        SELECT * INTO tids, last, complete FROM pgevents.locate(c.streams, k.done, k.upto, k.after,
            least(max_events * c.partitions, greatest(max_events, 4096)), max_bytes);
        IF tids IS NULL AND opening THEN
            k.upto := NULL;
            EXIT;
        END IF;
        IF c.kinds <> '{}' THEN
            tids := (SELECT array_agg(ctid) FROM pgevents.outbox WHERE ctid = ANY (tids) AND pgevents.wanted(c, stream, kind));
        END IF;
        IF tids IS NOT NULL THEN
            EXIT WHEN c.partitions = 1 AND NOT queued;
            EXIT WHEN c.partitions = 1 AND NOT EXISTS (
                SELECT FROM pgevents.outbox o WHERE o.ctid = ANY (tids) AND (o.op = 'T' OR EXISTS (
                    SELECT FROM unnest(o.keys) u (key), LATERAL (
                        SELECT FROM pgevents.queue_keys q WHERE q.consumer = c.id AND q.key = u.key AND q.ord >= k.head
                        ORDER BY q.ord LIMIT 1) q)));
            PERFORM pgevents.enqueue(c, k, tids, last);
        END IF;
        k := pgevents.advanced(k, last, complete);
        tids := NULL;
        changed := true;
        again := true;
    END LOOP;

    IF ords IS NOT NULL OR tids IS NOT NULL THEN
        k.leases := k.leases || ROW(batch, coalesce(part, 0), c.partitions, clock_timestamp() + duration, holder,
                                    ords, max_events, last, complete)::pgevents.lease;
        k.last_seen := now;
    ELSIF NOT changed THEN
        RETURN;
    END IF;
    PERFORM pgevents.save(k);
END $$;

-- `take` for the Rust client, which decodes the page itself. `wait` is the seconds until a
-- retry is due or a lease ends. The lease commits without waiting for the disk: if the server
-- loses it, the batch is simply delivered again.
CREATE OR REPLACE FUNCTION pgevents.checkout(
    consumer text, batch uuid, max_events integer, max_bytes integer, duration interval, holder integer,
    OUT epoch text, OUT done text, OUT upto text, OUT after bigint, OUT at timestamptz, OUT last bigint,
    OUT page pgevents.page, OUT reclaimed uuid[], OUT wait double precision)
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    c pgevents.consumers := pgevents.lock_consumer(consumer, 'read');
    t record;
BEGIN
    epoch := pgevents.epoch();
    t := pgevents.take(c, batch, max_events, max_bytes, duration, holder);
    done := (t.k).done; upto := (t.k).upto; after := (t.k).after; last := t.last; reclaimed := t.reclaimed;
    at := clock_timestamp();
    IF t.ords IS NOT NULL THEN
        page := pgevents.load_queued(c.id, t.ords);
    ELSIF t.tids IS NOT NULL THEN
        page := pgevents.load(t.tids);
    ELSE
        wait := date_part('epoch', least(
            CASE WHEN t.again THEN at WHEN pgevents.has_room(c, t.k) THEN pgevents.next_due(t.k) END,
            (SELECT min(until) FROM unnest((t.k).leases))) - at);
    END IF;
    PERFORM set_config('synchronous_commit', 'off', true);
END $$;

-- Acknowledges a batch, or with `through` its events up to the one with that number. What is
-- left stays leased for `keep`, or goes back with no attempt counted.
CREATE OR REPLACE FUNCTION pgevents.settle(consumer text, batch uuid, through bigint, keep interval) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    c pgevents.consumers := pgevents.lock_consumer(consumer, 'read');
    k pgevents.cursors := pgevents.cursor_of(c.id);
    l pgevents.lease := pgevents.lease_of(k, batch);
    count integer := cardinality(l.ords);
BEGIN
    IF l.ords IS NOT NULL THEN
        IF through = 0 THEN
            count := 0;
        ELSIF through IS NOT NULL THEN
            count := array_position(l.ords, pgevents.leased_ord(c.id, l, through));
        END IF;
        IF count > 0 THEN
            k := pgevents.dequeue(k, l.ords[:count]);
            l.ords := l.ords[count + 1:];
        END IF;
    ELSIF through IS NULL OR through >= l.last THEN
        k := pgevents.advanced(k, l.last, l.complete);
        l.ords := '{}';
    ELSIF through > k.after THEN
        k.after := through;
    END IF;
    l.until := clock_timestamp() + least(keep, interval '7 days');
    k.last_seen := clock_timestamp();
    PERFORM pgevents.save(pgevents.with_lease(k, batch, CASE WHEN keep IS NOT NULL THEN l END));
    -- Other workers may have been waiting for what was given back, or have yet to learn of a retry.
    IF keep IS NULL AND (through = 0 OR l.ords IS DISTINCT FROM '{}') THEN
        PERFORM pgevents.ring(c.streams[1]);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgevents.leased_ord(consumer integer, l pgevents.lease, seq bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    place bigint := (SELECT q.ord FROM unnest(l.ords) u (ord), LATERAL (
                         SELECT * FROM pgevents.queue q WHERE q.consumer = leased_ord.consumer AND q.ord = u.ord OFFSET 0) q
                     WHERE q.seq = leased_ord.seq LIMIT 1);
BEGIN
    IF place IS NULL THEN
        PERFORM pgevents.fail('22023', 'the event is not in this batch', 'Pass an event that came with it and is not yet settled.');
    END IF;
    RETURN place;
END $$;

-- Takes a failed event out of its batch. If it will be retried, so are the batch's later events
-- that must wait for it: `held` has their numbers.
CREATE OR REPLACE FUNCTION pgevents.reject(consumer text, batch uuid, seq bigint, error text, retry boolean,
    OUT dead boolean, OUT held bigint[]) LANGUAGE plpgsql SECURITY DEFINER AS $$
#variable_conflict use_variable
DECLARE
    c pgevents.consumers := pgevents.lock_consumer(consumer, 'read');
    k pgevents.cursors := pgevents.queue_batch(c, pgevents.cursor_of(c.id), batch);
    l pgevents.lease := pgevents.lease_of(k, batch);
    failed bigint := pgevents.leased_ord(c.id, l, seq);
    outcome record;
    behind bigint[] := '{}';
BEGIN
    outcome := pgevents.count_failure(c, k, failed, coalesce(error, 'no reason given'), retry IS NOT FALSE);
    dead := outcome.dead;
    IF NOT dead THEN
        behind := pgevents.followers(c.id, failed, l.ords[cardinality(l.ords)]);
    END IF;
    l.ords := array_remove(l.ords, failed);
    held := '{}';
    IF behind <> '{}' THEN
        behind := ARRAY(SELECT unnest(behind) INTERSECT SELECT unnest(l.ords));
        held := ARRAY(SELECT q.seq FROM pgevents.queue q WHERE q.consumer = c.id AND q.ord = ANY (behind) ORDER BY q.ord);
        l.ords := ARRAY(SELECT unnest(l.ords) EXCEPT SELECT unnest(behind) ORDER BY 1);
    END IF;
    PERFORM pgevents.save(pgevents.with_lease(outcome.k, batch, l));
END $$;

