-- A body in SQL's standard form follows renames, as the WHEN clause of a row trigger does.
CREATE FUNCTION pgevents.encode_{{stream}}(changed {{table}})
RETURNS TABLE (data text, key bigint, watched text) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT CASE WHEN {{matches}} THEN ROW({{columns}})::text END, {{key}}, {{watched}};
END;

-- The plans are made for the first statement, and must suit one of any size.
CREATE FUNCTION pgevents.capture_{{stream}}() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp {{settings}}
SET jit = off SET work_mem = '32MB' SET enable_nestloop = off SET enable_hashjoin = off SET enable_hashagg = off
AS $body$
DECLARE
    rang boolean;
BEGIN
    IF pgevents.skips_capture({{stream}}) THEN
        RETURN NULL;
    ELSIF TG_OP = 'INSERT' THEN
        {{append_inserted}}
    ELSIF TG_OP = 'DELETE' THEN
        {{append_deleted}}
    ELSE
        {{append_updated}}
    END IF;
    {{ring}}
    RETURN NULL;
END $body$;
