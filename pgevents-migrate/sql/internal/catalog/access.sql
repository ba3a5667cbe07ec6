-- Finding a stream, and refusing those who may not use it.

CREATE FUNCTION pgevents_internal.stream_named(stream_name text) RETURNS pgevents.streams
LANGUAGE plpgsql AS $$
DECLARE
    stream pgevents.streams;
BEGIN
    SELECT * INTO stream FROM pgevents.streams WHERE name = stream_name;
    IF NOT FOUND THEN
        PERFORM pgevents_internal.fail('not_set_up', format('there is no stream named %L', stream_name),
            'List the streams with: SELECT * FROM pgevents.stream_stats();');
    END IF;
    RETURN stream;
END $$;

CREATE FUNCTION pgevents_internal.stream_by_id(stream_id integer) RETURNS pgevents.streams
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT stream FROM pgevents.streams stream WHERE id = stream_id);
END $$;

CREATE FUNCTION pgevents_internal.deny(stream_name text, privilege text) RETURNS void
LANGUAGE sql AS $$
    SELECT pgevents_internal.fail('denied',
        format('role %I lacks the %s privilege on stream %L', pgevents.caller(), privilege, stream_name),
        format('As the owner of the pgevents schema, run: SELECT pgevents.grant(%L, %L, %L);',
               privilege, stream_name, pgevents.caller()))
$$;

-- Whether the stream's table has row security that restricts the caller.
CREATE FUNCTION pgevents_internal.restricted(stream_id integer) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pgevents.streams stream JOIN pg_class class ON class.oid = stream.relid
        WHERE stream.id = stream_id AND class.relrowsecurity
          AND (class.relforcerowsecurity OR NOT pg_has_role(pgevents.caller(), class.relowner, 'USAGE'))
          AND NOT stream.definition @> '{"bypass_row_security": true}'
          AND NOT (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = pgevents.caller()));
END $$;

CREATE FUNCTION pgevents_internal.require(streams integer[], privilege text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    id integer;
BEGIN
    FOREACH id IN ARRAY streams LOOP
        IF NOT pgevents.allowed(id, privilege) THEN
            PERFORM pgevents_internal.deny((pgevents_internal.stream_by_id(id)).name, privilege);
        ELSIF privilege IN ('read', 'operate') AND pgevents_internal.restricted(id) THEN
            PERFORM pgevents_internal.fail('denied',
                format('row security restricts role %I on the table of stream %L, and events bypass it',
                       pgevents.caller(), (pgevents_internal.stream_by_id(id)).name),
                'Read as a role that it does not restrict, or show every row to the stream''s readers '
                'with #[pg_event(bypass_row_security)].');
        END IF;
    END LOOP;
END $$;

-- Those of the streams that the caller may not read. The owner could read the outbox in any case.
CREATE FUNCTION pgevents_internal.unreadable(streams integer[]) RETURNS integer[]
LANGUAGE plpgsql AS $$
BEGIN
    IF pgevents.caller_is_owner() THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(SELECT id FROM unnest(streams) id
                 WHERE NOT pgevents.allowed(id, 'read') OR pgevents_internal.restricted(id));
END $$;

-- Brings each grant's name and OID into step, after a role was renamed or dropped, or the database
-- was copied. A copied grant waits for a role of its name.
CREATE FUNCTION pgevents_internal.refresh_grants() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    stale record;
BEGIN
    FOR stale IN
        SELECT given.*, role.oid AS present_oid, role.rolname AS present_name
        FROM pgevents.grants given LEFT JOIN pg_roles role ON role.oid = pgevents.grantee(given)
        WHERE CASE WHEN given.home = pgevents.home() THEN role.rolname IS DISTINCT FROM given.role_name
                   ELSE role.oid IS NOT NULL END
    LOOP
        EXIT WHEN NOT pgevents_internal.try_lock('grants');
        DELETE FROM pgevents.grants
        WHERE (stream, privilege, home, role_oid) = (stale.stream, stale.privilege, stale.home, stale.role_oid);
        IF FOUND AND stale.present_oid IS NOT NULL THEN
            INSERT INTO pgevents.grants (stream, privilege, home, role_oid, role_name)
            VALUES (stale.stream, stale.privilege, pgevents.home(), stale.present_oid, stale.present_name)
            ON CONFLICT DO NOTHING;
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION pgevents_internal.readable(streams integer[]) RETURNS integer[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT id FROM unnest(streams) id WHERE pgevents.allowed(id, 'read'));
END $$;

-- Upkeep that concerns every stream is left to roles that have a part in one.
CREATE FUNCTION pgevents_internal.has_any_grant() RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF pgevents.caller_is_owner() THEN
        RETURN true;
    END IF;
    RETURN EXISTS (SELECT FROM pgevents.grants given
        WHERE pg_has_role(pgevents.caller(), pgevents.grantee(given), 'USAGE'));
END $$;
