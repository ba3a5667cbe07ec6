-- Version 2 of the stored format. It ties each transaction id to the history in which it holds,
-- numbers events without a sequence, and gives tables and columns plainer names.
--
-- The outbox needs other indexes, so it is copied while writers go on. They wait only for the last
-- few entries. Until the end of the script, version 1's functions are still there to be called.

DECLARE
    copied pg_snapshot;
    copying pg_snapshot;
    -- A snapshot that shows every transaction.
    everything constant pg_snapshot := '9223372036854775807:9223372036854775807:';
    -- The home of version 1's entries. No other home is 0.
    old_home constant integer := 0;
    seqscan constant text := current_setting('enable_seqscan');
    locked boolean := installed = 0;
    tries integer := 0;
    patience interval;
    deadline timestamptz;
    give_up_at timestamptz;
    target record;
BEGIN
    CREATE TABLE pgevents.new_outbox (
        seq    bigint NOT NULL,
        xid    xid8 NOT NULL DEFAULT pg_current_xact_id(),
        at     timestamptz NOT NULL DEFAULT clock_timestamp(),
        stream integer NOT NULL,
        home   integer NOT NULL,
        shape  integer NOT NULL,
        n      integer NOT NULL DEFAULT 1,
        op     "char" NOT NULL,
        kind   text,
        origin text,
        keys   bigint[],
        data   text NOT NULL
    ) WITH (toast_tuple_target = 8160, vacuum_truncate = false, toast.vacuum_truncate = false);
    -- Compression would be the writer's largest cost, and truncation by vacuum would block it.
    ALTER TABLE pgevents.new_outbox ALTER data SET STORAGE EXTERNAL;

    IF installed = 1 THEN
        IF current_setting('transaction_isolation') <> 'read committed' THEN
            RAISE EXCEPTION 'the upgrade of pgevents must see what writers commit while it runs'
                USING HINT = 'Run it in a transaction at READ COMMITTED.';
        END IF;
        -- Version 1's cleanup stays out, so the copy only has to follow inserts.
        PERFORM pg_advisory_xact_lock(x'70670100'::int, 1);

        -- Version 1 also takes a rebuilt index and a repacked table for a restore. A real one
        -- makes every trigger anew.
        IF pgevents.restored() AND EXISTS (
            SELECT FROM pgevents.streams stream, pgevents.marks(stream.id, stream.relid) found
            WHERE found.mark = stream.marks[1])
        THEN
            PERFORM pgevents.stamp();
        ELSIF pgevents.restored() THEN
            PERFORM pgevents.repair();
        END IF;

        IF (SELECT relpersistence FROM pg_class WHERE oid = 'pgevents.outbox'::regclass) = 'u' THEN
            ALTER TABLE pgevents.new_outbox SET UNLOGGED;
        END IF;
        copied := pgevents.current_snapshot();
        INSERT INTO pgevents.new_outbox
        SELECT seq, xid, at, stream, old_home, shape, n, op, kind, origin, keys, data
        FROM pgevents.outbox WHERE pg_visible_in_snapshot(xid, copied);
    END IF;

    -- `at` keeps a restored entry from failing a write that gets its number: see `move_home`.
    ALTER TABLE pgevents.new_outbox ADD CONSTRAINT outbox_by_number PRIMARY KEY (stream, home, seq, at);
    CREATE INDEX outbox_by_transaction ON pgevents.new_outbox (stream, home, xid, seq);

    -- Each round copies what was committed since the last, and then tries for every lock. It lets
    -- go before a writer would look for a deadlock, so it is never the writer that fails.
    give_up_at := clock_timestamp() + interval '5 minutes';
    PERFORM set_config('enable_seqscan', 'off', true);
    WHILE installed = 1 LOOP
        copying := pgevents.current_snapshot();
        IF locked THEN
            -- Changes that version 1 has yet to notice become gaps now.
            PERFORM pgevents.audit(ARRAY(SELECT id FROM pgevents.streams));
            PERFORM pgevents.record_gap(stream, fault)
            FROM pgevents.streams stream, pgevents.fault(stream) fault
            WHERE stream.relid IS NOT NULL AND fault IS NOT NULL;
            copying := everything;
        END IF;
        INSERT INTO pgevents.new_outbox
        SELECT entry.*
        FROM pgevents.entries(ARRAY(SELECT id FROM pgevents.streams), copied, copying) found,
            LATERAL (SELECT seq, xid, at, stream, old_home, shape, n, op, kind, origin, keys, data
                     FROM pgevents.outbox WHERE ctid = found.tid OFFSET 0) entry;
        copied := copying;
        EXIT WHEN locked;

        -- Short and long tries alternate, as do the orders in which writers take these tables.
        tries := tries + 1;
        patience := least(interval '25 ms' * 2 ^ (tries / 2 % 6), current_setting('deadlock_timeout')::interval * 0.7);
        deadline := clock_timestamp() + patience;
        BEGIN
            FOR target IN
                SELECT oid::regclass AS name FROM pg_class
                WHERE oid IN (SELECT relid FROM pgevents.streams)
                   OR (relnamespace = 'pgevents'::regnamespace AND relkind = 'r')
                ORDER BY (relnamespace = 'pgevents'::regnamespace) = (tries % 2 = 1), relname <> 'streams', random()
            LOOP
                PERFORM set_config('lock_timeout',
                    greatest(1, (date_part('epoch', deadline - clock_timestamp()) * 1000)::integer)::text, true);
                EXECUTE format('LOCK TABLE %s', target.name);
            END LOOP;
            PERFORM set_config('lock_timeout', callers_lock_timeout, true);
            locked := true;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            IF clock_timestamp() > give_up_at THEN
                RAISE EXCEPTION 'the upgrade of pgevents cannot lock table %', target.name
                    USING ERRCODE = 'lock_not_available',
                          HINT = 'End the transactions that hold it (see pg_stat_activity), and migrate again.';
            END IF;
            PERFORM pg_sleep_for(patience * 2);
        END;
    END LOOP;
    PERFORM set_config('enable_seqscan', seqscan, true);

    -- The outbox. An entry holds `n` events, at most 64, numbered from `seq`. `data` is their
    -- records, one after the other, in PostgreSQL's row syntax, and `keys` has a hash for each
    -- record, or is null if the first field is an integer key. By `op`, an event has these records:
    --   I insert, D delete, C current row: the row        U update: the old row, then the new
    --   M message: (key, payload)     G gap: (reason)     T truncate, R ready: none
    -- `seq` and `xid` can be compared only among entries of one `home`.
    DROP TABLE pgevents.outbox;
    DROP SEQUENCE pgevents.seq;
    ALTER TABLE pgevents.new_outbox RENAME TO outbox;
    ALTER TABLE pgevents.delayed ALTER id DROP IDENTITY;

    -- A stretch of the database's life in one home. Readers go through them by `position`. Its
    -- entries are those of its home that `end_snapshot` shows and `start_snapshot` does not.
    CREATE TABLE pgevents.histories (
        id             integer PRIMARY KEY,
        position       integer NOT NULL,
        home           integer NOT NULL,
        timeline       bigint NOT NULL DEFAULT 0, -- the server's, when it was last read in this home
        start_snapshot pg_snapshot NOT NULL DEFAULT '1:1:',
        end_snapshot   pg_snapshot,               -- null for the present history
        closed_at      timestamptz
    );
    -- The first reader, at the end of the script, closes this one as it would after any move.
    INSERT INTO pgevents.histories (id, position, home, timeline)
    SELECT era, 0, old_home, (SELECT greatest(timeline_id, min_recovery_end_timeline)
                              FROM pg_control_checkpoint(), pg_control_recovery())
    FROM pgevents.installation WHERE installed = 1;

    -- One row, for as long as the server runs in this home. PostgreSQL empties an unlogged table
    -- after a crash or a promotion, when it also empties the others.
    ALTER TABLE pgevents.boot RENAME TO current_run;
    ALTER TABLE pgevents.current_run RENAME CONSTRAINT boot_pkey TO current_run_pkey;
    ALTER TABLE pgevents.current_run ADD home integer, ADD server_started_at timestamptz;

    ALTER TABLE pgevents.ticks RENAME TO retention_snapshots;
    ALTER TABLE pgevents.retention_snapshots ADD history integer;
    UPDATE pgevents.retention_snapshots SET history = (SELECT era FROM pgevents.installation);
    ALTER TABLE pgevents.retention_snapshots DROP CONSTRAINT ticks_pkey, ADD PRIMARY KEY (history, at);

    -- Cleanup's cursor in each history of each stream, and bounds on what it has removed there.
    CREATE TABLE pgevents.cleanup_progress (
        stream           integer REFERENCES pgevents.streams,
        history          integer,
        seen_snapshot    pg_snapshot NOT NULL,
        target_snapshot  pg_snapshot,
        after_seq        bigint NOT NULL DEFAULT 0,
        removed_snapshot pg_snapshot NOT NULL DEFAULT '1:1:',
        last_removed_xid xid8,
        last_removed_seq bigint,
        PRIMARY KEY (stream, history)
    );
    INSERT INTO pgevents.cleanup_progress
    SELECT stream, era, done, upto, after, removed, last_xid, last_seq FROM pgevents.sweeps, pgevents.installation;
    DROP TABLE pgevents.sweeps CASCADE;

    -- A role is known by its OID in the home where that was looked up, and elsewhere by its name.
    -- So a grant follows a rename, and a dump loads where the role is missing.
    ALTER TABLE pgevents.grants RENAME grantee TO role_oid;
    ALTER TABLE pgevents.grants DROP CONSTRAINT grants_pkey;
    ALTER TABLE pgevents.grants REPLICA IDENTITY FULL;
    ALTER TABLE pgevents.grants ALTER role_oid TYPE oid, ADD role_name name, ADD home integer;
    UPDATE pgevents.grants SET home = old_home, role_name = (SELECT rolname FROM pg_roles WHERE oid = role_oid);
    DELETE FROM pgevents.grants WHERE role_name IS NULL;
    ALTER TABLE pgevents.grants REPLICA IDENTITY DEFAULT, ALTER role_name SET NOT NULL,
        ADD PRIMARY KEY (stream, privilege, home, role_oid);

    -- A batch that is out. It is rows of the queue (`queue_ids`), or else up to `max_events` of
    -- the outbox after the cursor, through `last_seq`.
    ALTER TYPE pgevents.lease RENAME ATTRIBUTE part TO partition_number;
    ALTER TYPE pgevents.lease RENAME ATTRIBUTE until TO expires_at;
    ALTER TYPE pgevents.lease RENAME ATTRIBUTE holder TO holder_pid;
    ALTER TYPE pgevents.lease RENAME ATTRIBUTE ords TO queue_ids;
    ALTER TYPE pgevents.lease RENAME ATTRIBUTE size TO max_events;
    ALTER TYPE pgevents.lease RENAME ATTRIBUTE last TO last_seq;
    ALTER TYPE pgevents.lease RENAME ATTRIBUTE complete TO ends_window;
    ALTER TYPE pgevents.lease ADD ATTRIBUTE from_queue boolean;

    ALTER TABLE pgevents.cursors RENAME done TO seen_snapshot;
    ALTER TABLE pgevents.cursors RENAME upto TO target_snapshot;
    ALTER TABLE pgevents.cursors RENAME after TO after_seq;
    ALTER TABLE pgevents.cursors RENAME head TO queue_start;
    ALTER TABLE pgevents.cursors ADD history integer;
    -- A listener of version 1 can no longer commit, so its batches go back, at no cost in attempts.
    UPDATE pgevents.cursors SET history = (SELECT era FROM pgevents.installation), leases = ARRAY(
        SELECT ROW(batch, partition_number, partitions, expires_at, holder_pid, queue_ids, max_events,
                   last_seq, ends_window, queue_ids IS NOT NULL)::pgevents.lease
        FROM unnest(leases) WHERE holder_pid IS NULL);
    ALTER TABLE pgevents.cursors ALTER history SET NOT NULL;

    DROP VIEW IF EXISTS pgevents.queue_keys;
    ALTER TABLE pgevents.queue RENAME ord TO id;
    ALTER TABLE pgevents.queue RENAME part TO partition_number;
    ALTER SEQUENCE pgevents.queue_ord_seq RENAME TO queue_id_seq;
    ALTER INDEX IF EXISTS pgevents.queue_fence RENAME TO queue_barrier;

    -- What a live reader gets: see `next_reading`.
    DROP TYPE pgevents.reading CASCADE;
    CREATE TYPE pgevents.reading AS (
        epoch text, target_snapshot text, taken_at timestamptz, last_seq bigint, complete boolean,
        lost integer[], page pgevents.page
    );

    -- The leaf partitions of a watched table, as last audited: see audit/partitions.sql.
    CREATE TABLE pgevents.partitions (
        stream              integer,
        relid               oid,
        name                text NOT NULL,
        filenode            oid,
        trigger_fingerprint numeric,
        guard_fingerprint   numeric,
        counted_rows        bigint, -- the sum of its audited `partition_writes`, if it was counted from the start
        PRIMARY KEY (stream, relid)
    );
    -- A row for each insert (+1) and delete (-1) in a partition that has yet to be audited.
    CREATE TABLE pgevents.partition_writes (
        stream integer,
        home   integer,
        seq    bigint,
        relid  oid NOT NULL,
        name   text NOT NULL,
        change integer NOT NULL,
        PRIMARY KEY (stream, home, seq)
    );

    -- A stream's columns are listed in one of its triggers, where they follow renames and dumps:
    -- first the captured ones, then any others that the key or `when` reads.
    ALTER TABLE pgevents.shapes ALTER id DROP IDENTITY;
    ALTER TABLE pgevents.streams
        ALTER id DROP IDENTITY,
        ADD key_places        integer[], -- in the list of columns
        ADD condition_places  integer[], -- likewise, those that `when` reads
        ADD condition_schemas text[],    -- the search path of `when`
        ADD packed            boolean,   -- whether the triggers really are
        ADD trigger_version   integer,   -- of the code that made the triggers
        ADD code_digest       text,      -- their functions, as installed
        ADD clause_digest     numeric,   -- their WHEN clauses, as installed
        ADD fingerprint       text;      -- the catalog, as last audited
    FOR target IN
        SELECT stream.*, listed.attnums AS listed, listed.names
        FROM pgevents.streams stream, LATERAL (
            SELECT array_agg(attnum ORDER BY place) AS attnums, array_agg(attname ORDER BY place) AS names
            FROM (SELECT attnum, min(place) AS place
                  FROM unnest(stream.attnums || stream.key || stream.tested) WITH ORDINALITY used (attnum, place)
                  GROUP BY attnum) once
                LEFT JOIN (SELECT attnum, attname FROM pg_attribute
                    WHERE attrelid = stream.relid AND NOT attisdropped) present
                USING (attnum)) listed
        WHERE stream.relid IS NOT NULL
    LOOP
        -- Without all its columns a stream stays broken, and `status` says so.
        IF array_position(target.names, NULL) IS NULL AND pgevents.unfit(target.relid, false) IS NULL
           AND (target.tested IS NULL OR to_regproc('pgevents.when_' || target.id) IS NOT NULL)
        THEN
            EXECUTE format('CREATE TRIGGER pgevents_%s_columns AFTER UPDATE OF %s ON %s
                            EXECUTE FUNCTION pgevents.never_called()', target.id,
                (SELECT string_agg(quote_ident(name), ', ') FROM unnest(target.names) name), target.relid::regclass);
        END IF;
        PERFORM set_config('search_path', substr(setting, length('search_path=') + 1), true)
        FROM pg_proc, unnest(proconfig) setting
        WHERE oid = to_regproc('pgevents.match_' || target.id) AND starts_with(setting, 'search_path=');
        UPDATE pgevents.streams SET condition_schemas = pg_catalog.current_schemas(false)
        WHERE id OPERATOR(pg_catalog.=) target.id AND tested IS NOT NULL;
        PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);

        UPDATE pgevents.streams SET trigger_version = 1, packed = definition @> '{"packed": true}',
            key_places = ARRAY(SELECT array_position(target.listed, attnum) FROM unnest(key) attnum),
            condition_places = ARRAY(SELECT array_position(target.listed, attnum) FROM unnest(tested) attnum)
        WHERE id = target.id;
    END LOOP;
    ALTER TABLE pgevents.streams DROP attnums, DROP key, DROP tested, DROP digest, DROP marks;

    -- A dump leaves out a generated column, and loading it computes the column anew. So the two
    -- times differ from the moment that the data is loaded until a reader has adopted it.
    CREATE FUNCTION pgevents.load_time(adopted_at timestamptz) RETURNS timestamptz
    LANGUAGE sql IMMUTABLE RETURN now();
    ALTER TABLE pgevents.installation DROP era, DROP row_witness, DROP index_witness,
        ADD adopted_at timestamptz NOT NULL DEFAULT now();
    ALTER TABLE pgevents.installation
        ADD loaded_at timestamptz GENERATED ALWAYS AS (pgevents.load_time(adopted_at)) STORED;

    -- Version 1's triggers go with their functions. The end of the script makes new ones.
    FOR target IN
        SELECT oid::regprocedure AS name FROM pg_proc
        WHERE pronamespace = 'pgevents'::regnamespace AND proname ~ '^((capture|encode|match)_[0-9]+|truncated)$'
    LOOP
        EXECUTE format('DROP FUNCTION IF EXISTS %s CASCADE', target.name);
    END LOOP;

    -- Only a role that may put functions in the schema can make a value of this type, which
    -- capture asks for. A restore has made the schema before anything that holds such a value.
    ALTER DOMAIN pgevents.seal DROP CONSTRAINT seal_check;
    ALTER DOMAIN pgevents.seal ADD CONSTRAINT seal_check CHECK (has_schema_privilege('pgevents'::text, 'CREATE'));

    -- These names stay, with other parameters or results.
    DROP FUNCTION IF EXISTS pgevents.repair, pgevents.resume, pgevents.checkout, pgevents.current_rows;
END;
