-- Whether the session may do something with a stream.

-- The session's role. Within SECURITY DEFINER, current_user is the schema's owner instead.
CREATE OR REPLACE FUNCTION pgevents.caller() RETURNS name
LANGUAGE sql STABLE
RETURN coalesce(nullif(current_setting('role'), 'none')::name, session_user);

CREATE OR REPLACE FUNCTION pgevents.caller_is_owner() RETURNS boolean
LANGUAGE sql STABLE
RETURN pg_has_role(pgevents.caller(), current_user, 'USAGE');

-- The role that a grant is for, if this cluster has it.
CREATE OR REPLACE FUNCTION pgevents.grantee(given pgevents.grants) RETURNS oid
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN given.home = pgevents.home() THEN given.role_oid
                ELSE to_regrole(quote_ident(given.role_name))::oid END
$$;

-- The owner holds every privilege, and operators may read. It is VOLATILE for a snapshot of its
-- own, taken once it has the table's lock.
CREATE OR REPLACE FUNCTION pgevents.allowed(stream integer, privilege text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF pgevents.caller_is_owner() THEN
        RETURN true;
    END IF;
    RETURN EXISTS (
        SELECT FROM pgevents.grants given
        WHERE given.stream = allowed.stream
          AND (given.privilege = allowed.privilege OR (allowed.privilege = 'read' AND given.privilege = 'operate'))
          AND pg_has_role(pgevents.caller(), pgevents.grantee(given), 'USAGE'));
END $$;
