-- A condition that fails must neither fail the write nor hide the row. The functions that it calls
-- may name tables, and a writer's temporary ones must not stand in for those.
CREATE FUNCTION pgevents.match_{{stream}}({{parameters}}) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = {{schemas}}
SET TimeZone = UTC SET DateStyle = 'ISO, MDY' AS $body$
BEGIN
    RETURN CASE WHEN $1[1] IS NOT NULL THEN pgevents.when_{{stream}}({{arguments}}) END;
EXCEPTION WHEN OTHERS THEN
    RETURN true;
END $body$;
