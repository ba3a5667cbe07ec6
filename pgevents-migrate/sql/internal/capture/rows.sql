-- Row capture, the default.
--
-- A row is captured in an AFTER trigger's WHEN clause, which PostgreSQL evaluates the moment that the
-- row changes. The trigger's own function would run at the end of the statement, after other
-- triggers may have changed the same row again.
--
-- The capture functions run as the schema's owner under the writer's search_path, since pinning it
-- would slow every write. So they qualify each name, use no operator, and never cast an argument.

-- PostgreSQL parses a WHEN clause anew for each statement, so a key among the captured columns is
-- not passed a second time.
CREATE FUNCTION pgevents_internal.passes_key_apart(binding pgevents_internal.binding) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN NOT binding.key <@ binding.captured;

-- The function's parameters for one version of the row, such as: old record, old_key record
CREATE FUNCTION pgevents_internal.row_parameters_sql(binding pgevents_internal.binding, name text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT concat_ws(', ', name || ' record',
        CASE WHEN pgevents_internal.passes_key_apart(binding) THEN name || '_key record' END)
$$;

-- The matching arguments, such as: ROW(old.id, old.total), ROW(old.tenant)
CREATE FUNCTION pgevents_internal.row_arguments_sql(binding pgevents_internal.binding, alias text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT concat_ws(', ',
        format('ROW(%s)', pgevents_internal.column_list(alias, binding.relid, binding.captured)),
        CASE WHEN pgevents_internal.passes_key_apart(binding)
            THEN format('ROW(%s)', pgevents_internal.column_list(alias, binding.relid, binding.key)) END)
$$;

-- The text of a record of these columns, under the writer's settings if they will do.
CREATE FUNCTION pgevents_internal.record_text_sql(value text, relid oid, attnums smallint[], is_key boolean)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN count(*) = 0 THEN format('pg_catalog.concat(%s)', value)
        WHEN bool_or(test = 'false') THEN format('pgevents.record_text(%s)', value)
        ELSE format('CASE WHEN %s THEN pg_catalog.concat(%2$s) ELSE pgevents.record_text(%2$s) END',
                    string_agg(test, ' AND ' ORDER BY test), value)
    END
    FROM pgevents_internal.printing_rules(relid, attnums, is_key) WHERE test <> 'true'
$$;

-- The hash of the key in the parameter `name`. It equals that of `key_sql`.
CREATE FUNCTION pgevents_internal.parameter_key_sql(stream integer, binding pgevents_internal.binding, name text)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    fields text := array_to_string(ARRAY(
        SELECT CASE WHEN pgevents_internal.passes_key_apart(binding)
                    THEN format('%s_key.f%s', name, array_position(binding.key, attnum))
                    ELSE format('%s.f%s', name, array_position(binding.captured, attnum)) END
        FROM unnest(binding.key) attnum), ', ');
BEGIN
    IF pgevents_internal.has_integer_key(binding) THEN
        RETURN format('pgevents.integer_key(pg_catalog.concat(%s), %s)', fields, stream);
    END IF;
    RETURN format('pg_catalog.hashtextextended(%s, %s::pg_catalog.int4)',
        pgevents_internal.record_text_sql(format('ROW(%s)', fields), binding.relid, binding.key, true), stream);
END $$;

-- An entry's `keys`. The usual key, an integer that comes first, is read from the record if it is
-- ever needed: see `entry_keys`.
CREATE FUNCTION pgevents_internal.entry_keys_sql(stream integer, binding pgevents_internal.binding, names text[])
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN pgevents_internal.has_integer_key(binding) AND binding.key[1] = binding.captured[1] THEN 'NULL'
                ELSE format('ARRAY[%s]',
                    string_agg(pgevents_internal.parameter_key_sql(stream, binding, name), ', ')) END
    FROM unnest(names) name
$$;

CREATE FUNCTION pgevents_internal.row_functions_sql(stream pgevents.streams, binding pgevents_internal.binding)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT pgevents_internal.render(pgevents_internal.row_capture_template(), jsonb_build_object(
        'stream', stream.id,
        'shape', stream.shape,
        'changed_parameters', pgevents_internal.row_parameters_sql(binding, 'changed'),
        'old_parameters', pgevents_internal.row_parameters_sql(binding, 'old'),
        'new_parameters', pgevents_internal.row_parameters_sql(binding, 'new'),
        'old_text', pgevents_internal.record_text_sql('old', binding.relid, binding.captured, false),
        'new_text', pgevents_internal.record_text_sql('new', binding.relid, binding.captured, false),
        'changed_text', pgevents_internal.record_text_sql('changed', binding.relid, binding.captured, false),
        'changed_keys', pgevents_internal.entry_keys_sql(stream.id, binding, '{changed}'),
        'updated_keys', pgevents_internal.entry_keys_sql(stream.id, binding, '{old,new}'),
        'is_usual', pgevents_internal.usual_write_sql(binding.relid, binding.captured, false),
        'ring', pgevents_internal.ring_sql(stream.id)))
$$;

-- The WHEN clause that captures an operation. With `when`, an update that makes a row match is an
-- insert, and one that makes it cease to is a delete.
CREATE FUNCTION pgevents_internal.row_clause_sql(stream pgevents.streams,
    binding pgevents_internal.binding, operation text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    call constant text := 'pgevents.capture_' || stream.id || '(%s, %s)';
    old_row constant text := pgevents_internal.row_arguments_sql(binding, 'old');
    new_row constant text := pgevents_internal.row_arguments_sql(binding, 'new');
    update_of constant smallint[] := pgevents_internal.update_of(stream, binding);
    inserted text := format(call, pgevents_internal.seal_sql('I'), new_row);
    deleted text := format(call, pgevents_internal.seal_sql('D'), old_row);
    updated text := format(call, pgevents_internal.seal_sql('U'), old_row || ', ' || new_row);
    old_matches constant text := pgevents_internal.match_sql(stream, binding, 'old');
    new_matches constant text := pgevents_internal.match_sql(stream, binding, 'new');
BEGIN
    IF update_of <> '{}' THEN
        updated := format('CASE WHEN record_image_ne(ROW(%s), ROW(%s)) THEN %s END',
            pgevents_internal.column_list('old', binding.relid, update_of),
            pgevents_internal.column_list('new', binding.relid, update_of), updated);
    END IF;
    IF stream.definition ? 'when' THEN
        inserted := format('CASE WHEN %s THEN %s END', new_matches, inserted);
        updated := format('CASE WHEN %s THEN CASE WHEN %s THEN %s ELSE %s END ELSE %s END',
                          old_matches, new_matches, updated, deleted, inserted);
        deleted := format('CASE WHEN %s THEN %s END', old_matches, deleted);
    END IF;
    -- A row that moves between partitions is a delete and an insert. For the sake of foreign keys
    -- PostgreSQL also offers it as an update of the parent, whose rows have no table.
    IF pgevents_internal.is_partitioned(binding.relid) THEN
        updated := format('CASE WHEN new.tableoid <> 0 THEN %s END', updated);
    END IF;
    RETURN CASE operation WHEN 'insert' THEN inserted WHEN 'update' THEN updated ELSE deleted END;
END $$;

CREATE FUNCTION pgevents_internal.create_row_capture(stream pgevents.streams, binding pgevents_internal.binding)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    operation text;
BEGIN
    EXECUTE pgevents_internal.row_functions_sql(stream, binding);
    FOREACH operation IN ARRAY pgevents_internal.row_operations(stream) LOOP
        EXECUTE format(
            'CREATE TRIGGER %I AFTER %s ON %s FOR EACH ROW WHEN (%s) EXECUTE FUNCTION pgevents.never_called()',
            pgevents_internal.trigger_name(stream.id, operation), operation, binding.relid::regclass,
            pgevents_internal.row_clause_sql(stream, binding, operation));
    END LOOP;
END $$;
