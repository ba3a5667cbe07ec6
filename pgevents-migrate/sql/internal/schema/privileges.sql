-- Who owns and may use each object. Other roles reach the tables only through SECURITY DEFINER
-- functions, which check the grants on streams.

CREATE FUNCTION pgevents_internal.owner() RETURNS regrole
LANGUAGE sql STABLE AS $$
    SELECT relowner::regrole FROM pg_class WHERE oid = 'pgevents.installation'::regclass
$$;

-- Whether every role may execute a function.
CREATE FUNCTION pgevents_internal.is_public(function pg_proc) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT function.pronamespace = 'pgevents'::regnamespace AND (
        -- What WHEN clauses call, and the function that a new partition's triggers are made with.
        function.proargtypes[0] IS NOT DISTINCT FROM 'pgevents.seal[]'::regtype OR function.proname = 'never_called'
        OR function.proname = ANY (ARRAY[
            -- api/
            'version', 'oldest_client', 'set_origin', 'mute', 'create_topic', 'send', 'send_batch', 'subscribe',
            'set_sources', 'seek', 'unsubscribe', 'receive', 'ack', 'nack', 'dead_letters', 'replay', 'purge',
            'list_schedules', 'unschedule', 'cleanup', 'stream_stats', 'consumer_stats', 'status',
            -- client/
            'open', 'describe', 'poll', 'read_page', 'resume', 'current_rows', 'register', 'checkout',
            'ack_through', 'extend_lease', 'release', 'fail_event', 'postpone', 'put_schedule', 'fire']))
$$;

-- An object as GRANT names it, and the one privilege that everyone should have on it, if any.
CREATE TYPE pgevents_internal.guarded_object AS (kind text, name text, owner oid, acl aclitem[], public_privilege text);

CREATE FUNCTION pgevents_internal.guarded_function(function pg_proc) RETURNS pgevents_internal.guarded_object
LANGUAGE sql STABLE AS $$
    SELECT 'FUNCTION', function.oid::regprocedure::text, function.proowner,
           coalesce(function.proacl, acldefault('f', function.proowner)),
           CASE WHEN pgevents_internal.is_public(function) THEN 'EXECUTE' END
$$;

CREATE FUNCTION pgevents_internal.guarded_objects() RETURNS SETOF pgevents_internal.guarded_object
LANGUAGE sql STABLE AS $$
    WITH ours AS (SELECT * FROM pg_namespace WHERE nspname IN ('pgevents', 'pgevents_internal'))
    SELECT 'SCHEMA', nspname::text, nspowner, nspacl, CASE WHEN nspname = 'pgevents' THEN 'USAGE' END FROM ours
    UNION ALL
    SELECT CASE relkind WHEN 'r' THEN 'TABLE' ELSE 'SEQUENCE' END, oid::regclass::text, relowner,
           relacl || ARRAY(SELECT unnest(attacl) FROM pg_attribute WHERE attrelid = pg_class.oid), NULL
    FROM pg_class WHERE relnamespace = 'pgevents'::regnamespace AND relkind IN ('r', 'S')
    UNION ALL
    -- With USAGE on the seal, a role could retype a stored value to it and so skip its check.
    SELECT 'TYPE', oid::regtype::text, typowner,
           CASE WHEN typname = 'seal' THEN coalesce(typacl, acldefault('T', typowner)) END, NULL
    FROM pg_type
    WHERE typnamespace IN (SELECT oid FROM ours)
      AND (typtype IN ('d', 'e') OR (SELECT relkind FROM pg_class WHERE oid = typrelid) = 'c')
    UNION ALL
    SELECT guarded.* FROM pg_proc function, pgevents_internal.guarded_function(function) guarded
    WHERE pronamespace IN (SELECT oid FROM ours)
$$;

-- The statements that would put an object right, whatever default privileges or a restore gave it.
CREATE FUNCTION pgevents_internal.privilege_fixes(object pgevents_internal.guarded_object) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    target constant text := object.kind || ' ' || object.name;
    acl constant aclitem[] := nullif(object.acl, '{}');
BEGIN
    RETURN QUERY
    SELECT DISTINCT format('REVOKE ALL ON %s FROM %s CASCADE', target,
        coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
    FROM aclexplode(acl)
    WHERE grantee NOT IN (object.owner, pgevents_internal.owner())
        AND privilege_type IS DISTINCT FROM object.public_privilege;

    -- After a REVOKE from PUBLIC, or with none.
    IF object.public_privilege IS NOT NULL AND (FOUND OR NOT EXISTS (
        SELECT FROM aclexplode(acl) WHERE grantee = 0 AND privilege_type = object.public_privilege))
    THEN
        RETURN NEXT format('GRANT %s ON %s TO PUBLIC', object.public_privilege, target);
    END IF;

    -- What a superuser's migration makes must not run as the superuser. A sequence follows its table,
    -- and an administrator may have made the schema for the owner.
    IF object.owner <> pgevents_internal.owner() AND object.kind <> 'SEQUENCE' AND target <> 'SCHEMA pgevents' THEN
        RETURN NEXT format('ALTER %s OWNER TO %s', target, pgevents_internal.owner());
    END IF;
END $$;

CREATE FUNCTION pgevents_internal.execute_all(statements text[]) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
    statement text;
BEGIN
    FOREACH statement IN ARRAY statements LOOP
        EXECUTE statement;
    END LOOP;
END $$;

CREATE FUNCTION pgevents_internal.all_privilege_fixes() RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT fix
        FROM pgevents_internal.guarded_objects() object, pgevents_internal.privilege_fixes(object) fix)
$$;

CREATE FUNCTION pgevents_internal.set_privileges() RETURNS void
LANGUAGE sql RETURN pgevents_internal.execute_all(pgevents_internal.all_privilege_fixes());

CREATE FUNCTION pgevents_internal.set_stream_privileges(stream integer) RETURNS void
LANGUAGE sql AS $$
    SELECT pgevents_internal.execute_all(ARRAY(
        SELECT fix FROM pgevents_internal.functions_of(stream) function,
            pgevents_internal.privilege_fixes(pgevents_internal.guarded_function(function)) fix))
$$;
