-- Making and dropping a stream's triggers. Their tables' locks keep writers out until the commit.

-- On whichever tables have them. A condition that is kept need not be compiled again.
CREATE FUNCTION pgevents_internal.drop_triggers(stream_id integer, keep_condition boolean DEFAULT false) RETURNS void
LANGUAGE sql AS $$
    SELECT pgevents_internal.take_lock('audit', stream_id);
    SELECT pgevents_internal.execute_all(ARRAY(
        SELECT format('DROP TRIGGER %I ON %s', name, relid::regclass)
        FROM pgevents_internal.all_triggers() WHERE stream = stream_id
        UNION ALL
        SELECT format('DROP FUNCTION IF EXISTS %s CASCADE', oid::regprocedure)
        FROM pgevents_internal.functions_of(stream_id)
        WHERE NOT (keep_condition AND starts_with(proname, 'when_'))));
$$;

-- Each column that the triggers read, once, with the captured ones first.
CREATE FUNCTION pgevents_internal.listed_columns(binding pgevents_internal.binding) RETURNS smallint[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT array_agg(attnum ORDER BY place)
    FROM (SELECT attnum, min(place) AS place
          FROM unnest(binding.captured || binding.key || binding.condition) WITH ORDINALITY used (attnum, place)
          GROUP BY attnum) once
$$;

CREATE FUNCTION pgevents_internal.places_in(listed smallint[], attnums smallint[]) RETURNS integer[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT array_position(listed, attnum) FROM unnest(attnums) attnum)
$$;

-- The triggers that both kinds of capture have.
CREATE FUNCTION pgevents_internal.common_triggers_sql(stream pgevents.streams, binding pgevents_internal.binding)
RETURNS SETOF text LANGUAGE plpgsql STABLE AS $$
DECLARE
    create_trigger constant text := 'CREATE TRIGGER %I AFTER %s ON %s %s EXECUTE FUNCTION pgevents.%s';
    target constant regclass := binding.relid;
    counter constant text := 'FOR EACH ROW WHEN (pgevents.count_row(%s, %s, %s.tableoid))';
BEGIN
    -- It is never enabled. PostgreSQL keeps its list right through renames and dumps, and refuses
    -- to drop or retype a column in it.
    RETURN NEXT format(create_trigger, pgevents_internal.trigger_name(stream.id, 'columns'),
        'UPDATE OF ' || pgevents_internal.column_list(NULL, binding.relid, pgevents_internal.listed_columns(binding)),
            target, '', 'never_called()');

    IF stream.definition -> 'on' ? 'truncate' THEN
        RETURN NEXT format(create_trigger, pgevents_internal.trigger_name(stream.id, 'truncate'), 'TRUNCATE', target,
            format('WHEN (pgevents.capture_truncate(%s, %s, %s))', pgevents_internal.seal_sql('T'),
                stream.id, stream.shape),
            'never_called()');
    END IF;

    IF pgevents_internal.is_partitioned(binding.relid) THEN
        RETURN NEXT format(create_trigger, pgevents_internal.trigger_name(stream.id, 'count_insert'), 'INSERT', target,
            format(counter, pgevents_internal.seal_sql('I'), stream.id, 'new'), 'never_called()');
        RETURN NEXT format(create_trigger, pgevents_internal.trigger_name(stream.id, 'count_delete'), 'DELETE', target,
            format(counter, pgevents_internal.seal_sql('D'), stream.id, 'old'), 'never_called()');
        RETURN NEXT format(create_trigger, pgevents_internal.trigger_name(stream.id, 'partitions'), 'TRUNCATE', target,
            '', format('parent_truncated(%s)', stream.id));
    END IF;
END $$;

-- ALWAYS: also under session_replication_role = replica, as in logical replication.
CREATE FUNCTION pgevents_internal.enable_triggers(stream pgevents.streams) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgevents_internal.execute_all(ARRAY(
        SELECT format('ALTER TABLE %s %s TRIGGER %I', stream.relid::regclass,
                      CASE job WHEN 'columns' THEN 'DISABLE' ELSE 'ENABLE ALWAYS' END, name)
        FROM pgevents_internal.triggers_of(stream.id, stream.relid)));
    PERFORM pgevents_internal.execute_all(ARRAY(
        SELECT pgevents_internal.guard_sql(stream.id, leaf.relid)
        FROM pgevents_internal.leaves(stream) leaf JOIN pg_class class ON class.oid = leaf.relid
        WHERE class.relkind = 'r' AND pg_has_role(class.relowner, 'USAGE')));
END $$;

-- Puts the stream's rows in a function, which a dump of the schema alone keeps: see `recover_streams`.
CREATE FUNCTION pgevents_internal.create_description(stream pgevents.streams) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    shape_id constant integer := stream.shape;
BEGIN
    EXECUTE format('CREATE FUNCTION pgevents.describe_%s() RETURNS jsonb LANGUAGE sql IMMUTABLE RETURN %L::jsonb',
        stream.id,
        jsonb_build_object(
            'stream', to_jsonb(stream) - '{relid,clause_digest,fingerprint}'::text[],
            'shape', (SELECT to_jsonb(shape.*) FROM pgevents.shapes shape WHERE id = shape_id)));
END $$;

-- Makes the triggers of a stream that has none, given its shape and its condition, and saves it.
CREATE FUNCTION pgevents_internal.create_triggers(stream pgevents.streams, binding pgevents_internal.binding)
RETURNS pgevents.streams LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    listed constant smallint[] := pgevents_internal.listed_columns(binding);
BEGIN
    -- A table that has become unfit for `packed` is still captured, row by row.
    stream.packed := stream.definition @> '{"packed": true}'
        AND pgevents_internal.unsupported_table_reason(binding.relid, true) IS NULL;
    stream.key_places := pgevents_internal.places_in(listed, binding.key);
    stream.condition_places := pgevents_internal.places_in(listed, binding.condition);
    stream.trigger_version := pgevents.version();

    IF stream.definition ? 'when' THEN
        PERFORM pgevents_internal.create_match(stream, binding);
    END IF;
    IF stream.packed THEN
        PERFORM pgevents_internal.create_packed_capture(stream, binding);
    ELSE
        PERFORM pgevents_internal.create_row_capture(stream, binding);
    END IF;
    PERFORM pgevents_internal.execute_all(ARRAY(SELECT pgevents_internal.common_triggers_sql(stream, binding)));
    PERFORM pgevents_internal.enable_triggers(stream);

    stream.code_digest := pgevents_internal.code_digest(stream.id);
    PERFORM pgevents_internal.create_description(stream), pgevents_internal.set_stream_privileges(stream.id);
    UPDATE pgevents.streams saved
    SET definition = stream.definition, relid = stream.relid, shape = stream.shape, packed = stream.packed,
        key_places = stream.key_places, condition_places = stream.condition_places,
        condition_schemas = stream.condition_schemas, trigger_version = stream.trigger_version,
        code_digest = stream.code_digest
    WHERE saved.id = stream.id;
    PERFORM pgevents_internal.trust_catalog(stream.id), pgevents_internal.trust_partitions(stream);
    RETURN pgevents_internal.stream_by_id(stream.id);
END $$;

CREATE FUNCTION pgevents_internal.require_supported(relid oid, packed boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    reason text := pgevents_internal.unsupported_table_reason(relid, packed);
BEGIN
    IF reason IS NOT NULL THEN
        PERFORM pgevents_internal.fail('not_set_up', format('cannot watch %s: %s', relid::regclass, reason),
            CASE WHEN pgevents_internal.unsupported_table_reason(relid, false) IS NULL
                THEN 'Remove `packed` from #[pg_event].'
                 ELSE 'Watch an ordinary or partitioned table.' END);
    END IF;
END $$;

-- Replaces a stream's triggers with those that its definition asks for on its table. `previous` is
-- what they were bound to.
CREATE FUNCTION pgevents_internal.install_triggers(stream pgevents.streams, previous pgevents_internal.binding)
RETURNS pgevents.streams LANGUAGE plpgsql AS $$
DECLARE
    binding pgevents_internal.binding := ROW(stream.relid,
        pgevents_internal.column_numbers(stream.relid,
            pgevents_internal.captured_columns(stream.relid, stream.definition)),
        pgevents_internal.key_columns(stream.relid, stream.definition), '{}');
BEGIN
    PERFORM pgevents_internal.require_supported(stream.relid, false);
    IF binding.captured = '{}' THEN
        PERFORM pgevents_internal.fail('not_set_up',
            format('table %s has none of the struct''s columns', stream.relid::regclass),
            'Check the table''s name and the fields'' names.');
    END IF;

    PERFORM pgevents_internal.drop_triggers(stream.id);
    stream.shape := pgevents_internal.shape_for(stream, previous, binding);
    IF stream.definition ? 'when' THEN
        binding.condition := pgevents_internal.condition_columns(stream);
        PERFORM pgevents_internal.create_condition(stream, binding);
    END IF;
    RETURN pgevents_internal.create_triggers(stream, binding);
END $$;

-- Makes the triggers of older releases anew, on the same columns whatever their names are now.
CREATE FUNCTION pgevents_internal.renew_triggers() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    stream pgevents.streams;
    binding pgevents_internal.binding;
BEGIN
    FOR stream IN
        SELECT * FROM pgevents.streams WHERE relid IS NOT NULL AND trigger_version < pgevents.version() ORDER BY id
    LOOP
        binding := pgevents_internal.binding_of(stream);
        CONTINUE WHEN binding.captured IS NULL;
        PERFORM pgevents_internal.drop_triggers(stream.id, keep_condition => true);
        PERFORM pgevents_internal.create_triggers(stream, binding);
    END LOOP;
END $$;

-- The stream's definition with the names that its columns have now. One that was dropped leaves
-- the capture as an optional one would.
CREATE FUNCTION pgevents_internal.present_definition(stream pgevents.streams, binding pgevents_internal.binding)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    WITH renamed (name, present_name) AS (
        SELECT names.* FROM pgevents.shapes shape,
            unnest(shape.columns, pgevents_internal.column_names(binding.relid, binding.captured)) names
        WHERE shape.id = stream.shape
        UNION
        SELECT * FROM unnest(pgevents_internal.strings(stream.definition -> 'key'),
            pgevents_internal.column_names(binding.relid, binding.key))
        WHERE stream.definition ? 'key'
    ), listed AS (
        SELECT list, coalesce(present_name, name) AS name, min(place) AS place
        FROM unnest('{columns,optional,key,update_of}'::text[]) list,
            unnest(pgevents_internal.strings(stream.definition -> list)
                   || ARRAY(SELECT name FROM renamed WHERE list = 'optional' AND present_name IS NULL))
                WITH ORDINALITY names (name, place) LEFT JOIN renamed USING (name)
        GROUP BY 1, 2
    )
    SELECT stream.definition || jsonb_object_agg(list, names)
    FROM (SELECT list, jsonb_agg(name ORDER BY place) AS names FROM listed GROUP BY list) lists
$$;
