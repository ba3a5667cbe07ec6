-- Starting, changing and stopping capture. These run with the rights of the migration, and pin the
-- search_path, so they are told the migration's own for the user's SQL.

CREATE FUNCTION pgevents_internal.is_up_to_date(stream pgevents.streams, definition jsonb) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT stream.definition = definition
       AND pgevents_internal.definition_mismatch(stream, definition) IS NULL
       AND pgevents_internal.replica_role_problem(stream) IS NULL
       AND stream.packed = (definition @> '{"packed": true}')
       AND (pgevents_internal.binding_of(stream)).key = pgevents_internal.key_columns(stream.relid, definition)
$$;

-- Stops the table's writers, and then records what happened unseen up to this moment.
CREATE FUNCTION pgevents_internal.lock_and_audit(stream_id integer, relid oid) RETURNS pgevents.streams
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', relid::regclass);
    PERFORM pgevents_internal.take_lock('audit', stream_id), pgevents_internal.audit_locked(stream_id);
    RETURN pgevents_internal.stream_by_id(stream_id);
END $$;

CREATE FUNCTION pgevents_internal.watch(new_definition jsonb, schemas text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target oid := pgevents_internal.table_of(new_definition);
    stream pgevents.streams;
    previous pgevents_internal.binding;
    gap text;
BEGIN
    PERFORM pgevents_internal.take_lock('schema');
    stream := pgevents_internal.add_stream(new_definition ->> 'stream', new_definition);
    IF pgevents_internal.is_up_to_date(stream, new_definition) THEN
        RETURN;
    END IF;
    PERFORM pgevents_internal.require_supported(target, new_definition @> '{"packed": true}');

    -- The struct may be following a rename, after which its old name is free for another table.
    UPDATE pgevents.streams
    SET definition = definition
        || jsonb_build_object('schema', new_definition -> 'schema', 'table', new_definition -> 'table')
    WHERE id = stream.id AND relid = target;
    stream := pgevents_internal.lock_and_audit(stream.id, target);

    IF stream.shape IS NOT NULL
        AND (stream.relid IS DISTINCT FROM target OR pgevents_internal.trigger_problem(stream) IS NOT NULL) THEN
        gap := 'changes were not captured for a time; the triggers are now in place again';
    ELSIF stream.definition ->> 'when' IS DISTINCT FROM new_definition ->> 'when' THEN
        gap := 'the `when` condition changed, and rows entered or left the stream with no event';
    END IF;

    previous := pgevents_internal.binding_of(stream);
    stream.relid := target;
    stream.definition := new_definition;
    stream.condition_schemas := CASE WHEN new_definition ? 'when' THEN schemas END;
    PERFORM pgevents_internal.install_triggers(stream, previous);
    IF gap IS NOT NULL THEN
        PERFORM pgevents.append_gap(stream.id, gap);
    END IF;
END $$;

CREATE FUNCTION pgevents_internal.alter_table(target regclass, action text, schemas text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    streams pgevents.streams[];
    bindings pgevents_internal.binding[];
    checksums numeric[];
    stream pgevents.streams;
BEGIN
    PERFORM pgevents_internal.take_lock('schema'), pgevents_internal.epoch();
    EXECUTE format('LOCK TABLE %s', target);
    streams := ARRAY(SELECT pgevents_internal.lock_rows(id) FROM pgevents.streams WHERE relid = target ORDER BY id);
    PERFORM pgevents_internal.lock_and_audit(id, target) FROM unnest(streams);
    bindings := ARRAY(SELECT pgevents_internal.binding_of(watched) FROM unnest(streams) watched);
    checksums := ARRAY(SELECT pgevents_internal.checksum(watched) FROM unnest(streams) watched);
    PERFORM pgevents_internal.drop_triggers(id) FROM unnest(streams);

    PERFORM pgevents_internal.execute_in(schemas, format('ALTER TABLE %s %s', target, action));

    FOR place IN 1..cardinality(streams) LOOP
        stream := streams[place];
        stream.definition := pgevents_internal.present_definition(stream, bindings[place]);
        stream := pgevents_internal.install_triggers(stream, bindings[place]);
        -- Row security may hide the rows that changed from the checksum.
        IF pgevents_internal.checksum(stream) IS DISTINCT FROM checksums[place] OR row_security_active(target) THEN
            PERFORM pgevents.append_gap(stream.id, 'ALTER TABLE changed the captured values of existing rows');
        END IF;
    END LOOP;
END $$;
