-- An insert or a delete. The seal also says which, so that the WHEN clause stays small.
CREATE FUNCTION pgevents.capture_{{stream}}(seal pgevents.seal[], {{changed_parameters}})
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER AS $body$
DECLARE
    rang boolean;
BEGIN
    IF seal[1] IS NULL OR pgevents.skips_capture({{stream}}) THEN
        RETURN NULL;
    END IF;
    {{append_changed}}
    RETURN NULL;
END $body$;

-- An update.
CREATE FUNCTION pgevents.capture_{{stream}}(seal pgevents.seal[], {{old_parameters}}, {{new_parameters}})
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER AS $body$
DECLARE
    before pg_catalog.text;
    after pg_catalog.text;
    rang boolean;
BEGIN
    IF seal[1] IS NULL OR pgevents.skips_capture({{stream}}) THEN
        RETURN NULL;
    END IF;
    before := {{old_text}};
    after := {{new_text}};
    IF pg_catalog.texteq(before, after) THEN
        RETURN NULL;
    END IF;
    {{append_updated}}
    RETURN NULL;
END $body$;
