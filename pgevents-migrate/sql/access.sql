-- Errors, and who may do what with a stream.

-- Codes of our own: PE001 the triggers do not fit the struct, PE002 something else is not set
-- up, PE003 the lease is lost, PE004 the position is unusable, PE005 events are missing.
CREATE OR REPLACE FUNCTION pgevents.fail(code text, cause text, fix text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION USING ERRCODE = code, MESSAGE = cause, HINT = fix;
END $$;

CREATE OR REPLACE FUNCTION pgevents.check_name(what text, name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF name IS NULL OR octet_length(name) NOT BETWEEN 1 AND 200 THEN
        PERFORM pgevents.fail('22023', format('the %s is missing, empty or too long', what), 'Give 1 to 200 bytes.');
    END IF;
END $$;

-- The session's role. Within SECURITY DEFINER, current_user is the schema's owner instead.
CREATE OR REPLACE FUNCTION pgevents.caller() RETURNS name LANGUAGE sql STABLE AS $$
    SELECT coalesce(nullif(current_setting('role'), 'none')::name, session_user)
$$;

CREATE OR REPLACE FUNCTION pgevents.stream_named(stream text) RETURNS pgevents.streams
LANGUAGE plpgsql STABLE AS $$
DECLARE
    s pgevents.streams;
BEGIN
    SELECT * INTO s FROM pgevents.streams WHERE name = stream;
    IF NOT FOUND THEN
        PERFORM pgevents.fail('PE002', format('there is no stream named %L', stream),
            'List the streams with: SELECT * FROM pgevents.stream_stats();');
    END IF;
    RETURN s;
END $$;

-- The owner holds every privilege, and operators may read.
CREATE OR REPLACE FUNCTION pgevents.allowed(stream integer, privilege text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF pg_has_role(pgevents.caller(), current_user, 'USAGE') THEN
        RETURN true;
    END IF;
    RETURN EXISTS (
        SELECT FROM pgevents.grants g
        WHERE g.stream = allowed.stream AND pg_has_role(pgevents.caller(), g.grantee::oid, 'USAGE')
          AND (g.privilege = allowed.privilege OR (allowed.privilege = 'read' AND g.privilege = 'operate')));
END $$;

-- Those of the streams whose table has row security that restricts the caller.
CREATE OR REPLACE FUNCTION pgevents.restricted(streams integer[]) RETURNS SETOF integer
LANGUAGE sql STABLE AS $$
    SELECT s.id FROM pgevents.streams s
    WHERE s.id = ANY (streams)
      AND (SELECT c.relrowsecurity
                  AND (c.relforcerowsecurity OR NOT pg_has_role(pgevents.caller(), c.relowner, 'USAGE'))
           FROM pg_class c WHERE c.oid = s.relid)
      AND NOT s.definition @> '{"bypass_row_security": true}'
      AND NOT pgevents.bypasses_row_security()
$$;

CREATE OR REPLACE FUNCTION pgevents.bypasses_row_security() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = pgevents.caller());
END $$;

CREATE OR REPLACE FUNCTION pgevents.require(streams integer[], privilege text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    refused integer;
    stream text;
BEGIN
    FOREACH refused IN ARRAY streams LOOP
        CONTINUE WHEN pgevents.allowed(refused, privilege);
        stream := (SELECT name FROM pgevents.streams WHERE id = refused);
        PERFORM pgevents.deny(stream, privilege);
    END LOOP;
    IF privilege IN ('read', 'operate') THEN
        FOR refused IN SELECT * FROM pgevents.restricted(streams) LOOP
            PERFORM pgevents.fail('42501',
                format('row security restricts role %I on the table of stream %L, and events bypass it',
                       pgevents.caller(), (SELECT name FROM pgevents.streams WHERE id = refused)),
                'Read as a role that it does not restrict, or show every row to the stream''s readers '
                'with #[pg_event(bypass_row_security)].');
        END LOOP;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgevents.deny(stream text, privilege text) RETURNS void LANGUAGE sql AS $$
    SELECT pgevents.fail('42501',
        format('role %I lacks the %s privilege on stream %L', pgevents.caller(), privilege, stream),
        format('As the owner of the pgevents schema, run: SELECT pgevents.grant(%L, %L, %L);',
               privilege, stream, pgevents.caller()))
$$;

-- A name that no stream has yet becomes a topic.
CREATE OR REPLACE FUNCTION pgevents.grant(privilege text, stream text, grantee name) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF privilege IS NULL OR privilege NOT IN ('read', 'send', 'mute', 'operate') THEN
        PERFORM pgevents.fail('22023', format('unknown privilege %L', privilege), 'Use read, send, mute or operate.');
    END IF;
    IF privilege = 'send' OR NOT EXISTS (SELECT FROM pgevents.streams WHERE name = stream) THEN
        PERFORM pgevents.create_topic(stream);
    END IF;
    INSERT INTO pgevents.grants
    VALUES ((pgevents.stream_named(stream)).id, privilege, quote_ident(grantee)::regrole)
    ON CONFLICT DO NOTHING;
END $$;

CREATE OR REPLACE FUNCTION pgevents.revoke(privilege text, stream text, grantee name) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM pgevents.grants g
    WHERE (g.stream, g.privilege, g.grantee)
        = ((pgevents.stream_named(revoke.stream)).id, revoke.privilege, quote_ident(revoke.grantee)::regrole);
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION pgevents.set_origin(origin text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    PERFORM pgevents.check_name('origin', origin), set_config('pgevents.origin', origin, true);
END $$;

CREATE OR REPLACE FUNCTION pgevents.mute(stream text, muted boolean DEFAULT true) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    id integer := (pgevents.stream_named(stream)).id;
    others text := replace(coalesce(current_setting('pgevents.mute', true), ''), format('<%s>', id), '');
BEGIN
    PERFORM pgevents.require(ARRAY[id], 'mute');
    PERFORM set_config('pgevents.mute', others || CASE WHEN muted THEN format('<%s>', id) ELSE '' END, true);
END $$;

-- Any role can write the setting, so the grant is checked where the setting is used.
CREATE OR REPLACE FUNCTION pgevents.muted(stream integer) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce(strpos(current_setting('pgevents.mute', true), format('<%s>', stream)) > 0, false)
       AND pgevents.allowed(stream, 'mute');
END $$;

