-- Pieces of SQL that both kinds of capture are made of.

-- Fills each {{name}} of a file in sql/templates. It makes one pass, so a value stays text.
CREATE FUNCTION pgevents_internal.render(template text, fills jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT rtrim(string_agg(CASE WHEN place % 2 = 1 THEN piece ELSE fills ->> piece END, '' ORDER BY place), E'\r\n')
    FROM regexp_split_to_table(template, '[{][{]|[}][}]') WITH ORDINALITY pieces (piece, place)
$$;

CREATE FUNCTION pgevents_internal.ring_sql(stream integer) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT pgevents_internal.render(pgevents_internal.ring_template(), jsonb_build_object('stream', stream))
$$;

-- Such as: new.id, new."zip code"
CREATE FUNCTION pgevents_internal.column_list(alias text, relid oid, attnums smallint[]) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT coalesce(string_agg(concat(alias || '.', quote_ident(name)), ', ' ORDER BY place), '')
    FROM unnest(pgevents_internal.column_names(relid, attnums)) WITH ORDINALITY names (name, place)
$$;

CREATE FUNCTION pgevents_internal.seal_sql(op text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('%L::pgevents.seal[]', ARRAY[op])
$$;

-- Whether the row `alias` passes the stream's `when`.
CREATE FUNCTION pgevents_internal.match_sql(stream pgevents.streams, binding pgevents_internal.binding, alias text)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN stream.definition ? 'when'
        THEN format('pgevents.match_%s(%s)', stream.id,
            concat_ws(', ', pgevents_internal.seal_sql('t'),
                nullif(pgevents_internal.column_list(alias, binding.relid, binding.condition), '')))
        ELSE 'true' END
$$;

-- A lone integer, the usual key, is hashed as a number. Any other key is hashed as its record's text.
CREATE FUNCTION pgevents_internal.has_integer_key(binding pgevents_internal.binding) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT cardinality(binding.key) = 1
       AND pgevents_internal.column_type(binding.relid, binding.key[1]) = ANY ('{int2,int4,int8}'::regtype[])
$$;

-- The hash of the key of the table's row `alias`, where the settings are pinned.
CREATE FUNCTION pgevents_internal.key_sql(stream integer, binding pgevents_internal.binding, alias text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format(
        CASE WHEN pgevents_internal.has_integer_key(binding) THEN 'hashint8extended(coalesce(%s::int8, 0), %s)'
             ELSE 'hashtextextended(ROW(%s)::text, %s)' END,
        pgevents_internal.column_list(alias, binding.relid, binding.key), stream)
$$;

-- The types that some columns' values are made of, beneath any domains and arrays.
CREATE FUNCTION pgevents_internal.element_types(relid oid, attnums smallint[]) RETURNS SETOF pg_type
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE used (type) AS (
        SELECT atttypid FROM pg_attribute WHERE attrelid = relid AND attnum = ANY (attnums)
        UNION
        SELECT beneath FROM used JOIN pg_type ON oid = used.type, unnest(ARRAY[typbasetype, typelem]) beneath
        WHERE beneath <> 0)
    SELECT pg_type.* FROM used JOIN pg_type ON oid = used.type WHERE typtype <> 'd' AND typcategory <> 'A'
$$;

-- The settings that these columns' text depends on: each as a value to pin, and as a test that the
-- writer's own value will do. A row need only read back the same, but a key must always print alike.
-- A type that is not known here may depend on any, and no test vouches for it.
CREATE FUNCTION pgevents_internal.printing_rules(relid oid, attnums smallint[], is_key boolean)
RETURNS TABLE (pin text, test text) LANGUAGE sql STABLE AS $rules$
    WITH rules (types, pin, row_test, key_test) AS (VALUES
        ('{date,timestamp,timestamptz}'::regtype[], 'DateStyle = ISO', 'pgevents.prints_iso_dates()', NULL),
        ('{float4,float8}', 'extra_float_digits = 1', 'pgevents.prints_exact_floats()', NULL),
        ('{interval}', 'IntervalStyle = postgres', $$pgevents.setting_is('IntervalStyle', 'postgres')$$, NULL),
        ('{money}', 'lc_monetary = "C"', $$pgevents.setting_is('lc_monetary', 'C')$$, NULL),
        ('{timestamptz}', 'TimeZone = UTC', 'pgevents.has_named_time_zone()',
            $$pgevents.setting_is('TimeZone', 'UTC')$$),
        ('{bytea}', 'bytea_output = hex', 'true', $$pgevents.setting_is('bytea_output', 'hex')$$),
        ('{bool,int2,int4,int8,numeric,text,varchar,bpchar,uuid,json,jsonb,inet,time,timetz}', NULL, 'true', NULL)
    ), used AS (
        SELECT oid::regtype AS type, EXISTS (SELECT FROM rules WHERE oid::regtype = ANY (types)) AS known
        FROM pgevents_internal.element_types(relid, attnums) WHERE typtype <> 'e'
    )
    SELECT DISTINCT pin,
           CASE WHEN NOT known THEN 'false' WHEN is_key THEN coalesce(key_test, row_test) ELSE row_test END
    FROM used JOIN rules ON type = ANY (types) OR NOT known
    WHERE pin IS NOT NULL
$rules$;

-- A test that the write needs no tag and no check for muting, and these columns no pinned setting.
CREATE FUNCTION pgevents_internal.usual_write_sql(relid oid, attnums smallint[], is_key boolean) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT concat_ws(' AND ', 'pgevents.is_plain_session()', string_agg(DISTINCT test, ' AND '))
    FROM pgevents_internal.printing_rules(relid, attnums, is_key) WHERE test <> 'true'
$$;

-- The columns whose change makes an update an event. Empty means any.
CREATE FUNCTION pgevents_internal.update_of(stream pgevents.streams, binding pgevents_internal.binding)
RETURNS smallint[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT binding.captured[array_position(shape.columns, name)]
                 FROM unnest(pgevents_internal.strings(stream.definition -> 'update_of')) name)
    FROM pgevents.shapes shape WHERE shape.id = stream.shape
$$;

CREATE FUNCTION pgevents_internal.row_operations(stream pgevents.streams) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT array_remove(pgevents_internal.strings(stream.definition -> 'on'), 'truncate')
$$;
