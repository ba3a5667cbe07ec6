-- PostgreSQL prepares an expression when it is first reached, at a cost for each function in it. So
-- the usual write, with no tag and with settings that will do, takes a short branch of its own.

-- An insert or a delete. The seal also says which, so that the WHEN clause stays small.
CREATE FUNCTION pgevents.capture_{{stream}}(seal pgevents.seal[], {{changed_parameters}})
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER AS $body$
DECLARE
    printed pg_catalog.text;
    tag pg_catalog.text;
    rang boolean;
BEGIN
    IF seal[1] IS NOT NULL AND {{is_usual}} THEN
        printed := pg_catalog.textin(pg_catalog.record_out(changed));
    ELSIF seal[1] IS NULL OR pgevents.skips_capture({{stream}}) THEN
        RETURN NULL;
    ELSE
        printed := {{changed_text}};
        tag := pgevents.current_origin();
    END IF;
    INSERT INTO pgevents.outbox (stream, shape, op, origin, keys, data)
    VALUES ({{stream}}, {{shape}}, seal[1], tag, {{changed_keys}}, printed);
    {{ring}}
    RETURN NULL;
END $body$;

-- An update.
CREATE FUNCTION pgevents.capture_{{stream}}(seal pgevents.seal[], {{old_parameters}}, {{new_parameters}})
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER AS $body$
DECLARE
    before pg_catalog.text;
    after pg_catalog.text;
    tag pg_catalog.text;
    rang boolean;
BEGIN
    IF seal[1] IS NOT NULL AND {{is_usual}} THEN
        before := pg_catalog.textin(pg_catalog.record_out(old));
        after := pg_catalog.textin(pg_catalog.record_out(new));
    ELSIF seal[1] IS NULL OR pgevents.skips_capture({{stream}}) THEN
        RETURN NULL;
    ELSE
        before := {{old_text}};
        after := {{new_text}};
        tag := pgevents.current_origin();
    END IF;
    IF pg_catalog.texteq(before, after) THEN
        RETURN NULL;
    END IF;
    INSERT INTO pgevents.outbox (stream, shape, op, origin, keys, data)
    VALUES ({{stream}}, {{shape}}, 'U', tag, {{updated_keys}}, pg_catalog.textcat(before, after));
    {{ring}}
    RETURN NULL;
END $body$;
