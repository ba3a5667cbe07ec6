-- Starting, changing and stopping capture. These run with the rights of the migration.

CREATE OR REPLACE FUNCTION pgevents.drop_triggers(s pgevents.streams) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) FROM pgevents.triggers_of(s.id, s.relid)
        UNION ALL
        SELECT format('DROP FUNCTION IF EXISTS %s CASCADE', oid::regprocedure) FROM pgevents.functions_of(s.id)
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

-- Finds or adds the shape that `definition` has on `relid`; `s` is the stream as it was.
CREATE OR REPLACE FUNCTION pgevents.shape_for(s pgevents.streams, relid oid, definition jsonb, columns text[])
RETURNS integer LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    previous pgevents.shapes := (SELECT h FROM pgevents.shapes h WHERE h.id = s.shape);
    unused integer := (SELECT coalesce(max(i), 0) FROM pgevents.shapes h, unnest(h.column_ids) i WHERE h.stream = s.id);
    ids integer[];
    types text[];
    shape integer;
BEGIN
    SELECT array_agg(previous.column_ids[CASE WHEN relid = s.relid THEN array_position(s.attnums, attnum) END] ORDER BY i),
           array_agg(pgevents.column_type(relid, attnum) ORDER BY i)
    INTO ids, types
    FROM unnest(columns) WITH ORDINALITY u (name, i), pgevents.column_number(relid, name) attnum;
    -- A column that was dropped and added again, or left the struct for a while, is known by name.
    FOR i IN 1..cardinality(columns) LOOP
        ids[i] := coalesce(ids[i], (
            SELECT known.id FROM pgevents.shapes h, unnest(h.columns, h.column_ids) known (name, id)
            WHERE h.stream = s.id AND known.name = columns[i] AND array_position(ids, known.id) IS NULL
            ORDER BY h.id DESC LIMIT 1), unused + i);
    END LOOP;

    IF (previous.definition, previous.columns, previous.column_ids, previous.types) = (definition, columns, ids, types) THEN
        RETURN previous.id;
    END IF;
    INSERT INTO pgevents.shapes (stream, definition, columns, column_ids, types)
    VALUES (s.id, definition, columns, ids, types) RETURNING id INTO shape;
    -- With this type, SQL can take a record apart.
    IF to_regtype('pgevents.fields_' || cardinality(columns)) IS NULL THEN
        EXECUTE format('CREATE TYPE pgevents.fields_%s AS (%s)', cardinality(columns),
            (SELECT string_agg(format('f%s text', i), ', ') FROM generate_subscripts(columns, 1) i));
    END IF;
    RETURN shape;
END $$;

-- Replaces a stream's triggers. The table's lock keeps writers out until the commit.
CREATE OR REPLACE FUNCTION pgevents.install_triggers(s pgevents.streams, relid oid, definition jsonb)
RETURNS pgevents.streams LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    packed boolean := definition @> '{"packed": true}';
    columns text[] := pgevents.captured_columns(relid, definition);
    key text[] := pgevents.key_columns(relid, definition);
    settings text := pgevents.pinned_settings(relid, columns, key);
    tested text[];
    statement text;
BEGIN
    IF pgevents.unfit(relid, packed) IS NOT NULL THEN
        PERFORM pgevents.fail('PE002', format('cannot watch %s: %s', relid::regclass, pgevents.unfit(relid, packed)),
            CASE WHEN packed THEN 'Remove `packed` from #[pg_event].' ELSE 'Watch an ordinary or partitioned table.' END);
    ELSIF columns = '{}' THEN
        PERFORM pgevents.fail('PE002', format('table %s has none of the struct''s columns', relid::regclass),
            'Check the table''s name and the fields'' names.');
    END IF;
    PERFORM pgevents.drop_triggers(s);

    s.shape := pgevents.shape_for(s, relid, definition, columns);
    s.relid := relid;
    s.definition := definition;
    IF definition ? 'when' THEN
        tested := pgevents.create_match(s);
    END IF;
    s.attnums := pgevents.column_numbers(relid, columns);
    s.key := pgevents.column_numbers(relid, key);
    s.tested := pgevents.column_numbers(relid, tested);
    IF packed THEN
        PERFORM pgevents.create_packed_triggers(s, columns, key, tested, settings);
    ELSE
        PERFORM pgevents.create_row_triggers(s, columns, key, tested, settings);
    END IF;
    EXECUTE format('CREATE TRIGGER pgevents_%1$s_truncate AFTER TRUNCATE ON %2$s EXECUTE FUNCTION pgevents.truncated(%1$s)',
                   s.id, relid::regclass);

    FOR statement IN
        -- ALWAYS: also under session_replication_role = replica, as in logical replication.
        SELECT format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', relid::regclass, tgname) FROM pgevents.triggers_of(s.id, relid)
        UNION ALL
        SELECT format('ALTER FUNCTION %s OWNER TO %s', oid::regprocedure,
                      (SELECT relowner::regrole FROM pg_class WHERE oid = 'pgevents.outbox'::regclass))
        FROM pgevents.functions_of(s.id)
    LOOP
        EXECUTE statement;
    END LOOP;
    PERFORM pgevents.set_public(oid, proargtypes[0] = 'pgevents.seal[]'::regtype) FROM pgevents.functions_of(s.id);

    UPDATE pgevents.streams t
    SET (definition, relid, attnums, key, tested, shape) = (s.definition, s.relid, s.attnums, s.key, s.tested, s.shape),
        digest = pgevents.digest(s.id, s.relid), marks = ARRAY(SELECT mark FROM pgevents.marks(s.id, s.relid))
    WHERE t.id = s.id;
    RETURN s;
END $$;

CREATE OR REPLACE FUNCTION pgevents.add_stream(name text, definition jsonb) RETURNS pgevents.streams
LANGUAGE plpgsql AS $$
DECLARE
    s pgevents.streams;
BEGIN
    PERFORM pgevents.check_name('stream name', name);
    IF NOT EXISTS (SELECT FROM pgevents.streams t WHERE t.name = add_stream.name) THEN
        WITH added AS (
            INSERT INTO pgevents.streams (name, definition) VALUES (add_stream.name, add_stream.definition)
            ON CONFLICT DO NOTHING RETURNING id)
        INSERT INTO pgevents.sweeps (stream) SELECT id FROM added;
    END IF;
    s := pgevents.stream_named(name);
    IF (s.definition IS NULL) <> (definition IS NULL) THEN
        PERFORM pgevents.fail('22023', format('%L is already the name of %s', name,
            CASE WHEN definition IS NULL THEN 'a table''s stream' ELSE 'a topic' END), 'Choose another name.');
    END IF;
    RETURN s;
END $$;

-- What a struct's TRIGGER_SQL calls. It runs no DDL when the triggers are as they should be.
CREATE OR REPLACE FUNCTION pgevents.watch(definition jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    relid oid := pgevents.table_of(definition);
    s pgevents.streams;
    was pgevents.streams;
BEGIN
    PERFORM pg_advisory_xact_lock(x'70670100'::int, 0), pgevents.epoch();
    s := pgevents.add_stream(definition ->> 'stream', definition);
    IF s.definition = definition AND pgevents.misfit(s, definition) IS NULL
       AND s.key = pgevents.column_numbers(relid, pgevents.key_columns(relid, definition))
       AND NOT EXISTS (SELECT FROM pgevents.triggers_of(s.id, relid) WHERE tgenabled <> 'A') THEN
        RETURN;
    END IF;

    IF pgevents.unfit(relid, false) IS NULL THEN
        EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', relid::regclass);
    END IF;
    PERFORM pgevents.audit(ARRAY[s.id]);
    was := s;
    IF was.shape IS NOT NULL AND (was.relid IS DISTINCT FROM relid OR pgevents.fault(was) IS NOT NULL) THEN
        PERFORM pgevents.record_gap(pgevents.install_triggers(s, relid, definition),
            'changes were not captured for a time; the triggers are now in place again');
    ELSIF was.definition ->> 'when' IS DISTINCT FROM definition ->> 'when' THEN
        PERFORM pgevents.record_gap(pgevents.install_triggers(s, relid, definition),
            'the `when` condition changed, and rows entered or left the stream with no event');
    ELSE
        PERFORM pgevents.install_triggers(s, relid, definition);
    END IF;
END $$;

-- Stops capture. The stream's events, consumers and dead letters stay.
CREATE OR REPLACE FUNCTION pgevents.unwatch(stream text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    s pgevents.streams := (SELECT t FROM pgevents.streams t WHERE name = stream AND relid IS NOT NULL);
BEGIN
    IF s.id IS NOT NULL THEN
        PERFORM pgevents.drop_triggers(s), pgevents.record_gap(s, 'the table is no longer watched');
        UPDATE pgevents.streams SET relid = NULL, marks = NULL WHERE id = s.id;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgevents.set_unlogged(unlogged boolean) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    PERFORM pgevents.epoch();
    EXECUTE 'ALTER TABLE pgevents.outbox SET ' || CASE WHEN unlogged THEN 'UNLOGGED' ELSE 'LOGGED' END;
END $$;

