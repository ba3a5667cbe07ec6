-- The schema's own functions, as the install script leaves them.

CREATE FUNCTION pgevents_internal.own_functions() RETURNS SETOF pg_proc
LANGUAGE sql STABLE AS $$
    SELECT * FROM pg_proc
    WHERE pronamespace IN ('pgevents'::regnamespace, 'pgevents_internal'::regnamespace)
      AND NOT pgevents_internal.is_generated(proname) AND proname <> 'installed_digest'
$$;

CREATE FUNCTION pgevents_internal.present_digest() RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT pgevents_internal.digest(string_agg(code, '' ORDER BY code COLLATE "C"))
    FROM pgevents_internal.own_functions() function, pgevents_internal.code_of(function) code
$$;

-- In a function, so that it stays with the code in any dump.
CREATE FUNCTION pgevents_internal.record_code_digest() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE FUNCTION pgevents_internal.installed_digest() RETURNS text LANGUAGE sql IMMUTABLE RETURN %L',
                   pgevents_internal.present_digest());
END $$;

CREATE FUNCTION pgevents_internal.code_is_intact() RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN pgevents_internal.present_digest() = pgevents_internal.installed_digest();
END $$;

-- Those of an older release that this script has not replaced, as it has `version`. `load_time` is
-- part of a table.
CREATE FUNCTION pgevents_internal.drop_retired_functions() RETURNS void
LANGUAGE sql AS $$
    SELECT pgevents_internal.execute_all(
        array_remove(ARRAY['DROP FUNCTION ' || string_agg(oid::regprocedure::text, ', ')], NULL))
    FROM pg_proc
    WHERE pronamespace = 'pgevents'::regnamespace AND NOT pgevents_internal.is_generated(proname)
        AND proname <> 'load_time'
      AND NOT xmin = (SELECT xmin FROM pg_proc WHERE oid = 'pgevents.version()'::regprocedure)
$$;

-- It is better that the install fails than that writes do.
CREATE FUNCTION pgevents_internal.check_host() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    first constant bigint := pgevents.next_number();
BEGIN
    IF pgevents.next_number() - first < pgevents_internal.max_entry_events() THEN
        PERFORM pgevents_internal.fail('not_set_up',
            'pg_logical_emit_message does not return rising positions on this server',
            'Turn on logical replication in the host''s settings.');
    END IF;
    PERFORM pgevents.home(), pgevents_internal.timeline();
END $$;
