-- Snapshots as sets of finished transactions, and the history in which their ids hold.

CREATE OR REPLACE FUNCTION pgevents.snapshot(xmax xid8, running xid8[]) RETURNS pg_snapshot
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    running := ARRAY(SELECT DISTINCT x FROM unnest(running) x WHERE x < xmax ORDER BY x);
    RETURN format('%s:%s:%s', coalesce(running[1], xmax), xmax, array_to_string(running, ','));
END $$;

CREATE OR REPLACE FUNCTION pgevents.in_both(a pg_snapshot, b pg_snapshot) RETURNS pg_snapshot
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN pgevents.snapshot(least(pg_snapshot_xmax(a), pg_snapshot_xmax(b)),
        ARRAY(SELECT pg_snapshot_xip(a) UNION ALL SELECT pg_snapshot_xip(b)));
END $$;

CREATE OR REPLACE FUNCTION pgevents.in_either(a pg_snapshot, b pg_snapshot) RETURNS pg_snapshot
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN pgevents.snapshot(greatest(pg_snapshot_xmax(a), pg_snapshot_xmax(b)),
        ARRAY(SELECT x FROM (SELECT pg_snapshot_xip(a) UNION ALL SELECT pg_snapshot_xip(b)) running (x)
              WHERE NOT pg_visible_in_snapshot(x, a) AND NOT pg_visible_in_snapshot(x, b)));
END $$;

-- PostgreSQL leaves the calling transaction out of the running ones, which would hide
-- from a cursor whatever that transaction writes later.
CREATE OR REPLACE FUNCTION pgevents.current_snapshot() RETURNS pg_snapshot LANGUAGE plpgsql STABLE AS $$
DECLARE
    taken pg_snapshot := pg_current_snapshot();
BEGIN
    IF pg_current_xact_id_if_assigned() IS NULL THEN
        RETURN taken;
    END IF;
    RETURN pgevents.snapshot(pg_snapshot_xmax(taken),
        ARRAY(SELECT pg_snapshot_xip(taken)) || pg_current_xact_id_if_assigned());
END $$;

-- A restore rewrites both the installation's row and the outbox's index. pg_upgrade, which
-- keeps transaction ids, changes only the index; repacking a table changes only the row.
CREATE OR REPLACE FUNCTION pgevents.index_witness() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT concat(indexrelid, '/', xmin) FROM pg_index WHERE indexrelid = 'pgevents.outbox_pkey'::regclass
$$;

CREATE OR REPLACE FUNCTION pgevents.restored() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT row_witness <> concat(tableoid, '/', xmin) AND index_witness <> pgevents.index_witness()
            FROM pgevents.installation);
END $$;

CREATE OR REPLACE FUNCTION pgevents.stamp() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- The second update reads the xmin that both of them write.
    UPDATE pgevents.installation SET index_witness = pgevents.index_witness();
    UPDATE pgevents.installation SET row_witness = concat(tableoid, '/', xmin);
END $$;

-- "installation.era.timeline.boot". While it stays the same, transaction ids are never reused.
CREATE OR REPLACE FUNCTION pgevents.epoch() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    current text;
BEGIN
    IF pg_is_in_recovery() THEN
        PERFORM pgevents.fail('25006', 'this server is a standby', 'Connect pgevents to the primary.');
    ELSIF pgevents.restored() THEN
        PERFORM pgevents.fail('PE002', 'this database was restored from a dump, so its stored transaction ids are void',
            'Run `pgevents repair`, or: SELECT pgevents.repair();');
    END IF;
    SELECT epoch INTO current FROM pgevents.boot;
    IF FOUND THEN
        RETURN current;
    END IF;

    INSERT INTO pgevents.boot (epoch)
    SELECT concat_ws('.', to_hex(id), era, ltrim(left(pg_walfile_name(pg_current_wal_lsn()), 8), '0'),
                     left(gen_random_uuid()::text, 8))
    FROM pgevents.installation
    ON CONFLICT DO NOTHING;
    IF FOUND THEN
        PERFORM pgevents.record_gap(s, 'the server crashed or failed over, and PostgreSQL emptied its unlogged tables')
        FROM pgevents.streams s
        WHERE EXISTS (SELECT FROM pg_class
                      WHERE oid IN ('pgevents.outbox'::regclass, s.relid) AND relpersistence = 'u');
    END IF;
    RETURN (SELECT epoch FROM pgevents.boot);
END $$;

