-- Streams and their shapes. Ids come from no sequence, which would change a sender's lastval() and
-- would be left behind by logical replication.

CREATE FUNCTION pgevents_internal.add_shape(stream integer, definition jsonb,
    columns text[], column_ids integer[], types text[])
RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    new_id integer;
BEGIN
    PERFORM pgevents_internal.take_lock('new_stream');
    new_id := (SELECT coalesce(max(id), 0) + 1 FROM pgevents.shapes);
    INSERT INTO pgevents.shapes (id, stream, definition, columns, column_ids, types)
    VALUES (new_id, stream, definition, columns, column_ids, types);
    RETURN new_id;
END $$;

-- The stream of that name, which is added if it is new. A topic has no definition.
CREATE FUNCTION pgevents_internal.add_stream(stream_name text, new_definition jsonb) RETURNS pgevents.streams
LANGUAGE plpgsql AS $$
DECLARE
    stream pgevents.streams;
BEGIN
    PERFORM pgevents_internal.check_name('stream name', stream_name), pgevents_internal.epoch();
    IF NOT EXISTS (SELECT FROM pgevents.streams WHERE name = stream_name) THEN
        PERFORM pgevents_internal.take_lock('new_stream');
        -- Entries can outlive their stream's row, and must not be taken for the new stream's.
        INSERT INTO pgevents.streams (id, name, definition)
        SELECT greatest(max(id), (SELECT max(entry.stream) FROM pgevents.outbox entry), 0) + 1,
            stream_name, new_definition
        FROM pgevents.streams
        ON CONFLICT (name) DO NOTHING RETURNING * INTO stream;
        IF FOUND AND new_definition IS NULL THEN
            UPDATE pgevents.streams
            SET shape = pgevents_internal.add_shape(id, NULL, '{key,payload}', '{1,2}', '{text,text}')
            WHERE id = stream.id;
        END IF;
    END IF;

    stream := pgevents_internal.stream_named(stream_name);
    IF (stream.definition IS NULL) <> (new_definition IS NULL) THEN
        PERFORM pgevents_internal.fail('bad_argument',
            format('%L is already the name of %s', stream_name,
                   CASE WHEN new_definition IS NULL THEN 'a table''s stream' ELSE 'a topic' END),
            'Choose another name.');
    END IF;
    RETURN stream;
END $$;

-- The ids of the columns that `binding` captures. A column that `previous` captured keeps its id
-- under any name. One that was dropped and added again, or left the struct for a while, is known
-- by its name.
CREATE FUNCTION pgevents_internal.column_ids(stream pgevents.streams,
    previous pgevents_internal.binding, binding pgevents_internal.binding) RETURNS integer[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    stream_id constant integer := stream.id;
    shape_id constant integer := stream.shape;
    names constant text[] := pgevents_internal.column_names(binding.relid, binding.captured);
    highest_id constant integer := (SELECT coalesce(max(column_id), 0)
                                    FROM pgevents.shapes shape, unnest(column_ids) column_id
                                    WHERE shape.stream = stream_id);
    previous_ids constant integer[] := (SELECT column_ids FROM pgevents.shapes WHERE id = shape_id);
    ids integer[] := ARRAY(
        SELECT CASE WHEN previous.relid = binding.relid THEN previous_ids[array_position(previous.captured, attnum)] END
        FROM unnest(binding.captured) attnum);
BEGIN
    FOR place IN 1..cardinality(names) LOOP
        ids[place] := coalesce(ids[place], (
            SELECT known.id FROM pgevents.shapes shape, unnest(shape.columns, shape.column_ids) known (name, id)
            WHERE shape.stream = stream_id AND known.name = names[place] AND array_position(ids, known.id) IS NULL
            ORDER BY shape.id DESC LIMIT 1), highest_id + place);
    END LOOP;
    RETURN ids;
END $$;

-- The stream's shape if it still fits its definition and the binding, or else a new one.
CREATE FUNCTION pgevents_internal.shape_for(stream pgevents.streams,
    previous pgevents_internal.binding, binding pgevents_internal.binding) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    shape_id constant integer := stream.shape;
    present pgevents.shapes := (SELECT shape FROM pgevents.shapes shape WHERE id = shape_id);
    columns text[] := pgevents_internal.column_names(binding.relid, binding.captured);
    ids integer[] := pgevents_internal.column_ids(stream, previous, binding);
    types text[] := ARRAY(SELECT pgevents_internal.column_type_name(binding.relid, attnum)
        FROM unnest(binding.captured) attnum);
    -- With this type, SQL can take a record apart.
    fields_type text := 'pgevents.fields_' || cardinality(columns);
BEGIN
    IF (present.definition, present.columns, present.column_ids, present.types)
        = (stream.definition, columns, ids, types) THEN
        RETURN present.id;
    END IF;
    IF to_regtype(fields_type) IS NULL THEN
        EXECUTE format('CREATE TYPE %s AS (%s); ALTER TYPE %1$s OWNER TO %3$s', fields_type,
            (SELECT string_agg(format('f%s text', place), ', ') FROM generate_subscripts(columns, 1) place),
                pgevents_internal.owner());
    END IF;
    RETURN pgevents_internal.add_shape(stream.id, stream.definition, columns, ids, types);
END $$;
