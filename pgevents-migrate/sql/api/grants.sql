-- Giving and taking privileges on streams. Only the owner may call these.

-- A name that no stream has yet becomes a topic.
CREATE OR REPLACE FUNCTION pgevents.grant(privilege text, stream text, grantee name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF privilege IS NULL OR privilege NOT IN ('read', 'send', 'mute', 'operate') THEN
        PERFORM pgevents_internal.fail('bad_argument', format('unknown privilege %L', privilege),
            'Use read, send, mute or operate.');
    END IF;
    PERFORM pgevents_internal.epoch(), pgevents_internal.take_lock('grants'), pgevents_internal.refresh_grants();
    IF privilege = 'send' OR NOT EXISTS (SELECT FROM pgevents.streams WHERE name = stream) THEN
        PERFORM pgevents_internal.add_stream(stream, NULL);
    END IF;
    INSERT INTO pgevents.grants (stream, privilege, home, role_oid, role_name)
    VALUES ((pgevents_internal.stream_named(stream)).id, privilege, pgevents.home(),
        quote_ident(grantee)::regrole, grantee)
    ON CONFLICT DO NOTHING;
END $$;

-- It also takes away a copied grant that is waiting for its role.
CREATE OR REPLACE FUNCTION pgevents.revoke(privilege text, stream text, grantee name) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stream_id integer;
BEGIN
    PERFORM pgevents_internal.epoch(), pgevents_internal.take_lock('grants'), pgevents_internal.refresh_grants();
    stream_id := (pgevents_internal.stream_named(stream)).id;
    DELETE FROM pgevents.grants given
    WHERE (given.stream, given.privilege, given.role_name) = (stream_id, revoke.privilege, grantee);
    IF FOUND THEN
        RETURN true;
    END IF;
    -- This raises an error if the name is no role's.
    PERFORM quote_ident(grantee)::regrole;
    RETURN false;
END $$;
