-- What every entry of the outbox is stamped with. Row capture runs under the writer's search_path,
-- so the functions that it calls either bind their names when they are made, or pin the path.

-- Where transaction ids and numbers are given out: this table, in this database, in this cluster.
-- A restore, a template copy, pg_upgrade and logical replication each arrive at another home.
-- It is IMMUTABLE so that it is worked out once for each plan, which no copy outlives.
CREATE OR REPLACE FUNCTION pgevents.home() RETURNS integer
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    identity text := concat_ws('/',
        (pg_control_system()).system_identifier,
        (SELECT oid FROM pg_database WHERE datname = current_database()),
        'pgevents.outbox'::regclass::oid);
BEGIN
    -- Odd, and so never the 0 of version 1's entries.
    RETURN hashtext(identity) | 1;
END $$;

-- A number that is higher than any given out before in this home, with the 63 after it unused.
-- It is the position of a message in the write-ahead log, whose record takes at least 64 bytes.
-- A sequence would change the writer's lastval().
CREATE OR REPLACE FUNCTION pgevents.next_number() RETURNS bigint
LANGUAGE sql
RETURN (pg_logical_emit_message(true, 'pgevents', 'event number'::bytea) - '0/0'::pg_lsn)::bigint;

-- Any role can write the setting, with any bytes, so it is measured and never cut.
CREATE OR REPLACE FUNCTION pgevents.current_origin() RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN octet_length(current_setting('pgevents.origin', true)) BETWEEN 1 AND 200
            THEN current_setting('pgevents.origin', true) END;

ALTER TABLE pgevents.outbox
    ALTER seq SET DEFAULT pgevents.next_number(),
    ALTER home SET DEFAULT pgevents.home(),
    ALTER origin SET DEFAULT pgevents.current_origin();
ALTER TABLE pgevents.delayed ALTER id SET DEFAULT pgevents.next_number();
