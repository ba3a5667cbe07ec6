-- Other roles reach the tables only through the SECURITY DEFINER functions, which check grants.

-- Lets everyone execute a function, or only its owner, whatever the default privileges gave.
CREATE OR REPLACE FUNCTION pgevents.set_public(function oid, public boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format(CASE WHEN public THEN 'GRANT EXECUTE ON FUNCTION %s TO PUBLIC' ELSE 'REVOKE ALL ON FUNCTION %s FROM %s' END,
        function::regprocedure, concat_ws(', ', 'PUBLIC', (
            SELECT string_agg(grantee::regrole::text, ', ') FROM pg_proc, aclexplode(proacl)
            WHERE oid = function AND grantee NOT IN (0, proowner))));
END $$;

DO $privileges$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        WITH functions AS (
            SELECT oid::regprocedure AS name, * FROM pg_proc
            WHERE pronamespace = 'pgevents'::regnamespace AND proname !~ '_\d+$')
        -- Default privileges may have granted more.
        SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', c.oid::regclass, coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'))
        FROM pg_class c, aclexplode(c.relacl) a WHERE c.relnamespace = 'pgevents'::regnamespace AND a.grantee <> c.relowner
        UNION ALL
        SELECT DISTINCT format('REVOKE ALL ON SCHEMA pgevents FROM %s', coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'))
        FROM pg_namespace n, aclexplode(n.nspacl) a WHERE n.nspname = 'pgevents' AND a.grantee <> n.nspowner
        UNION ALL
        -- The outbox swings between empty and huge, so plans must not follow its statistics; and
        -- row security on it must be an error, not an empty result.
        SELECT format('ALTER FUNCTION %s SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off
                       SET plan_cache_mode = force_generic_plan SET enable_sort = off SET enable_bitmapscan = off
                       SET enable_seqscan = off SET max_parallel_workers_per_gather = 0', name)
        FROM functions WHERE prosecdef
        UNION ALL
        -- These turn values into text, or back, as capture does.
        SELECT format('ALTER FUNCTION %s SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 1
                       SET lc_monetary = "C" SET TimeZone = UTC SET bytea_output = hex SET xmloption = content
                       SET array_nulls = on SET enable_seqscan = on', name)
        FROM functions WHERE proname IN ('checksum', 'current_rows', 'queue_current_rows', 'objects')
    LOOP
        EXECUTE statement;
    END LOOP;
    PERFORM pgevents.set_public(oid, prosecdef AND prorettype <> 'trigger'::regtype
                                     OR proname IN ('version', 'send', 'send_batch', 'subscribe', 'ack', 'never_called'))
    FROM pg_proc WHERE pronamespace = 'pgevents'::regnamespace AND proname !~ '_\d+$';
    GRANT USAGE ON SCHEMA pgevents TO PUBLIC;

    IF (SELECT row_witness IS NULL FROM pgevents.installation) THEN
        PERFORM pgevents.stamp(), pgevents.epoch();
    END IF;
END
$privileges$;

RESET check_function_bodies;
