-- The start of the install script, which is one DO block and so takes effect whole or not at all.

DECLARE
    -- The version that the database has, or 0.
    installed integer := 0;
    callers_search_path constant pg_catalog.text := pg_catalog.current_setting('search_path');
    callers_messages constant pg_catalog.text := pg_catalog.current_setting('client_min_messages');
    callers_lock_timeout constant pg_catalog.text := pg_catalog.current_setting('lock_timeout');
    is_up_to_date boolean := false;
BEGIN

PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
PERFORM set_config('client_min_messages', 'warning', true);
-- The lock is `schema` in internal/base/locks.sql. Every release takes the same one.
PERFORM pg_advisory_xact_lock(x'70670100'::int, 0);

-- A query, unlike to_regproc, sees what was committed while the lock was awaited.
IF EXISTS (SELECT FROM pg_proc JOIN pg_namespace schema ON schema.oid = pronamespace
           WHERE (nspname, proname) = ('pgevents', 'version'))
THEN
    installed := pgevents.version();
END IF;
IF installed > this_version THEN
    RAISE EXCEPTION 'the pgevents schema is version %, newer than this script (%)', installed, this_version
        USING HINT = 'Upgrade the pgevents crate.';
ELSIF installed = this_version THEN
    BEGIN
        is_up_to_date := pgevents_internal.code_is_intact();
    EXCEPTION WHEN undefined_function OR invalid_schema_name THEN
        -- The check itself is among what is missing.
        is_up_to_date := false;
    END;
END IF;

-- This ends in install/end.sql.
IF NOT is_up_to_date THEN
