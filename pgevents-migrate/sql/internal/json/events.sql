-- Events in the form that the SQL interface gives.

-- A UUIDv7 of the event's time and number. The Rust client computes the same one.
CREATE FUNCTION pgevents_internal.event_id(installation bigint, at timestamptz, seq bigint) RETURNS uuid
LANGUAGE sql STABLE AS $$
    SELECT encode(
        int8send(((extract(epoch FROM at) * 1000000)::bigint / 1000 << 16)
                 | x'7000'::bigint
                 | (extract(epoch FROM at) * 1000000)::bigint % 1000)
        || int8send((seq # installation) & ~(3::bigint << 62) | (1::bigint << 63)), 'hex')::uuid
$$;

CREATE FUNCTION pgevents_internal.number_in_id(installation bigint, id uuid) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT (('x' || right(replace(id::text, '-', ''), 16))::bit(64)::bigint # installation) & ~(3::bigint << 62)
$$;

CREATE FUNCTION pgevents_internal.operation_name(op "char") RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE op WHEN 'I' THEN 'insert' WHEN 'U' THEN 'update' WHEN 'D' THEN 'delete' WHEN 'T' THEN 'truncate'
               WHEN 'C' THEN 'current' WHEN 'R' THEN 'ready' WHEN 'M' THEN 'message' ELSE 'gap' END;

-- Whether a client can be sent this text. One bad byte would fail the whole result.
CREATE FUNCTION pgevents_internal.is_valid_text(data text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN convert_to(coalesce(data, ''), 'UTF8') IS NOT NULL;
EXCEPTION WHEN untranslatable_character OR character_not_in_repertoire THEN
    RETURN false;
END $$;

-- The text with a question mark for each byte outside ASCII, unless it is valid as it is.
CREATE FUNCTION pgevents_internal.valid_text(data text) RETURNS text
LANGUAGE sql STABLE STRICT AS $$
    SELECT CASE WHEN pgevents_internal.is_valid_text(data) THEN data ELSE (
        SELECT string_agg(CASE WHEN get_byte(bytes, place) < 128 THEN chr(get_byte(bytes, place)) ELSE '?' END, '')
        FROM pgevents_internal.stored_bytes(data) bytes, generate_series(0, length(bytes) - 1) place) END
$$;

-- `place` is the event's in the array.
CREATE FUNCTION pgevents_internal.valid_events_as_json(events pgevents.event[])
RETURNS TABLE (place bigint, id uuid, event jsonb) LANGUAGE sql AS $$
    WITH split AS (
        SELECT event.*,
               CASE op WHEN 'U' THEN substring(data FROM '^' || pgevents_internal.record_pattern())
                   WHEN 'D' THEN data END AS old_record
        FROM unnest(events) WITH ORDINALITY event
    ), by_shape AS (
        SELECT shape, array_agg(ordinality) AS places, array_agg(old_record) AS old_records,
               array_agg(CASE WHEN op = 'U' THEN substr(data, length(old_record) + 1)
                              WHEN op IN ('I', 'C', 'M') THEN data END) AS new_records
        FROM split GROUP BY shape
    ), decoded AS (
        SELECT objects.*, known.definition, stream.name
        FROM by_shape JOIN pgevents.shapes known ON known.id = by_shape.shape
            JOIN pgevents.streams stream ON stream.id = known.stream,
            pgevents_internal.shape_types(known) present (types),
            unnest(places,
                   pgevents_internal.records_as_json(known, present.types, old_records),
                   pgevents_internal.records_as_json(known, present.types, new_records))
            objects (place, old_row, new_row)
    )
    SELECT place, id,
        CASE op
            WHEN 'M' THEN jsonb_build_object('kind', kind, 'key', new_row -> 'key', 'payload', new_row -> 'payload')
            WHEN 'G' THEN jsonb_build_object('reason', (data::pgevents.fields_1).f1)
            ELSE jsonb_build_object('schema', definition -> 'schema', 'table', definition -> 'table',
                                    'old', old_row, 'new', new_row)
        END || jsonb_build_object(
            'id', id, 'time', at, 'stream', name, 'operation', pgevents_internal.operation_name(op),
            'transaction', xid::text::bigint, 'origin', origin, 'position', position)
    FROM decoded FULL JOIN split ON ordinality = place,
        pgevents_internal.event_id((SELECT id FROM pgevents.installation), at, seq) id
$$;

-- An event whose values are not valid text says so in a further field.
CREATE FUNCTION pgevents_internal.events_as_json(events pgevents.event[])
RETURNS TABLE (place bigint, id uuid, event jsonb) LANGUAGE plpgsql AS $$
DECLARE
    damage constant jsonb := '{"error": "a value is not valid text, so each byte outside ASCII is shown as ?"}';
BEGIN
    IF pgevents_internal.is_valid_text((SELECT string_agg(concat(data, ' ', origin), ' ') FROM unnest(events))) THEN
        RETURN QUERY SELECT * FROM pgevents_internal.valid_events_as_json(events);
        RETURN;
    END IF;
    RETURN QUERY
    SELECT converted.place, converted.id,
           converted.event || CASE WHEN pgevents_internal.is_valid_text((events[converted.place]).data) THEN '{}'
               ELSE damage END
    FROM pgevents_internal.valid_events_as_json(ARRAY(
        SELECT ROW(seq, xid, at, stream, shape, op, kind, pgevents_internal.valid_text(origin),
                   pgevents_internal.valid_text(data), key, old_key, position)::pgevents.event
        FROM unnest(events))) converted;
END $$;
