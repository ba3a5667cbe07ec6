-- Consumers for psql and other languages: the same batches, as JSON.

-- A UUIDv7 of the event's time and number. The Rust client computes the same one.
CREATE OR REPLACE FUNCTION pgevents.event_id(installation bigint, at timestamptz, seq bigint) RETURNS uuid
LANGUAGE sql STABLE AS $$
    SELECT encode(int8send(((extract(epoch FROM at) * 1000000)::bigint / 1000 << 16) | x'7000'::bigint
                           | (extract(epoch FROM at) * 1000000)::bigint % 1000)
               || int8send((seq # installation) & ~(3::bigint << 62) | (1::bigint << 63)), 'hex')::uuid
$$;

CREATE OR REPLACE FUNCTION pgevents.operation(op "char") RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE op WHEN 'I' THEN 'insert' WHEN 'U' THEN 'update' WHEN 'D' THEN 'delete' WHEN 'T' THEN 'truncate'
               WHEN 'C' THEN 'current' WHEN 'R' THEN 'ready' WHEN 'M' THEN 'message' ELSE 'gap' END;

-- Records as objects. One whose values no longer cast keeps them as strings.
CREATE OR REPLACE FUNCTION pgevents.objects(h pgevents.shapes, records text[], typed boolean DEFAULT true) RETURNS jsonb[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    half integer := cardinality(records) / 2;
    objects jsonb[];
BEGIN
    EXECUTE format('SELECT array_agg(CASE WHEN record IS NOT NULL THEN to_jsonb(o.*) END)
                    FROM (SELECT record, record::pgevents.fields_%s AS f FROM unnest($1) record OFFSET 0) r, LATERAL (SELECT %s) o',
        cardinality(h.columns),
        (SELECT string_agg(format('(f).f%s::%s AS %I', i, CASE WHEN typed THEN type ELSE 'text' END, name), ', ' ORDER BY i)
         FROM unnest(h.columns, CASE WHEN h.definition IS NULL THEN '{text,jsonb}' ELSE h.types END) WITH ORDINALITY u (name, type, i)))
    INTO objects USING records;
    RETURN objects;
EXCEPTION WHEN data_exception OR integrity_constraint_violation OR syntax_error_or_access_rule_violation
            OR invalid_schema_name OR program_limit_exceeded THEN
    IF NOT typed THEN
        RAISE;
    ELSIF half = 0 THEN
        RETURN pgevents.objects(h, records, false);
    END IF;
    RETURN pgevents.objects(h, records[:half]) || pgevents.objects(h, records[half + 1:]);
END $$;

-- `i` is the event's place in the array.
CREATE OR REPLACE FUNCTION pgevents.to_json(events pgevents.event[]) RETURNS TABLE (i bigint, id uuid, event jsonb)
LANGUAGE sql STABLE AS $$
    WITH split AS (
        SELECT e.*, CASE op WHEN 'U' THEN substring(data FROM '^\([^"()]*(?:"[^"]*"[^"()]*)*\)') WHEN 'D' THEN data END AS old
        FROM unnest(events) WITH ORDINALITY e
    ), shaped AS (
        SELECT shape, array_agg(ordinality) AS places, array_agg(old) AS olds,
               array_agg(CASE WHEN op = 'U' THEN substr(data, length(old) + 1) WHEN op IN ('I', 'C', 'M') THEN data END) AS news
        FROM split GROUP BY shape
    ), decoded AS (
        SELECT u.*, h.definition, s.name
        FROM shaped JOIN pgevents.shapes h ON h.id = shape JOIN pgevents.streams s ON s.id = h.stream,
            unnest(places, pgevents.objects(h, olds), pgevents.objects(h, news)) u (place, old, new)
    )
    SELECT place, id,
        CASE WHEN op = 'M' THEN jsonb_build_object('kind', kind, 'key', new -> 'key', 'payload', new -> 'payload')
             WHEN op = 'G' THEN jsonb_build_object('reason', (data::pgevents.fields_1).f1)
             ELSE jsonb_build_object('schema', definition -> 'schema', 'table', definition -> 'table', 'old', d.old, 'new', new) END
        || jsonb_build_object('id', id, 'time', at, 'stream', name, 'operation', pgevents.operation(op),
                              'transaction', xid::text::bigint, 'origin', origin, 'position', position)
    FROM decoded d FULL JOIN split ON ordinality = place,
        pgevents.event_id((SELECT id FROM pgevents.installation), at, seq) id
$$;

-- Leases the next batch, or returns no rows. It never waits for events.
CREATE OR REPLACE FUNCTION pgevents.receive(consumer text, max_events integer DEFAULT 100, lease interval DEFAULT '30 seconds')
RETURNS TABLE (batch uuid, id uuid, attempt integer, event jsonb) LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    c pgevents.consumers := pgevents.lock_consumer(consumer, 'read');
    token uuid := gen_random_uuid();
    t record;
    events pgevents.event[];
    attempts integer[];
    place text;
    horizon xid8 := pg_snapshot_xmax(pg_current_snapshot());
    caught_up boolean := false;
BEGIN
    PERFORM pgevents.epoch(), pgevents.audit(c.streams), pgevents.release_delayed();
    LOOP
        t := pgevents.take(c, token, max_events, 8 << 20, lease, NULL);
        -- Writers of events that cannot go out must not keep this going for ever.
        EXIT WHEN NOT t.again OR caught_up;
        caught_up := pg_snapshot_xmax((t.k).done) >= horizon;
    END LOOP;
    IF t.ords IS NOT NULL THEN
        SELECT array_agg((seq, xid, at, stream, shape, op, kind, origin, data, key, old_key, position)::pgevents.event ORDER BY ord),
               array_agg(q.attempts ORDER BY ord)
        INTO events, attempts FROM pgevents.queue q WHERE q.consumer = c.id AND ord = ANY (t.ords);
    ELSIF t.tids IS NOT NULL THEN
        place := pgevents.position_format(t.k);
        events := ARRAY(
            SELECT (seq, xid, at, stream, shape, op, kind, origin, data, key, old_key, format(place, stream, seq))::pgevents.event
            FROM pgevents.unpack(t.tids) WHERE seq > (t.k).after AND seq <= t.last ORDER BY seq);
    ELSE
        RETURN;
    END IF;
    RETURN QUERY SELECT token, j.id, coalesce(attempts[j.i], 0) + 1, j.event FROM pgevents.to_json(events) j ORDER BY j.i;
END $$;

CREATE OR REPLACE FUNCTION pgevents.ack(consumer text, batch uuid) RETURNS void LANGUAGE sql
RETURN pgevents.settle(consumer, batch, NULL, NULL);

-- Fails one event of a batch. Returns the ids of the later events that are taken out with it.
CREATE OR REPLACE FUNCTION pgevents.nack(consumer text, batch uuid, id uuid, error text DEFAULT NULL, retry boolean DEFAULT true)
RETURNS SETOF uuid LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    installation bigint := (SELECT i.id FROM pgevents.installation i);
    number bigint := (('x' || right(replace(id::text, '-', ''), 16))::bit(64)::bigint # installation) & ~(3::bigint << 62);
    c pgevents.consumers := pgevents.lock_consumer(consumer, 'read');
    k pgevents.cursors := pgevents.queue_batch(c, pgevents.cursor_of(c.id), batch);
    held bigint[];
BEGIN
    PERFORM pgevents.save(k);
    held := (pgevents.reject(consumer, batch, number, error, retry)).held;
    RETURN QUERY SELECT pgevents.event_id(installation, q.at, q.seq) FROM pgevents.queue q
        WHERE held <> '{}' AND q.consumer = c.id AND q.seq <> number AND q.ord = ANY (ARRAY(
            SELECT unnest((pgevents.lease_of(k, batch)).ords)
            EXCEPT SELECT unnest((pgevents.lease_of(pgevents.cursor_of(c.id), batch)).ords)))
        ORDER BY q.ord;
END $$;

