-- Functions and operators with the names of built-in ones. Each counts its calls.
CREATE SCHEMA shadows;
CREATE SEQUENCE shadows.calls;

DO $$
DECLARE
    shadowed record;
BEGIN
    FOR shadowed IN
        SELECT p.proname, oidvectortypes(p.proargtypes) AS arguments, p.prorettype::regtype AS result, o.*
        FROM pg_proc p LEFT JOIN pg_operator o ON o.oprcode = p.oid AND o.oprleft <> 0
        WHERE p.pronamespace = 'pg_catalog'::regnamespace AND p.proname IN (
            'hashtextextended', 'current_setting', 'clock_timestamp', 'now', 'nextval', 'pg_notify', 'left', 'strpos',
            'octet_length', 'array_append', 'record_image_ne', 'pg_try_advisory_xact_lock_shared', 'date_part',
            'texteq', 'textne', 'textcat', 'chareq', 'charne', 'int4eq', 'int4gt', 'int4pl', 'int4mod', 'int84ne',
            'oideq', 'oidne', 'interval_gt', 'timestamptz_mi', 'jsonb_exists')
    LOOP
        EXECUTE format('CREATE FUNCTION shadows.%I(%s) RETURNS %s LANGUAGE plpgsql AS %L',
            shadowed.proname, shadowed.arguments, shadowed.result,
            'BEGIN PERFORM pg_catalog.nextval(''shadows.calls''); RAISE ''a shadow was called''; END');
        CONTINUE WHEN shadowed.oprname IS NULL;
        EXECUTE format('CREATE OPERATOR shadows.%s (FUNCTION = shadows.%I, LEFTARG = %s, RIGHTARG = %s)',
            shadowed.oprname, shadowed.proname, shadowed.oprleft::regtype, shadowed.oprright::regtype);
    END LOOP;
END $$;
