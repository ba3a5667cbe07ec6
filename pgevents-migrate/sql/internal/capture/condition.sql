-- A struct's `when`: the function when_<stream> holds it, and match_<stream> calls that safely.

-- Temporary tables come first unless a path names them.
CREATE FUNCTION pgevents_internal.search_path_of(schemas text[]) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT concat_ws(', ', string_agg(quote_ident(schema), ', ' ORDER BY place), 'pg_temp')
    FROM unnest(schemas) WITH ORDINALITY path (schema, place) WHERE schema !~ '^pg_temp_[0-9]+$'
$$;

-- Runs a statement that holds the user's SQL, with the names that the user would see.
CREATE FUNCTION pgevents_internal.execute_in(schemas text[], statement text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('search_path', pgevents_internal.search_path_of(schemas), true);
    EXECUTE statement;
END $$;

-- PostgreSQL says which columns a condition reads, as the dependencies of a view.
CREATE FUNCTION pgevents_internal.condition_columns(stream pgevents.streams) RETURNS smallint[]
LANGUAGE plpgsql AS $$
DECLARE
    view text := 'pgevents.condition_' || stream.id;
    attnums smallint[];
BEGIN
    PERFORM pgevents_internal.execute_in(stream.condition_schemas,
        format(E'CREATE VIEW %s AS SELECT FROM %s WHERE (%s\n)', view, stream.relid::regclass,
            stream.definition ->> 'when'));
    attnums := ARRAY(
        SELECT DISTINCT refobjsubid FROM pg_depend JOIN pg_rewrite rule ON (classid, objid) = (rule.tableoid, rule.oid)
        WHERE rule.ev_class = view::regclass AND refobjid = stream.relid AND refobjsubid > 0 ORDER BY 1);
    EXECUTE format('DROP VIEW %s', view);
    RETURN attnums;
END $$;

CREATE FUNCTION pgevents_internal.condition_parameters(binding pgevents_internal.binding)
RETURNS TABLE (place bigint, name name, type text, collation_name text) LANGUAGE sql STABLE AS $$
    SELECT place, attname, format_type(atttypid, NULL), nullif(attcollation, 0)::regcollation::text
    FROM unnest(binding.condition) WITH ORDINALITY used (attnum, place) JOIN pg_attribute USING (attnum)
    WHERE attrelid = binding.relid
$$;

-- The condition takes its columns by position, so it outlives their renaming.
CREATE FUNCTION pgevents_internal.create_condition(stream pgevents.streams, binding pgevents_internal.binding)
RETURNS void LANGUAGE sql AS $$
    SELECT pgevents_internal.execute_in(stream.condition_schemas, format(
        E'CREATE FUNCTION pgevents.when_%s(%s) RETURNS boolean LANGUAGE sql STABLE
          RETURN (SELECT (%s\n) IS TRUE FROM (SELECT %s) %I)',
        stream.id,
        string_agg(type, ', ' ORDER BY place),
        stream.definition ->> 'when',
        string_agg(format('$%s %s AS %I', place, 'COLLATE ' || collation_name, name), ', ' ORDER BY place),
        stream.definition ->> 'table'))
    FROM pgevents_internal.condition_parameters(binding)
$$;

CREATE FUNCTION pgevents_internal.create_match(stream pgevents.streams, binding pgevents_internal.binding) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE (
        SELECT pgevents_internal.render(pgevents_internal.match_template(), jsonb_build_object(
            'stream', stream.id,
            'schemas', pgevents_internal.search_path_of(stream.condition_schemas),
            'parameters', concat_ws(', ', 'pgevents.seal[]', string_agg(type, ', ' ORDER BY place)),
            'arguments', string_agg('$' || place + 1, ', ' ORDER BY place)))
        FROM pgevents_internal.condition_parameters(binding));
END $$;
