-- Starting, changing and stopping capture. These run with the rights of the migration.

CREATE OR REPLACE FUNCTION pgevents.strings(list jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT jsonb_array_elements_text(list))
$$;

CREATE OR REPLACE FUNCTION pgevents.column_names(relid oid, attnums smallint[]) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT a.attname::text FROM unnest(attnums) WITH ORDINALITY u (attnum, i)
                 LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (relid, u.attnum) AND NOT a.attisdropped ORDER BY i)
$$;

CREATE OR REPLACE FUNCTION pgevents.column_number(relid oid, name text) RETURNS smallint LANGUAGE sql STABLE AS $$
    SELECT attnum FROM pg_attribute WHERE attrelid = relid AND attname = column_number.name AND attnum > 0
$$;

CREATE OR REPLACE FUNCTION pgevents.column_numbers(relid oid, names text[]) RETURNS smallint[]
LANGUAGE sql STABLE STRICT AS $$
    SELECT ARRAY(SELECT pgevents.column_number(relid, name) FROM unnest(names) name)
$$;

-- The type that a column's text is cast to: the base of a domain, as a query would return it,
-- and without a length, which would cut a value that was captured after the column grew.
CREATE OR REPLACE FUNCTION pgevents.column_type(relid oid, attnum smallint) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE chain AS (
        SELECT t.oid, t.typbasetype FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        WHERE (a.attrelid, a.attnum) = (relid, column_type.attnum)
        UNION ALL
        SELECT t.oid, t.typbasetype FROM chain JOIN pg_type t ON t.oid = chain.typbasetype
    )
    SELECT format_type(oid, -1) FROM chain WHERE typbasetype = 0
$$;

CREATE OR REPLACE FUNCTION pgevents.table_of(definition jsonb) RETURNS oid LANGUAGE plpgsql STABLE AS $$
DECLARE
    relid oid := (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                  WHERE (n.nspname, c.relname) = (definition ->> 'schema', definition ->> 'table'));
BEGIN
    IF relid IS NULL THEN
        PERFORM pgevents.fail('PE002', format('table %I.%I does not exist', definition ->> 'schema', definition ->> 'table'),
            'Create it in an earlier migration, or name the right one in #[pg_event(schema = "...", table = "...")].');
    END IF;
    RETURN relid;
END $$;

-- The struct's columns that the table has; it may lack only the optional ones.
CREATE OR REPLACE FUNCTION pgevents.captured_columns(relid oid, definition jsonb) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    columns text[] := pgevents.strings(definition -> 'columns');
    name text;
BEGIN
    FOREACH name IN ARRAY columns || pgevents.strings(definition -> 'key') LOOP
        CONTINUE WHEN pgevents.column_number(relid, name) IS NOT NULL;
        IF (definition -> 'optional' ? name) IS NOT TRUE OR definition -> 'key' ? name OR definition -> 'update_of' ? name THEN
            PERFORM pgevents.fail('PE002', format('table %s has no column %I', relid::regclass, name),
                'Add the column in an earlier migration, or give the field #[sqlx(rename = "...")] or #[sqlx(skip)].');
        END IF;
        columns := array_remove(columns, name);
    END LOOP;
    RETURN columns;
END $$;

CREATE OR REPLACE FUNCTION pgevents.key_columns(relid oid, definition jsonb) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN definition ? 'key' THEN pgevents.strings(definition -> 'key') ELSE pgevents.column_names(relid,
        (SELECT conkey FROM pg_constraint WHERE conrelid = relid AND contype = 'p')) END
$$;

-- Why triggers on this table would miss or misorder changes, if they would.
CREATE OR REPLACE FUNCTION pgevents.unfit(relid oid, packed boolean) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN relkind NOT IN ('r', 'p') OR relpersistence = 't' THEN 'it is not a permanent table'
        WHEN relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = relid)
            THEN 'other tables inherit from it, and their rows do not fire its triggers'
        WHEN packed IS NOT TRUE THEN NULL
        WHEN relkind = 'p' OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = relid)
            THEN '`packed` misses rows that are written through a parent or to a partition'
        WHEN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = relid AND NOT tgisinternal AND tgname !~ '^pgevents_\d+_')
            THEN '`packed` cannot order the changes that the table''s other triggers may make'
        WHEN EXISTS (SELECT FROM pg_constraint WHERE conrelid = relid AND confrelid = relid)
            THEN '`packed` cannot order the changes that its foreign key to itself may make'
        WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = relid AND attgenerated = 'v')
            THEN '`packed` cannot see its virtual generated columns'
        WHEN EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = relid)
            THEN '`packed` misses rows that arrive by logical replication'
        END
    FROM pg_class WHERE oid = relid
$$;

CREATE OR REPLACE FUNCTION pgevents.functions_of(stream integer) RETURNS SETOF pg_proc LANGUAGE sql STABLE AS $$
    SELECT p.* FROM pg_proc p
    WHERE p.pronamespace = 'pgevents'::regnamespace AND p.proname = ANY (ARRAY[
        'capture_' || stream, 'encode_' || stream, 'match_' || stream, 'when_' || stream]::name[])
$$;

CREATE OR REPLACE FUNCTION pgevents.triggers_of(stream integer, relid oid) RETURNS SETOF pg_trigger
LANGUAGE sql STABLE AS $$
    SELECT t.* FROM pg_trigger t WHERE t.tgrelid = relid AND starts_with(t.tgname, 'pgevents_' || stream || '_')
$$;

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

-- A stream's definition with the names that its columns have now. One that was dropped leaves
-- the capture as an optional one would.
CREATE OR REPLACE FUNCTION pgevents.present_definition(s pgevents.streams) RETURNS jsonb LANGUAGE sql STABLE AS $$
    WITH known AS (
        SELECT u.* FROM pgevents.shapes h, unnest(h.columns, pgevents.column_names(s.relid, s.attnums)) u (name, now)
        WHERE h.id = s.shape
        UNION
        SELECT * FROM unnest(pgevents.strings(s.definition -> 'key'), pgevents.column_names(s.relid, s.key))
        WHERE s.definition ? 'key'
    ), listed AS (
        SELECT list, coalesce(now, name) AS name, min(i) AS i
        FROM unnest('{columns,optional,key,update_of}'::text[]) list,
            unnest(pgevents.strings(s.definition -> list) || ARRAY(SELECT name FROM known WHERE list = 'optional' AND now IS NULL))
                WITH ORDINALITY u (name, i) LEFT JOIN known USING (name)
        GROUP BY 1, 2)
    SELECT s.definition || jsonb_object_agg(list, names)
    FROM (SELECT list, jsonb_agg(name ORDER BY i) AS names FROM listed GROUP BY list) lists
$$;

-- Runs ALTER TABLE with the triggers out of its way, for changes that they make PostgreSQL
-- refuse. Readers get a gap only if a captured value changed.
CREATE OR REPLACE FUNCTION pgevents.alter_table(target regclass, action text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    streams pgevents.streams[];
    checksums numeric[];
    s pgevents.streams;
BEGIN
    EXECUTE format('LOCK TABLE %s', target);
    PERFORM pgevents.lock_rows(t), pgevents.audit(ARRAY[t.id]) FROM pgevents.streams t WHERE relid = target;
    SELECT coalesce(array_agg(t), '{}'), array_agg(pgevents.checksum(t)) INTO streams, checksums
    FROM pgevents.streams t WHERE relid = target;
    PERFORM pgevents.drop_triggers(t) FROM unnest(streams) t;

    EXECUTE format('ALTER TABLE %s %s', target, action);

    FOR i IN 1..cardinality(streams) LOOP
        s := streams[i];
        s := pgevents.install_triggers(s, target, pgevents.present_definition(s));
        -- Row security may hide the rows that changed from the checksum.
        IF pgevents.checksum(s) IS DISTINCT FROM checksums[i] OR row_security_active(target) THEN
            PERFORM pgevents.record_gap(s, 'ALTER TABLE changed the captured values of existing rows');
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION pgevents.set_unlogged(unlogged boolean) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    PERFORM pgevents.epoch();
    EXECUTE 'ALTER TABLE pgevents.outbox SET ' || CASE WHEN unlogged THEN 'UNLOGGED' ELSE 'LOGGED' END;
END $$;

