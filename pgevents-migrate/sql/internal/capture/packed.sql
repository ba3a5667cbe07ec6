-- Capture for `packed` structs: statement triggers that put up to 64 events in an entry.

-- The statement that appends the packs of an operation's events.
CREATE FUNCTION pgevents_internal.append_packs_sql(stream pgevents.streams,
    binding pgevents_internal.binding, operation text) RETURNS text
LANGUAGE plpgsql STABLE AS $body$
DECLARE
    changed_rows constant text := CASE operation WHEN 'delete' THEN 'old_rows' ELSE 'new_rows' END;
    fills jsonb := jsonb_build_object('stream', stream.id, 'shape', stream.shape, 'rows', changed_rows);
BEGIN
    fills := fills || CASE operation
        WHEN 'update' THEN jsonb_build_object(
            'events', pgevents_internal.render(pgevents_internal.packed_updates_template(), fills),
            'event_keys', 'keys',
            'pack_keys', 'ARRAY(SELECT unnest(array_agg(keys)))',
            'least_weight', $$CASE WHEN op = 'U' THEN 256 ELSE 16384 END$$)
        ELSE jsonb_build_object(
            'events', format(
                'SELECT encoded.*, %L::"char" AS op FROM %s changed, pgevents.encode_%s(changed.*) encoded',
                CASE operation WHEN 'insert' THEN 'I' ELSE 'D' END, changed_rows, stream.id),
            'event_keys', 'ARRAY[key]',
            'pack_keys', 'array_agg(key)',
            'least_weight', 256)
    END;
    -- PostgreSQL 14 prints some values of "char" as broken text, in which records cannot be told apart.
    IF EXISTS (SELECT FROM pgevents_internal.element_types(binding.relid, binding.captured)
        WHERE oid = '"char"'::regtype) THEN
        fills := fills || '{"least_weight": 16384}';
    END IF;
    RETURN pgevents_internal.render(pgevents_internal.packs_template(), fills);
END $body$;

CREATE FUNCTION pgevents_internal.packed_functions_sql(stream pgevents.streams, binding pgevents_internal.binding)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT pgevents_internal.render(pgevents_internal.packed_capture_template(), jsonb_build_object(
        'stream', stream.id,
        'table', binding.relid::regclass,
        'matches', pgevents_internal.match_sql(stream, binding, 'changed'),
        'columns', pgevents_internal.column_list('changed', binding.relid, binding.captured),
        'key', pgevents_internal.key_sql(stream.id, binding, 'changed'),
        'watched', CASE WHEN update_of = '{}' THEN 'NULL::text'
                        ELSE format('ROW(%s)::text',
                            pgevents_internal.column_list('changed', binding.relid, update_of)) END,
        'settings', (SELECT string_agg(DISTINCT 'SET ' || pin, ' ')
                     FROM pgevents_internal.printing_rules(binding.relid, binding.captured || binding.key, true)),
        'ring', pgevents_internal.ring_sql(stream.id),
        'append_inserted', pgevents_internal.append_packs_sql(stream, binding, 'insert'),
        'append_deleted', pgevents_internal.append_packs_sql(stream, binding, 'delete'),
        'append_updated', pgevents_internal.append_packs_sql(stream, binding, 'update')))
    FROM pgevents_internal.update_of(stream, binding) update_of
$$;

CREATE FUNCTION pgevents_internal.create_packed_capture(stream pgevents.streams, binding pgevents_internal.binding)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    operation text;
BEGIN
    EXECUTE pgevents_internal.packed_functions_sql(stream, binding);
    -- The WHEN clause makes DROP ... CASCADE take the trigger along with the encoder.
    FOREACH operation IN ARRAY pgevents_internal.row_operations(stream) LOOP
        EXECUTE format(
            'CREATE TRIGGER %I AFTER %s ON %s REFERENCING %s %s FOR EACH STATEMENT
             WHEN (%L::regproc IS NOT NULL) EXECUTE FUNCTION pgevents.capture_%s()',
            pgevents_internal.trigger_name(stream.id, operation), operation, binding.relid::regclass,
            CASE WHEN operation <> 'insert' THEN 'OLD TABLE old_rows' END,
            CASE WHEN operation <> 'delete' THEN 'NEW TABLE new_rows' END,
            'pgevents.encode_' || stream.id, stream.id);
    END LOOP;
END $$;
