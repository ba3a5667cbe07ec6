-- A consumer's queue. Its one rule gives retries and partitions their order: an event goes out
-- only if every earlier event of its keys is gone or is ahead of it in the same batch. A
-- truncation, and the end of the current rows, is a fence for all keys.

-- Events with no key take turns.
CREATE OR REPLACE FUNCTION pgevents.part(key bigint, seq bigint, partitions integer) RETURNS integer
LANGUAGE sql IMMUTABLE RETURN abs(coalesce(key, seq / 1024 + seq) % partitions);

-- An update that changes a row's key is listed under both.
CREATE OR REPLACE VIEW pgevents.queue_keys AS
    SELECT consumer, key, ord FROM pgevents.queue WHERE key IS NOT NULL
    UNION ALL
    SELECT consumer, old_key, ord FROM pgevents.queue WHERE old_key IS NOT NULL;

-- The events of some entries. PostgreSQL quotes any value that holds a parenthesis.
CREATE OR REPLACE FUNCTION pgevents.unpack(tids tid[]) RETURNS SETOF pgevents.event LANGUAGE sql STABLE AS $$
    SELECT o.seq + i - 1, o.xid, o.at, o.stream, o.shape, o.op, o.kind, o.origin, e.data,
           CASE WHEN o.op = 'U' THEN o.keys[2 * i] ELSE o.keys[i] END,
           CASE WHEN o.op = 'U' THEN nullif(o.keys[2 * i - 1], o.keys[2 * i]) END, NULL::text
    FROM pgevents.outbox o, unnest(CASE WHEN o.n = 1 THEN ARRAY[o.data] ELSE ARRAY(
        SELECT m[1] FROM regexp_matches(o.data,
            repeat('\([^"()]*(?:"[^"]*"[^"()]*)*\)', CASE WHEN o.op = 'U' THEN 2 ELSE 1 END), 'g') m) END)
        WITH ORDINALITY e (data, i)
    WHERE o.ctid = ANY (tids)
$$;

-- The positions in the cursor's window, as a format that takes the stream and the number.
CREATE OR REPLACE FUNCTION pgevents.position_format(k pgevents.cursors) RETURNS text LANGUAGE sql AS $$
    SELECT concat_ws('_', (SELECT epoch FROM pgevents.boot), '%s',
        (extract(epoch FROM clock_timestamp() - timestamptz '2000-01-01 UTC') * 1000000)::bigint, 0, k.done, k.upto, '%s')
$$;

-- Copies the consumer's events after its cursor, through `last`, to the end of its queue.
CREATE OR REPLACE FUNCTION pgevents.enqueue(c pgevents.consumers, k pgevents.cursors, tids tid[], last bigint)
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    place text := pgevents.position_format(k);
    ords bigint[];
BEGIN
    WITH queued AS (
        INSERT INTO pgevents.queue (consumer, part, seq, xid, at, stream, shape, op, kind, origin, data, key, old_key, position)
        SELECT c.id, pgevents.part(key, seq, c.partitions),
               seq, xid, at, stream, shape, op, kind, origin, data, key, old_key, format(place, stream, seq)
        FROM pgevents.unpack(tids) WHERE seq > k.after AND seq <= last AND pgevents.wanted(c, stream, kind) ORDER BY seq
        RETURNING ord)
    SELECT coalesce(array_agg(ord), '{}') INTO ords FROM queued;
    RETURN ords;
END $$;

CREATE OR REPLACE FUNCTION pgevents.advanced(k pgevents.cursors, last bigint, complete boolean) RETURNS pgevents.cursors
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF complete THEN
        k.done := k.upto;
        k.upto := NULL;
    END IF;
    k.after := CASE WHEN complete THEN 0 ELSE last END;
    RETURN k;
END $$;

CREATE OR REPLACE FUNCTION pgevents.fence(k pgevents.cursors) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT ord FROM pgevents.queue WHERE consumer = k.consumer AND ord >= k.head AND op IN ('T', 'R')
            ORDER BY ord LIMIT 1);
END $$;

CREATE OR REPLACE FUNCTION pgevents.first_queued(k pgevents.cursors) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT ord FROM pgevents.queue WHERE consumer = k.consumer AND ord >= k.head ORDER BY ord LIMIT 1);
END $$;

-- The events through `last` that must wait for the one at `first`: by a chain of keys, or for a fence.
CREATE OR REPLACE FUNCTION pgevents.followers(consumer integer, first bigint, last bigint) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
    fence bigint := (SELECT q.ord FROM pgevents.queue q
                     WHERE q.consumer = consumer AND q.ord BETWEEN first AND last AND q.op IN ('T', 'R') ORDER BY q.ord LIMIT 1);
BEGIN
    RETURN array_remove(ARRAY(
        WITH RECURSIVE chain (ord) AS (
            SELECT first
            UNION
            SELECT later.ord FROM chain,
                LATERAL (SELECT q.key, q.old_key FROM pgevents.queue q WHERE q.consumer = consumer AND q.ord = chain.ord OFFSET 0) q,
                unnest(ARRAY[q.key, q.old_key]) u (key),
                LATERAL (SELECT p.ord FROM pgevents.queue_keys p
                         WHERE p.consumer = consumer AND p.key = u.key AND p.ord > chain.ord AND p.ord <= last
                         ORDER BY p.ord LIMIT 1) later)
        SELECT ord FROM chain
        UNION ALL
        SELECT q.ord FROM pgevents.queue q WHERE q.consumer = consumer AND q.ord BETWEEN fence AND last), first);
END $$;

-- The partition, of those not leased, with the oldest event that is not known to be waiting.
CREATE OR REPLACE FUNCTION pgevents.free_part(c pgevents.consumers, k pgevents.cursors, before bigint) RETURNS integer
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT p FROM generate_series(0, c.partitions - 1) p, LATERAL (
                SELECT ord FROM pgevents.queue
                WHERE consumer = c.id AND (part, ord) >= (p, k.head) AND part <= p AND NOT waiting
                ORDER BY part, ord LIMIT 1) q
            WHERE ord < before AND p NOT IN (SELECT part FROM unnest(k.leases)) ORDER BY ord LIMIT 1);
END $$;

-- The next batch from the queue, if any. Events found waiting are marked, and so looked at once.
-- Each event is compared with those before it, hence the limit on the batch's size.
CREATE OR REPLACE FUNCTION pgevents.pick(c pgevents.consumers, k pgevents.cursors, max_events integer, max_bytes integer,
    OUT part integer, OUT ords bigint[]) LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    fence bigint := coalesce(pgevents.fence(k), 1::bigint << 62);
    blocked bigint[];
    seqs bigint[] := '{}';
    newest bigint := 0;
    bytes bigint := 0;
    e record;
BEGIN
    ords := '{}';
    IF fence = pgevents.first_queued(k) THEN
        SELECT q.part, ARRAY[q.ord] INTO part, ords FROM pgevents.queue q
        WHERE q.consumer = c.id AND q.ord = fence AND NOT q.waiting AND k.leases = '{}';
        ords := coalesce(ords, '{}');
        RETURN;
    END IF;

    WHILE ords = '{}' LOOP
        part := pgevents.free_part(c, k, fence);
        EXIT WHEN part IS NULL;
        blocked := '{}';
        FOR e IN
            SELECT q.ord, q.seq, q.alone, octet_length(q.data) AS bytes, ARRAY(
                SELECT earlier.ord FROM unnest(ARRAY[q.key, q.old_key]) u (key), LATERAL (
                    SELECT p.ord FROM pgevents.queue_keys p
                    WHERE p.consumer = c.id AND p.key = u.key AND p.ord >= k.head AND p.ord < q.ord
                    ORDER BY p.ord DESC LIMIT 1) earlier) AS follows
            FROM pgevents.queue q
            WHERE q.consumer = c.id AND (q.part, q.ord) >= (part, k.head) AND q.part <= part AND NOT q.waiting
            ORDER BY q.part, q.ord LIMIT least(max_events, 4096)
        LOOP
            EXIT WHEN e.ord >= fence;
            IF NOT e.follows <@ ords THEN
                blocked := blocked || e.ord;
                CONTINUE;
            END IF;
            EXIT WHEN e.alone AND ords <> '{}';
            -- A seek and a replay can queue one event twice, and a batch tells its events by number.
            EXIT WHEN e.seq <= newest AND e.seq = ANY (seqs);
            seqs := seqs || e.seq;
            newest := greatest(newest, e.seq);
            ords := ords || e.ord;
            bytes := bytes + e.bytes;
            EXIT WHEN e.alone OR bytes >= max_bytes;
        END LOOP;
        UPDATE pgevents.queue q SET waiting = true WHERE q.consumer = c.id AND q.ord = ANY (blocked);
    END LOOP;
END $$;

-- Removes events from the queue, and wakes the next ones of their keys: twice as many as were
-- removed, so that a long run of one key gets into full batches quickly.
CREATE OR REPLACE FUNCTION pgevents.dequeue(k pgevents.cursors, ords bigint[]) RETURNS pgevents.cursors
LANGUAGE plpgsql AS $$
DECLARE
    keys bigint[];
    newest bigint;
BEGIN
    WITH gone AS (DELETE FROM pgevents.queue WHERE consumer = k.consumer AND ord = ANY (ords) RETURNING ord, key, old_key)
    SELECT array_agg(key) || array_agg(old_key), max(ord) INTO keys, newest FROM gone;
    k.head := coalesce(pgevents.first_queued(k), greatest(newest + 1, k.head));
    UPDATE pgevents.queue SET waiting = false
    WHERE consumer = k.consumer AND ord = ANY (ARRAY(
        SELECT next.ord FROM (SELECT key, count(*) FROM unnest(keys) key WHERE key IS NOT NULL GROUP BY key) freed, LATERAL (
            SELECT p.ord FROM pgevents.queue_keys p WHERE p.consumer = k.consumer AND p.key = freed.key AND p.ord >= k.head
            ORDER BY p.ord LIMIT 2 * freed.count) next))
      AND waiting AND due IS NULL;
    RETURN k;
END $$;

CREATE OR REPLACE FUNCTION pgevents.load_queued(consumer integer, ords bigint[]) RETURNS pgevents.page
LANGUAGE plpgsql STABLE AS $$
DECLARE
    page pgevents.page;
BEGIN
    SELECT string_agg(pgevents.head(seq, xid, at, stream, shape, 1, op), ''),
           pgevents.bytes(string_agg(ROW(kind, origin, attempts, position)::text, '')), pgevents.bytes(string_agg(data, ''))
    INTO page
    FROM (SELECT * FROM pgevents.queue q WHERE q.consumer = load_queued.consumer AND q.ord = ANY (ords) ORDER BY q.ord) q;
    RETURN page;
END $$;

