-- Every lock that pgevents takes on purpose, apart from the doorbell's (writer/bell.sql).

CREATE TYPE pgevents_internal.lock AS ENUM (
    'schema',     -- installing, watching and repairing take turns
    'consumer',   -- by consumer: whatever changes its cursor or queue; unlike a row lock it writes no WAL
    'holder',     -- by pid: held by a listener's session, whose leases end with it
    'batch',      -- by batch: held by the Rust client's transactions, so that others can find them
    'cleanup',    -- one session cleans at a time, and none while a consumer is moved back
    'delayed',    -- by topic: one session releases its delayed messages at a time
    'run',        -- one session sets up the server's run, and adopts a copy
    'audit',      -- by stream: one session compares it with the catalog, or changes its triggers
    'grants',     -- one session looks the roles up again
    'new_stream'  -- one session gives out stream ids
);

-- The first key of the advisory lock. The second is the id that it is taken by, or 0.
CREATE FUNCTION pgevents_internal.lock_class(lock pgevents_internal.lock) RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN x'70670100'::integer + CASE lock
    WHEN 'schema' THEN 0
    WHEN 'consumer' THEN 1
    WHEN 'holder' THEN 2
    WHEN 'batch' THEN 3
    WHEN 'cleanup' THEN 4
    WHEN 'delayed' THEN 5
    WHEN 'run' THEN 6
    WHEN 'audit' THEN 7
    WHEN 'grants' THEN 8
    WHEN 'new_stream' THEN 9
END;

CREATE FUNCTION pgevents_internal.take_lock(lock pgevents_internal.lock, id integer DEFAULT 0) RETURNS void
LANGUAGE sql RETURN pg_advisory_xact_lock(pgevents_internal.lock_class(lock), id);

CREATE FUNCTION pgevents_internal.try_lock(lock pgevents_internal.lock, id integer DEFAULT 0) RETURNS boolean
LANGUAGE sql RETURN pg_try_advisory_xact_lock(pgevents_internal.lock_class(lock), id);

-- Every reader's first step. SET UNLOGGED and pg_repack write a table's rows anew, so that it looks
-- empty to a snapshot from before their commit. Each snapshot taken after these locks is safe.
CREATE FUNCTION pgevents_internal.lock_tables() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    LOCK TABLE pgevents.streams, pgevents.shapes, pgevents.installation, pgevents.histories, pgevents.grants,
        pgevents.partitions, pgevents.partition_writes, pgevents.consumers, pgevents.cursors, pgevents.queue,
        pgevents.dead, pgevents.delayed, pgevents.schedules, pgevents.retention_snapshots,
        pgevents.cleanup_progress, pgevents.current_run, pgevents.outbox IN ACCESS SHARE MODE;

    IF current_setting('transaction_isolation') IN ('read committed', 'read uncommitted') THEN
        RETURN;
    END IF;
    -- The transaction's one snapshot is older than the locks, and shows the catalog as it was then.
    IF EXISTS (SELECT FROM pg_class
               WHERE relnamespace = 'pgevents'::regnamespace AND relkind = 'r'
                 AND relfilenode <> pg_relation_filenode(oid))
    THEN
        PERFORM pgevents_internal.fail('stale_snapshot',
            'a table of pgevents was rewritten after this transaction began', 'Run the transaction again.');
    END IF;
END $$;
