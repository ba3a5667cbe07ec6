-- Stored text as the JSON that to_jsonb would give for the value.
--
-- This runs as the schema's owner, so it never casts to a user's type: that would run the type's
-- domain checks, and its casts from text and to json. Enums and the like stay strings, as to_jsonb
-- leaves them, and arrays and composites are taken apart.

CREATE FUNCTION pgevents_internal.element_type(type oid) RETURNS oid
LANGUAGE sql STABLE AS $$
    SELECT pgevents_internal.base_type(typelem) FROM pg_type
    WHERE oid = type AND (SELECT typarray FROM pg_type element WHERE element.oid = pg_type.typelem) = type
$$;

-- Whether to_jsonb does more than print the type, by code that only a superuser can have chosen.
CREATE FUNCTION pgevents_internal.has_trusted_json(type oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT type = ANY (
        '{bool,int2,int4,int8,float4,float8,numeric,date,timestamp,timestamptz,json,jsonb,bytea}'::regtype[])
        OR (typtype = 'b' AND (SELECT rolsuper FROM pg_roles WHERE oid = typowner) AND (
                typdelim <> ',' OR EXISTS (SELECT FROM pg_cast
                    WHERE (castsource, casttarget) = (type, 'json'::regtype))))
    FROM pg_type WHERE oid = type
$$;

-- The type to cast a value's text to before to_jsonb, or NULL if it must be taken apart.
CREATE FUNCTION pgevents_internal.json_cast(type oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    element constant oid := pgevents_internal.element_type(type);
    innermost constant oid := coalesce(element, type);
BEGIN
    IF (SELECT typtype FROM pg_type WHERE oid = innermost) = 'c'
        OR pgevents_internal.element_type(innermost) IS NOT NULL THEN
        RETURN NULL;
    END IF;
    RETURN concat(CASE WHEN pgevents_internal.has_trusted_json(innermost) THEN format_type(innermost, -1)
                  ELSE 'text' END,
                  CASE WHEN element IS NOT NULL THEN '[]' END);
END $$;

-- A record's fields. In a quoted one, quotes and backslashes are doubled.
CREATE FUNCTION pgevents_internal.record_fields(record text) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $body$
    SELECT ARRAY(
        SELECT coalesce(regexp_replace(field[1], $$(["\\])\1$$, $$\1$$, 'g'), nullif(field[2], ''))
        FROM regexp_matches(substr(record, 2), '(?:"((?:[^"]|"")*)"|([^",)]*))[,)]', 'g') field)
$body$;

-- `value` is a string that holds the text of a `type`, or an array of such, however deep.
CREATE FUNCTION pgevents_internal.value_as_json(value jsonb, type oid) RETURNS jsonb
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    printed constant text := value #>> '{}';
    cast_to constant text := pgevents_internal.json_cast(type);
    converted jsonb;
BEGIN
    IF jsonb_typeof(value) = 'null' THEN
        RETURN value;
    ELSIF jsonb_typeof(value) = 'array' THEN
        RETURN (SELECT coalesce(jsonb_agg(pgevents_internal.value_as_json(item, type)), '[]')
            FROM jsonb_array_elements(value) item);
    ELSIF cast_to IS NOT NULL THEN
        EXECUTE format('SELECT to_jsonb($1::%s)', cast_to) INTO converted USING printed;
        RETURN converted;
    ELSIF pgevents_internal.element_type(type) IS NOT NULL THEN
        RETURN pgevents_internal.value_as_json(to_jsonb(printed::text[]), pgevents_internal.element_type(type));
    END IF;

    SELECT coalesce(jsonb_object_agg(attname,
        pgevents_internal.value_as_json(to_jsonb(fields[place]), pgevents_internal.base_type(atttypid))), '{}')
    INTO converted
    FROM pgevents_internal.record_fields(printed) fields, (
        SELECT attname, atttypid, row_number() OVER (ORDER BY attnum) AS place FROM pg_attribute
        WHERE attrelid = (SELECT typrelid FROM pg_type WHERE oid = type) AND attnum > 0 AND NOT attisdropped) attribute
    HAVING count(*) = max(cardinality(fields));
    -- The type has gained or lost an attribute since.
    RETURN coalesce(converted, value);
END $$;

-- The types of a shape's columns. A user's type may have been renamed, so it is taken from the table.
CREATE FUNCTION pgevents_internal.shape_types(shape pgevents.shapes) RETURNS oid[]
LANGUAGE plpgsql AS $$
DECLARE
    stream constant pgevents.streams := pgevents_internal.stream_by_id(shape.stream);
    present_shape constant integer := stream.shape;
    captured constant smallint[] := (pgevents_internal.binding_of(stream)).captured;
    present_ids constant integer[] := (SELECT column_ids FROM pgevents.shapes WHERE id = present_shape);
BEGIN
    IF shape.definition IS NULL THEN
        RETURN '{text,jsonb}'::regtype[];
    END IF;
    RETURN ARRAY(
        SELECT coalesce(
            -- The names of PostgreSQL's own types have no schema.
            CASE WHEN strpos(name, '.') = 0 THEN to_regtype(name)::oid END,
            pgevents_internal.column_type(stream.relid, captured[array_position(present_ids, id)]),
            'text'::regtype)
        FROM unnest(shape.types, shape.column_ids) stored (name, id));
END $$;

-- The select list that makes a shape's columns of the `fields` of a record.
CREATE FUNCTION pgevents_internal.json_columns_sql(shape pgevents.shapes, types oid[]) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT string_agg(format('%s AS %I',
        CASE WHEN cast_to IS NOT NULL THEN format('(stored.fields).f%s::%s', place, cast_to)
             ELSE format('pgevents_internal.value_as_json(to_jsonb((stored.fields).f%s), %s)', place, type) END,
        name), ', ' ORDER BY place)
    FROM unnest(shape.columns, types) WITH ORDINALITY listed (name, type, place),
        pgevents_internal.json_cast(coalesce(type, 'text'::regtype)) cast_to
$$;

-- Records as objects. One with a value that no longer fits its type keeps them all as strings, and
-- halving finds it. With no `types`, every value is a string.
CREATE FUNCTION pgevents_internal.records_as_json(shape pgevents.shapes, types oid[], records text[]) RETURNS jsonb[]
LANGUAGE plpgsql STABLE SET array_nulls = on
SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC
SET extra_float_digits = 1 SET lc_monetary = "C" SET bytea_output = hex AS $$
DECLARE
    half constant integer := cardinality(records) / 2;
    objects jsonb[];
BEGIN
    EXECUTE format(
        'SELECT array_agg(CASE WHEN stored.record IS NOT NULL THEN to_jsonb(typed.*) END)
         FROM (SELECT record, record::pgevents.fields_%s AS fields FROM unnest($1) record OFFSET 0) stored,
             LATERAL (SELECT %s) typed',
        cardinality(shape.columns), pgevents_internal.json_columns_sql(shape, types))
    INTO objects USING records;
    RETURN objects;
EXCEPTION WHEN data_exception OR syntax_error_or_access_rule_violation OR program_limit_exceeded THEN
    IF types IS NULL THEN
        RAISE;
    ELSIF half = 0 THEN
        RETURN pgevents_internal.records_as_json(shape, NULL, records);
    END IF;
    RETURN pgevents_internal.records_as_json(shape, types, records[:half])
        || pgevents_internal.records_as_json(shape, types, records[half + 1:]);
END $$;
