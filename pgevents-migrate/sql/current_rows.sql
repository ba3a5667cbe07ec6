-- A table's present rows, in the form of its events.

-- The query is built from column numbers when it runs, so it follows renames.
CREATE OR REPLACE FUNCTION pgevents.rows_of(s pgevents.streams) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('SELECT ROW(%s)::text AS data, %s AS key FROM %s r WHERE %s',
        pgevents.column_list('r', pgevents.column_names(s.relid, s.attnums)),
        pgevents.key_sql(s, pgevents.column_list('r', pgevents.column_names(s.relid, s.key))), s.relid::regclass,
        pgevents.match_sql(s.id, 'r', CASE WHEN s.tested IS NOT NULL THEN pgevents.column_names(s.relid, s.tested) END))
$$;

CREATE OR REPLACE FUNCTION pgevents.checksum(s pgevents.streams) RETURNS numeric LANGUAGE plpgsql AS $$
DECLARE
    total numeric;
BEGIN
    EXECUTE format('SELECT sum(hashtextextended(data, 0)) FROM (%s) r', pgevents.rows_of(s)) INTO total;
    RETURN total;
END $$;

-- Checks that the rows can be read, and locks the table ahead of the snapshot that reads them:
-- to an earlier snapshot, a table that was rewritten meanwhile would look empty.
CREATE OR REPLACE FUNCTION pgevents.lock_rows(s pgevents.streams) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF s.definition IS NULL THEN
        PERFORM pgevents.fail('22023', format('%L is a topic, which has no current rows', s.name), 'Start elsewhere.');
    ELSIF pgevents.fault(s) IS NOT NULL THEN
        PERFORM pgevents.fail('PE001', pgevents.fault(s), 'Run the struct''s TRIGGER_SQL again.');
    END IF;
    EXECUTE format('LOCK TABLE %s IN ACCESS SHARE MODE', s.relid::regclass);
END $$;

-- The rows in runs of bounded size. The first result holds none, but says where changes begin.
CREATE OR REPLACE FUNCTION pgevents.current_rows(stream integer, max_events integer, max_bytes integer)
RETURNS TABLE (epoch text, done text, at timestamptz, shape integer, n integer, data bytea)
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    s pgevents.streams := (SELECT t FROM pgevents.streams t WHERE id = stream);
    records text[] := '{}';
    bytes bigint := 0;
    record text;
BEGIN
    PERFORM pgevents.require(ARRAY[stream], 'read'), pgevents.lock_rows(s), pgevents.audit(ARRAY[stream]);
    s := (SELECT t FROM pgevents.streams t WHERE id = stream);
    epoch := pgevents.epoch();
    shape := s.shape;
    FOR record IN EXECUTE format('SELECT pgevents.current_snapshot()::text UNION ALL SELECT data FROM (%s) r', pgevents.rows_of(s)) LOOP
        IF done IS NULL THEN
            done := record;
            at := clock_timestamp();
        ELSE
            records := array_append(records, record);
            bytes := bytes + octet_length(record);
            CONTINUE WHEN cardinality(records) < max_events AND bytes < max_bytes;
        END IF;
        n := cardinality(records);
        data := pgevents.bytes(array_to_string(records, ''));
        RETURN NEXT;
        records := '{}';
        bytes := 0;
    END LOOP;
    n := cardinality(records);
    data := pgevents.bytes(array_to_string(records, ''));
    RETURN NEXT;
END $$;

-- Queues the rows of a consumer's tables, each followed by a ready event, and returns the
-- snapshot that they were read in.
CREATE OR REPLACE FUNCTION pgevents.queue_current_rows(c pgevents.consumers) RETURNS pg_snapshot
LANGUAGE plpgsql AS $f$
DECLARE
    tables pgevents.streams[] := ARRAY(SELECT s FROM pgevents.streams s WHERE id = ANY (c.streams) AND definition IS NOT NULL);
    done pg_snapshot;
BEGIN
    PERFORM pgevents.lock_rows(s) FROM unnest(coalesce(nullif(tables, '{}'),
        ARRAY(SELECT s FROM pgevents.streams s WHERE id = ANY (c.streams)))) s;
    PERFORM pgevents.audit(c.streams);
    EXECUTE format($$
        WITH queued AS (
            INSERT INTO pgevents.queue (consumer, part, seq, xid, at, stream, shape, op, data, key)
            SELECT $1, pgevents.part(key, 0, $2), nextval('pgevents.seq'), '0', now(), stream, shape, op, data, key
            FROM (%s) r)
        SELECT pgevents.current_snapshot()$$,
        (SELECT string_agg(format($$SELECT %1$s AS stream, %2$s AS shape, 'C'::"char" AS op, data, key FROM (%3$s) r
                                    UNION ALL SELECT %1$s, %2$s, 'R', '', NULL$$, s.id, s.shape, pgevents.rows_of(s)),
                           ' UNION ALL ') FROM unnest(tables) s))
    INTO done USING c.id, c.partitions;
    RETURN done;
END $f$;

