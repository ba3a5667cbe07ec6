-- The stored format, version 1.

-- The functions refer to one another in any order.
SET check_function_bodies = off;

DO $install$
BEGIN
    PERFORM pg_advisory_xact_lock(x'70670100'::int, 0);
    IF EXISTS (SELECT FROM pg_tables WHERE (schemaname, tablename) = ('pgevents', 'installation')) THEN
        IF pgevents.version() > 1 THEN
            RAISE EXCEPTION 'the pgevents schema is version %, newer than this script (1)', pgevents.version()
                USING HINT = 'Upgrade the pgevents crate.';
        END IF;
        RETURN;
    END IF;

    CREATE SCHEMA IF NOT EXISTS pgevents;

    -- `era` changes when `repair` renumbers transactions. The witnesses tell a restored copy
    -- from the original: see `restored`.
    CREATE TABLE pgevents.installation (
        singleton     boolean PRIMARY KEY DEFAULT true CHECK (singleton),
        id            bigint NOT NULL DEFAULT abs(hashtextextended(gen_random_uuid()::text, 0) / 2),
        era           integer NOT NULL DEFAULT 0,
        row_witness   text,
        index_witness text
    );

    -- PostgreSQL empties an unlogged table after a crash or a promotion, the two events
    -- after which it may hand out a transaction id a second time.
    CREATE UNLOGGED TABLE pgevents.boot (
        singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
        epoch     text NOT NULL
    );

    -- A watched table, or a topic (no definition).
    CREATE TABLE pgevents.streams (
        id         integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        name       text NOT NULL UNIQUE,
        definition jsonb,
        relid      oid,        -- null when not watched
        attnums    smallint[], -- of the current shape's columns
        key        smallint[],
        tested     smallint[], -- the columns that `when` reads
        shape      integer,
        digest     text,       -- the triggers and their functions, as installed
        marks      text[]      -- the catalog, as last audited
    );

    -- The columns of a stream's records. Shapes never change, so events outlive the struct.
    -- A column keeps its id when it is renamed.
    CREATE TABLE pgevents.shapes (
        id         integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        stream     integer NOT NULL REFERENCES pgevents.streams,
        definition jsonb,
        columns    text[] NOT NULL,
        column_ids integer[] NOT NULL,
        types      text[] NOT NULL
    );
    CREATE INDEX shapes_stream ON pgevents.shapes (stream, id);

    CREATE TABLE pgevents.grants (
        stream    integer REFERENCES pgevents.streams,
        privilege text,
        grantee   regrole,
        PRIMARY KEY (stream, privilege, grantee)
    );

    -- An entry holds `n` events, numbered from `seq`; the sequence's step leaves room for them.
    -- `data` is their records, one after the other, in PostgreSQL's row syntax, and `keys` has a
    -- hash for each record. By `op`, an event has these records:
    --   I insert, D delete, C current row: the row        U update: the old row, then the new
    --   M message: (key, payload)     G gap: (reason)     T truncate, R ready: none
    CREATE SEQUENCE pgevents.seq INCREMENT 1024 START 1024 CACHE 1;
    CREATE TABLE pgevents.outbox (
        seq    bigint NOT NULL DEFAULT nextval('pgevents.seq'),
        xid    xid8 NOT NULL DEFAULT pg_current_xact_id(),
        at     timestamptz NOT NULL DEFAULT clock_timestamp(),
        stream integer NOT NULL,
        shape  integer NOT NULL,
        n      integer NOT NULL DEFAULT 1,
        op     "char" NOT NULL,
        kind   text,
        origin text DEFAULT left(nullif(current_setting('pgevents.origin', true), ''), 200),
        keys   bigint[],
        data   text NOT NULL,
        PRIMARY KEY (stream, seq)
    ) WITH (toast_tuple_target = 8160);
    CREATE INDEX outbox_xid ON pgevents.outbox (stream, xid);
    -- Compression would be the writer's largest cost, and truncation by vacuum would block it.
    ALTER TABLE pgevents.outbox ALTER data SET STORAGE EXTERNAL,
        SET (vacuum_truncate = false, toast.vacuum_truncate = false);

    -- Only a role that may write the outbox can make a value of this type: see `capture`.
    CREATE DOMAIN pgevents.seal AS "char" CHECK (has_table_privilege('pgevents.outbox'::text, 'INSERT'));

    -- Snapshots taken by cleanup, so that retention counts from an event's commit.
    CREATE TABLE pgevents.ticks (
        at       timestamptz PRIMARY KEY,
        snapshot pg_snapshot NOT NULL
    );

    -- Cleanup's cursor in a stream, and bounds on what it has removed.
    CREATE TABLE pgevents.sweeps (
        stream   integer PRIMARY KEY REFERENCES pgevents.streams,
        done     pg_snapshot NOT NULL DEFAULT '1:1:',
        upto     pg_snapshot,
        after    bigint NOT NULL DEFAULT 0,
        removed  pg_snapshot NOT NULL DEFAULT '1:1:',
        last_xid xid8,
        last_seq bigint
    );

    CREATE TABLE pgevents.delayed (
        due     timestamptz,
        id      bigint GENERATED ALWAYS AS IDENTITY,
        stream  integer NOT NULL,
        kind    text NOT NULL,
        origin  text,
        key     text,
        payload text NOT NULL,
        PRIMARY KEY (due, id)
    );

    CREATE TABLE pgevents.schedules (
        name      text PRIMARY KEY,
        cron      text NOT NULL,
        time_zone text NOT NULL,
        stream    integer NOT NULL REFERENCES pgevents.streams,
        kind      text NOT NULL,
        key       text,
        payload   text NOT NULL,
        next_at   timestamptz
    );

    CREATE TABLE pgevents.consumers (
        id           integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        name         text NOT NULL UNIQUE,
        streams      integer[] NOT NULL,
        kinds        jsonb NOT NULL, -- {"stream id": [kinds]} for the topics read in part
        partitions   integer NOT NULL DEFAULT 1,
        max_attempts integer NOT NULL DEFAULT 5,
        retry_delay  interval NOT NULL DEFAULT '1 second'
    );

    -- A batch that is out. It is rows of the queue (`ords`), or else up to `size` events after
    -- the cursor, through `last`.
    CREATE TYPE pgevents.lease AS (
        batch uuid, part integer, partitions integer, until timestamptz, holder integer,
        ords bigint[], size integer, last bigint, complete boolean
    );

    -- One row a consumer. `version` is in the key so that the live row is the first one
    -- found, however many dead ones an old snapshot keeps. `head` does the same for the queue.
    CREATE TABLE pgevents.cursors (
        consumer  integer REFERENCES pgevents.consumers ON DELETE CASCADE,
        version   bigint DEFAULT 0,
        done      pg_snapshot NOT NULL,
        upto      pg_snapshot,
        after     bigint NOT NULL DEFAULT 0,
        head      bigint NOT NULL DEFAULT 0,
        leases    pgevents.lease[] NOT NULL DEFAULT '{}',
        last_seen timestamptz,
        PRIMARY KEY (consumer, version)
    ) WITH (toast_tuple_target = 8160);
    -- A lease is saved again after each failure in its batch, and compressing it would cost the most.
    ALTER TABLE pgevents.cursors ALTER leases SET STORAGE EXTERNAL;

    -- One event, copied out of the outbox.
    CREATE TYPE pgevents.event AS (
        seq bigint, xid xid8, at timestamptz, stream integer, shape integer, op "char",
        kind text, origin text, data text, key bigint, old_key bigint, position text
    );

    -- Events behind a consumer's cursor that it has yet to handle: retries, what waits for
    -- them, current rows, and the work of its partitions.
    CREATE TABLE pgevents.queue (
        consumer integer,
        ord      bigint GENERATED ALWAYS AS IDENTITY,
        part     integer NOT NULL,
        waiting  boolean NOT NULL DEFAULT false, -- for `due`, or for an earlier event of its key
        alone    boolean NOT NULL DEFAULT false, -- was in a batch whose worker died
        attempts integer NOT NULL DEFAULT 0,
        due      timestamptz,
        error    text,
        LIKE pgevents.event,
        PRIMARY KEY (consumer, ord)
    );
    CREATE INDEX queue_ready ON pgevents.queue (consumer, part, ord) WHERE NOT waiting;
    CREATE INDEX queue_due ON pgevents.queue (consumer, due) WHERE due IS NOT NULL;
    CREATE INDEX queue_key ON pgevents.queue (consumer, key, ord) WHERE key IS NOT NULL;
    CREATE INDEX queue_old_key ON pgevents.queue (consumer, old_key, ord) WHERE old_key IS NOT NULL;
    CREATE INDEX queue_fence ON pgevents.queue (consumer, ord) WHERE op IN ('T', 'R');

    CREATE TABLE pgevents.dead (
        consumer  integer REFERENCES pgevents.consumers ON DELETE CASCADE,
        id        bigint GENERATED ALWAYS AS IDENTITY,
        failed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
        attempts  integer NOT NULL,
        error     text NOT NULL,
        LIKE pgevents.event,
        PRIMARY KEY (consumer, id)
    );

    -- Entries as three strings, which cost the server and the client less than rows or arrays.
    -- Each entry has a `head`, a note, which is the record (kind, origin, attempts, position) or
    -- the start of it, and its data.
    CREATE TYPE pgevents.page AS (heads bytea, notes bytea, data bytea);

    -- What a live reader gets: see `next_page`.
    CREATE TYPE pgevents.reading AS (
        epoch text, upto text, at timestamptz, last bigint, complete boolean, lost integer[], page pgevents.page
    );

    -- To take records apart in SQL: `watch` adds one for each number of columns.
    CREATE TYPE pgevents.fields_1 AS (f1 text);
    CREATE TYPE pgevents.fields_2 AS (f1 text, f2 text);

    INSERT INTO pgevents.installation DEFAULT VALUES;
END
$install$;

CREATE OR REPLACE FUNCTION pgevents.version() RETURNS integer LANGUAGE sql STABLE AS 'SELECT 1';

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

-- The doorbell. A transaction that ran NOTIFY holds a cluster-wide lock through its commit, so
-- writers ring only while a reader sleeps. A sleeping reader holds advisory locks that writers
-- fail to share. Each lock stands for a lane of streams and a two-second slot in which the
-- writer's transaction began, so the locks of a frozen reader stop mattering by themselves.

CREATE OR REPLACE FUNCTION pgevents.bell_key(stream integer, began timestamptz) RETURNS bigint
LANGUAGE sql STABLE
RETURN ((x'70670000'::int + stream % 16)::bigint << 32) + (date_part('epoch', began) / 2)::bigint;

-- Readers hold slots that reach one second back, so an older transaction always rings.
CREATE OR REPLACE FUNCTION pgevents.reader_sleeps(stream integer) RETURNS boolean LANGUAGE sql
RETURN clock_timestamp() - now() > interval '1 second'
    OR NOT pg_try_advisory_xact_lock_shared(pgevents.bell_key(stream, now()));

-- NOTIFY would make PREPARE TRANSACTION fail, and any commit once its queue is full.
CREATE OR REPLACE FUNCTION pgevents.bell_works() RETURNS boolean LANGUAGE sql
RETURN current_setting('max_prepared_transactions') = '0' AND pg_notification_queue_usage() < 0.5;

CREATE OR REPLACE FUNCTION pgevents.ring(stream integer) RETURNS boolean LANGUAGE sql
RETURN CASE WHEN pgevents.bell_works() THEN pg_notify('pgevents', stream::text) IS NULL ELSE false END;

-- Takes the locks for `streams`, never waiting, and lets go of the others in `held`. `armed`
-- says that every writer will ring, whether for this session's locks or another reader's.
CREATE OR REPLACE FUNCTION pgevents.arm(streams integer[], INOUT held bigint[], OUT armed boolean)
LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    wanted bigint[] := ARRAY(
        SELECT DISTINCT pgevents.bell_key(s, now + make_interval(secs => shift))
        FROM unnest(streams) s, unnest(ARRAY[-1, 0, 2]) shift);
    key bigint;
BEGIN
    IF EXISTS (SELECT unnest(held) >> 32 EXCEPT SELECT unnest(wanted) >> 32) THEN
        PERFORM pgevents.ring(0); -- for the readers that sleep under the lanes given up
    END IF;
    FOREACH key IN ARRAY held LOOP
        CONTINUE WHEN key = ANY (wanted);
        PERFORM pg_advisory_unlock(key);
        held := array_remove(held, key);
    END LOOP;

    armed := true;
    FOREACH key IN ARRAY wanted LOOP
        CONTINUE WHEN key = ANY (held);
        IF pg_try_advisory_lock(key) THEN
            held := held || key;
        ELSIF pg_try_advisory_lock_shared(key) THEN
            PERFORM pg_advisory_unlock_shared(key);
            armed := false; -- a silent writer has yet to finish
        END IF;
    END LOOP;
END $$;

-- Whether commits are queueing for NOTIFY's lock. With a slow disk they do at a low rate.
CREATE OR REPLACE FUNCTION pgevents.bell_contended() RETURNS boolean LANGUAGE sql AS $$
    SELECT EXISTS (SELECT FROM pg_locks
                   WHERE locktype = 'object' AND classid = 'pg_database'::regclass AND objid = 0 AND NOT granted)
$$;

-- Capture: the triggers and functions that copy a table's changes into the outbox.
--
-- Rows are captured in an AFTER trigger's WHEN clause, which PostgreSQL evaluates the moment a
-- row changes. The trigger's own function would run at the end of the statement, after other
-- triggers may have changed the same rows again. The clause also makes the trigger depend on
-- each captured column, so PostgreSQL follows renames and refuses what would break writes.
-- Every writer must be able to execute the capture function; what keeps them from calling it
-- with invented rows is its first argument, a `seal` made when the trigger was.

CREATE OR REPLACE FUNCTION pgevents.never_called() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';

CREATE OR REPLACE FUNCTION pgevents.record_gap(s pgevents.streams, reason text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO pgevents.outbox (stream, shape, op, data, origin) VALUES (s.id, s.shape, 'G', ROW(reason)::text, NULL);
    SELECT pgevents.ring(s.id);
$$;

CREATE OR REPLACE FUNCTION pgevents.truncated() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    s pgevents.streams := (SELECT t FROM pgevents.streams t
                           WHERE id = TG_ARGV[0]::integer AND (relid = TG_RELID OR pgevents.restored()));
BEGIN
    IF s.definition -> 'on' ? 'truncate' AND NOT pgevents.muted(s.id) THEN
        INSERT INTO pgevents.outbox (stream, shape, op, data) VALUES (s.id, s.shape, 'T', '');
        PERFORM pgevents.ring(s.id);
    END IF;
    -- The partitions have new files, which the audit would take for their own truncation.
    UPDATE pgevents.streams
    SET marks = s.marks[1:1] || ARRAY(SELECT mark FROM pgevents.marks(s.id, s.relid) WHERE partition)
    WHERE id = s.id AND (SELECT relkind FROM pg_class WHERE oid = TG_RELID) = 'p';
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION pgevents.column_list(alias text, columns text[]) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(string_agg(format('%s.%I', alias, c), ', ' ORDER BY i), '')
    FROM unnest(columns) WITH ORDINALITY u (c, i)
$$;

-- SQL for the hash of a key, given its values. A lone integer, the usual key, is not made text first.
CREATE OR REPLACE FUNCTION pgevents.key_sql(s pgevents.streams, list text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format(CASE WHEN cardinality(s.key) = 1 AND pgevents.column_type(s.relid, s.key[1]) IN ('smallint', 'integer', 'bigint')
                       THEN 'pg_catalog.hashint8extended(coalesce(%s::pg_catalog.int8, 0), %s)'
                       ELSE 'pg_catalog.hashtextextended(ROW(%s)::pg_catalog.text, %s)' END, list, s.id)
$$;

-- SET clauses that keep the writer's settings out of these columns' text. Each one costs every
-- write, so types get only those that they read.
CREATE OR REPLACE FUNCTION pgevents.pinned_settings(relid oid, columns text[], key text[]) RETURNS text
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE used (type, in_key) AS (
        SELECT atttypid, attname = ANY (key) FROM pg_attribute WHERE attrelid = relid AND attname = ANY (columns || key)
        UNION
        SELECT inner_type, in_key FROM used JOIN pg_type t ON t.oid = used.type,
            unnest(ARRAY[t.typbasetype, t.typelem]) inner_type WHERE inner_type <> 0
    )
    SELECT coalesce(string_agg(DISTINCT ' SET ' || setting, ''), '')
    FROM used JOIN pg_type t ON t.oid = used.type, (VALUES
        ('DateStyle = ISO', '{date,timestamp,timestamptz}'::regtype[], false),
        ('IntervalStyle = postgres', '{interval}', false),
        ('extra_float_digits = 1', '{float4,float8}', false),
        ('lc_monetary = "C"', '{money}', false),
        ('search_path = pg_catalog, pg_temp', '{}', false),
        -- Any value of these two reads back the same, but a key must always hash alike.
        ('TimeZone = UTC', '{timestamptz}', true),
        ('bytea_output = hex', '{bytea}', true)) pin (setting, types, key_only)
    WHERE (in_key OR NOT key_only) AND t.typtype NOT IN ('d', 'e') AND t.typcategory <> 'A'
      AND (t.oid = ANY (types::oid[]) OR t.oid <> ALL ('{bool,int2,int4,int8,numeric,text,varchar,bpchar,uuid,json,jsonb,
            inet,time,timetz,date,timestamp,timestamptz,interval,float4,float8,money,bytea}'::regtype[]::oid[]))
$$;

-- The statements that append an entry. Row capture runs under the writer's search_path, since
-- pinning it would slow every write: it qualifies each name, type and operator instead.
CREATE OR REPLACE FUNCTION pgevents.append_sql(s pgevents.streams, entries text) RETURNS text LANGUAGE sql STABLE AS $f$
    SELECT format($$
        INSERT INTO pgevents.outbox (stream, shape, n, op, keys, data) %2$s;
        IF pgevents.reader_sleeps(%1$s) THEN
            rang := pgevents.ring(%1$s);
        END IF;$$, s.id, entries)
$f$;

CREATE OR REPLACE FUNCTION pgevents.is_muted(stream integer) RETURNS boolean LANGUAGE sql STABLE
RETURN current_setting('pgevents.mute', true) IS NOT NULL AND pgevents.muted(stream);

-- Makes the struct's `when` a function of the columns that it reads, and returns their names.
CREATE OR REPLACE FUNCTION pgevents.create_match(s pgevents.streams) RETURNS text[] LANGUAGE plpgsql AS $f$
DECLARE
    condition text := s.definition ->> 'when';
    columns text[];
    parameters text;
    pairs text;
BEGIN
    EXECUTE format(E'CREATE VIEW pgevents.condition_%s AS SELECT FROM %s WHERE (%s\n)', s.id, s.relid::regclass, condition);
    SELECT coalesce(array_agg(attname), '{}'), string_agg(format_type(atttypid, NULL), ', '),
           string_agg(format('$%s %s AS %I', i, 'COLLATE ' || nullif(attcollation, 0)::regcollation, attname), ', ')
    INTO columns, parameters, pairs
    FROM (SELECT a.*, row_number() OVER (ORDER BY attnum) AS i FROM pg_attribute a
          WHERE attrelid = s.relid AND attnum IN (
              SELECT refobjsubid FROM pg_depend d JOIN pg_rewrite r ON (d.classid, d.objid) = (r.tableoid, r.oid)
              WHERE r.ev_class = format('pgevents.condition_%s', s.id)::regclass AND refobjid = s.relid)) a;
    EXECUTE format('DROP VIEW pgevents.condition_%s', s.id);

    EXECUTE format(E'CREATE FUNCTION pgevents.when_%s(%s) RETURNS boolean LANGUAGE sql STABLE
                     RETURN (SELECT (%s\n) IS TRUE FROM (SELECT %s) %I)',
                   s.id, parameters, condition, pairs, s.definition ->> 'table');
    -- A condition that fails must neither fail the write nor hide the row.
    EXECUTE format($$CREATE FUNCTION pgevents.match_%1$s(pgevents.seal[] %2$s) RETURNS boolean
        LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path FROM CURRENT
        SET TimeZone = UTC SET DateStyle = 'ISO, MDY' AS %3$L$$, s.id, ', ' || parameters, format($$
        BEGIN
            RETURN CASE WHEN $1[1] IS NOT NULL THEN pgevents.when_%s(%s) END;
        EXCEPTION WHEN OTHERS THEN
            RETURN true;
        END$$, s.id, (SELECT string_agg('$' || i + 1, ', ') FROM generate_subscripts(columns, 1) i)));
    RETURN columns;
END $f$;

-- SQL for "the row `alias` passes `when`", given the columns that it reads.
CREATE OR REPLACE FUNCTION pgevents.match_sql(stream integer, alias text, columns text[]) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN columns IS NULL THEN 'true' ELSE format('pgevents.match_%s(%s)', stream,
        concat_ws(', ', '''{t}''::pgevents.seal[]', nullif(pgevents.column_list(alias, columns), ''))) END
$$;

CREATE OR REPLACE FUNCTION pgevents.create_row_triggers(
    s pgevents.streams, columns text[], key text[], tested text[], settings text) RETURNS void
LANGUAGE plpgsql AS $f$
DECLARE
    header text := format($$CREATE FUNCTION pgevents.capture_%s(seal pgevents.seal[], %%s) RETURNS boolean
                            LANGUAGE plpgsql SECURITY DEFINER %s AS %%L$$, s.id, settings);
    -- PostgreSQL parses the clause anew for each statement, so it is kept small: the seal also
    -- names the operation, and a key among the captured columns is not passed a second time.
    key_apart boolean := NOT key <@ columns;
    row_sql text := 'ROW(%s)' || CASE WHEN key_apart THEN ', ROW(%s)' ELSE '' END;
    parameters text := '%1$s record' || CASE WHEN key_apart THEN ', %1$s_key record' ELSE '' END;
    key_sql text := pgevents.key_sql(s, array_to_string(ARRAY(
        SELECT CASE WHEN key_apart THEN '%1$s_key.f' || array_position(key, k) ELSE '%1$s.f' || array_position(columns, k) END
        FROM unnest(key) k), ', '));
    call text := format('pgevents.capture_%s(''{%%s}''::pgevents.seal[], %%s)', s.id);
    old text := format(row_sql, pgevents.column_list('old', columns), pgevents.column_list('old', key));
    new text := format(row_sql, pgevents.column_list('new', columns), pgevents.column_list('new', key));
    inserted text := format(call, 'I', new);
    deleted text := format(call, 'D', old);
    updated text := format(call, 'U', old || ', ' || new);
    update_of text[] := pgevents.strings(s.definition -> 'update_of');
    operation text;
BEGIN
    EXECUTE format(header, format(parameters, 'r'), format($$
    DECLARE
        rang boolean;
    BEGIN
        IF seal[1] IS NOT NULL AND NOT pgevents.is_muted(%s) THEN %s
        END IF;
        RETURN NULL;
    END$$, s.id, pgevents.append_sql(s, format('VALUES (%s, %s, 1, seal[1], ARRAY[%s], r)', s.id, s.shape, format(key_sql, 'r')))));

    EXECUTE format(header, format(parameters, 'old') || ', ' || format(parameters, 'new'), format($$
    DECLARE
        before pg_catalog.text := old;
        after pg_catalog.text := new;
        rang boolean;
    BEGIN
        IF seal[1] IS NOT NULL AND before OPERATOR(pg_catalog.<>) after AND NOT pgevents.is_muted(%s) THEN %s
        END IF;
        RETURN NULL;
    END$$, s.id, pgevents.append_sql(s, format('VALUES (%s, %s, 1, ''U'', ARRAY[%s, %s], before OPERATOR(pg_catalog.||) after)',
                                               s.id, s.shape, format(key_sql, 'old'), format(key_sql, 'new')))));

    IF update_of <> '{}' THEN
        updated := format('CASE WHEN record_image_ne(ROW(%s), ROW(%s)) THEN %s END',
            pgevents.column_list('old', update_of), pgevents.column_list('new', update_of), updated);
    END IF;
    IF tested IS NOT NULL THEN
        old := pgevents.match_sql(s.id, 'old', tested);
        new := pgevents.match_sql(s.id, 'new', tested);
        inserted := format('CASE WHEN %s THEN %s END', new, inserted);
        updated := format('CASE WHEN %s THEN CASE WHEN %s THEN %s ELSE %s END ELSE %s END',
                          old, new, updated, deleted, inserted);
        deleted := format('CASE WHEN %s THEN %s END', old, deleted);
    END IF;
    -- A row that moves between partitions is a delete and an insert. For the sake of foreign
    -- keys PostgreSQL also offers it as an update of the parent, whose rows have no table.
    IF (SELECT relkind FROM pg_class WHERE oid = s.relid) = 'p' THEN
        updated := format('CASE WHEN new.tableoid <> 0 THEN %s END', updated);
    END IF;

    FOREACH operation IN ARRAY array_remove(pgevents.strings(s.definition -> 'on'), 'truncate') LOOP
        EXECUTE format('CREATE TRIGGER pgevents_%s_%2$s AFTER %2$s ON %3$s FOR EACH ROW WHEN (%4$s)
                        EXECUTE FUNCTION pgevents.never_called()', s.id, operation, s.relid::regclass,
            CASE operation WHEN 'insert' THEN inserted WHEN 'update' THEN updated ELSE deleted END);
    END LOOP;
END $f$;

-- Capture for `packed` structs.

-- Statement triggers that put up to 64 events in an entry. An update's two transition tables
-- are filled in step, so they pair by position.
CREATE OR REPLACE FUNCTION pgevents.create_packed_triggers(
    s pgevents.streams, columns text[], key text[], tested text[], settings text) RETURNS void
LANGUAGE plpgsql AS $f$
DECLARE
    update_of text[] := pgevents.strings(s.definition -> 'update_of');
    side text := format('SELECT e.*, %%2$s FROM %%1$s_rows r, pgevents.encode_%s(r.*) e', s.id);
    -- A pack is a 16 KiB stretch of the running total, in which each event weighs at least 256
    -- bytes. One that `when` made of an update weighs it all, and so begins a pack of its own.
    pack text := format($$SELECT %s, %s, count(*), op, %%s, string_agg(data, '')
        FROM (SELECT *, total / 16384 AS pack
              FROM (SELECT *, sum(greatest(octet_length(data), CASE WHEN op = 'U' OR TG_OP <> 'UPDATE' THEN 256 ELSE 16384 END))
                                  OVER (ROWS UNBOUNDED PRECEDING) AS total
                    FROM (%%s OFFSET 0) e WHERE data IS NOT NULL) e
              ORDER BY pack, op, total) e
        GROUP BY pack, op ORDER BY pack, op$$, s.id, s.shape);
    operation text;
BEGIN
    -- A SQL-standard body follows renames, as the WHEN clause of a row trigger does.
    EXECUTE format($$CREATE FUNCTION pgevents.encode_%1$s(r %2$s) RETURNS TABLE (data text, key bigint, watched text)
        LANGUAGE sql STABLE BEGIN ATOMIC
            SELECT CASE WHEN %3$s THEN ROW(%4$s)::text END, %5$s, %6$s;
        END$$, s.id, s.relid::regclass, pgevents.match_sql(s.id, 'r', tested),
        pgevents.column_list('r', columns), pgevents.key_sql(s, pgevents.column_list('r', key)),
        CASE WHEN update_of = '{}' THEN 'NULL::text' ELSE format('ROW(%s)::text', pgevents.column_list('r', update_of)) END);

    -- The plans are made for the first statement, and must suit one of any size.
    EXECUTE format($$CREATE FUNCTION pgevents.capture_%s() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER %s
                     SET search_path = pg_catalog, pg_temp SET jit = off SET work_mem = '32MB'
                     SET enable_nestloop = off SET enable_hashjoin = off SET enable_hashagg = off AS %L$$, s.id,
        replace(settings, ' SET search_path = pg_catalog, pg_temp', ''), format($$
    DECLARE
        rang boolean;
    BEGIN
        IF pgevents.is_muted(%s) THEN
            RETURN NULL;
        ELSIF TG_OP = 'INSERT' THEN %s
        ELSIF TG_OP = 'DELETE' THEN %s
        ELSE %s
        END IF;
        RETURN NULL;
    END$$, s.id,
        pgevents.append_sql(s, format(pack, 'array_agg(key)', format(side, 'new', '''I''::"char" AS op'))),
        pgevents.append_sql(s, format(pack, 'array_agg(key)', format(side, 'old', '''D''::"char" AS op'))),
        pgevents.append_sql(s, format(pack, 'ARRAY(SELECT unnest(array_agg(keys)))', format($$
            SELECT CASE WHEN o.data IS NULL THEN 'I' WHEN n.data IS NULL THEN 'D' ELSE 'U'::"char" END AS op,
                   coalesce(o.data || n.data, o.data, n.data) AS data,
                   CASE WHEN o.data IS NULL THEN ARRAY[n.key] WHEN n.data IS NULL THEN ARRAY[o.key] ELSE ARRAY[o.key, n.key] END AS keys
            FROM (%s) o JOIN (%s) n USING (i)
            WHERE (o.data = n.data OR o.watched = n.watched AND o.data IS NOT NULL AND n.data IS NOT NULL) IS NOT TRUE
            ORDER BY i$$, format(side, 'old', 'row_number() OVER (ROWS CURRENT ROW) AS i'),
                          format(side, 'new', 'row_number() OVER (ROWS CURRENT ROW) AS i'))))));

    -- The WHEN clause makes DROP ... CASCADE take the trigger along with the encoder.
    FOREACH operation IN ARRAY array_remove(pgevents.strings(s.definition -> 'on'), 'truncate') LOOP
        EXECUTE format('CREATE TRIGGER pgevents_%1$s_%2$s AFTER %2$s ON %3$s REFERENCING %4$s %5$s FOR EACH STATEMENT
                        WHEN (%6$L::regproc IS NOT NULL) EXECUTE FUNCTION pgevents.capture_%1$s()',
            s.id, operation, s.relid::regclass,
            CASE WHEN operation <> 'insert' THEN 'OLD TABLE old_rows' END,
            CASE WHEN operation <> 'delete' THEN 'NEW TABLE new_rows' END, 'pgevents.encode_' || s.id);
    END LOOP;
END $f$;

-- What the catalog says of a struct's table, and of a stream's triggers.

CREATE OR REPLACE FUNCTION pgevents.strings(list jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT jsonb_array_elements_text(list))
$$;

CREATE OR REPLACE FUNCTION pgevents.column_names(relid oid, attnums smallint[]) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT a.attname::text FROM unnest(attnums) WITH ORDINALITY u (attnum, i)
                 LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (relid, u.attnum) AND NOT a.attisdropped ORDER BY i)
$$;

CREATE OR REPLACE FUNCTION pgevents.column_number(relid oid, name text) RETURNS smallint LANGUAGE sql STABLE AS $$
    SELECT attnum FROM pg_attribute WHERE attrelid = relid AND attname = column_number.name AND attnum > 0
$$;

CREATE OR REPLACE FUNCTION pgevents.column_numbers(relid oid, names text[]) RETURNS smallint[]
LANGUAGE sql STABLE STRICT AS $$
    SELECT ARRAY(SELECT pgevents.column_number(relid, name) FROM unnest(names) name)
$$;

-- The type that a column's text is cast to: the base of a domain, as a query would return it,
-- and without a length, which would cut a value that was captured after the column grew.
CREATE OR REPLACE FUNCTION pgevents.column_type(relid oid, attnum smallint) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE chain AS (
        SELECT t.oid, t.typbasetype FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        WHERE (a.attrelid, a.attnum) = (relid, column_type.attnum)
        UNION ALL
        SELECT t.oid, t.typbasetype FROM chain JOIN pg_type t ON t.oid = chain.typbasetype
    )
    SELECT format_type(oid, -1) FROM chain WHERE typbasetype = 0
$$;

CREATE OR REPLACE FUNCTION pgevents.table_of(definition jsonb) RETURNS oid LANGUAGE plpgsql STABLE AS $$
DECLARE
    relid oid := (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                  WHERE (n.nspname, c.relname) = (definition ->> 'schema', definition ->> 'table'));
BEGIN
    IF relid IS NULL THEN
        PERFORM pgevents.fail('PE002', format('table %I.%I does not exist', definition ->> 'schema', definition ->> 'table'),
            'Create it in an earlier migration, or name the right one in #[pg_event(schema = "...", table = "...")].');
    END IF;
    RETURN relid;
END $$;

-- The struct's columns that the table has; it may lack only the optional ones.
CREATE OR REPLACE FUNCTION pgevents.captured_columns(relid oid, definition jsonb) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    columns text[] := pgevents.strings(definition -> 'columns');
    name text;
BEGIN
    FOREACH name IN ARRAY columns || pgevents.strings(definition -> 'key') LOOP
        CONTINUE WHEN pgevents.column_number(relid, name) IS NOT NULL;
        IF (definition -> 'optional' ? name) IS NOT TRUE OR definition -> 'key' ? name OR definition -> 'update_of' ? name THEN
            PERFORM pgevents.fail('PE002', format('table %s has no column %I', relid::regclass, name),
                'Add the column in an earlier migration, or give the field #[sqlx(rename = "...")] or #[sqlx(skip)].');
        END IF;
        columns := array_remove(columns, name);
    END LOOP;
    RETURN columns;
END $$;

CREATE OR REPLACE FUNCTION pgevents.key_columns(relid oid, definition jsonb) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN definition ? 'key' THEN pgevents.strings(definition -> 'key') ELSE pgevents.column_names(relid,
        (SELECT conkey FROM pg_constraint WHERE conrelid = relid AND contype = 'p')) END
$$;

-- Why triggers on this table would miss or misorder changes, if they would.
CREATE OR REPLACE FUNCTION pgevents.unfit(relid oid, packed boolean) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN relkind NOT IN ('r', 'p') OR relpersistence = 't' THEN 'it is not a permanent table'
        WHEN relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = relid)
            THEN 'other tables inherit from it, and their rows do not fire its triggers'
        WHEN packed IS NOT TRUE THEN NULL
        WHEN relkind = 'p' OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = relid)
            THEN '`packed` misses rows that are written through a parent or to a partition'
        WHEN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = relid AND NOT tgisinternal AND tgname !~ '^pgevents_\d+_')
            THEN '`packed` cannot order the changes that the table''s other triggers may make'
        WHEN EXISTS (SELECT FROM pg_constraint WHERE conrelid = relid AND confrelid = relid)
            THEN '`packed` cannot order the changes that its foreign key to itself may make'
        WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = relid AND attgenerated = 'v')
            THEN '`packed` cannot see its virtual generated columns'
        WHEN EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = relid)
            THEN '`packed` misses rows that arrive by logical replication'
        END
    FROM pg_class WHERE oid = relid
$$;

CREATE OR REPLACE FUNCTION pgevents.functions_of(stream integer) RETURNS SETOF pg_proc LANGUAGE sql STABLE AS $$
    SELECT p.* FROM pg_proc p
    WHERE p.pronamespace = 'pgevents'::regnamespace AND p.proname = ANY (ARRAY[
        'capture_' || stream, 'encode_' || stream, 'match_' || stream, 'when_' || stream]::name[])
$$;

CREATE OR REPLACE FUNCTION pgevents.triggers_of(stream integer, relid oid) RETURNS SETOF pg_trigger
LANGUAGE sql STABLE AS $$
    SELECT t.* FROM pg_trigger t WHERE t.tgrelid = relid AND starts_with(t.tgname, 'pgevents_' || stream || '_')
$$;

-- Starting, changing and stopping capture. These run with the rights of the migration.

CREATE OR REPLACE FUNCTION pgevents.drop_triggers(s pgevents.streams) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) FROM pgevents.triggers_of(s.id, s.relid)
        UNION ALL
        SELECT format('DROP FUNCTION IF EXISTS %s CASCADE', oid::regprocedure) FROM pgevents.functions_of(s.id)
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

-- Finds or adds the shape that `definition` has on `relid`; `s` is the stream as it was.
CREATE OR REPLACE FUNCTION pgevents.shape_for(s pgevents.streams, relid oid, definition jsonb, columns text[])
RETURNS integer LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    previous pgevents.shapes := (SELECT h FROM pgevents.shapes h WHERE h.id = s.shape);
    unused integer := (SELECT coalesce(max(i), 0) FROM pgevents.shapes h, unnest(h.column_ids) i WHERE h.stream = s.id);
    ids integer[];
    types text[];
    shape integer;
BEGIN
    SELECT array_agg(previous.column_ids[CASE WHEN relid = s.relid THEN array_position(s.attnums, attnum) END] ORDER BY i),
           array_agg(pgevents.column_type(relid, attnum) ORDER BY i)
    INTO ids, types
    FROM unnest(columns) WITH ORDINALITY u (name, i), pgevents.column_number(relid, name) attnum;
    -- A column that was dropped and added again, or left the struct for a while, is known by name.
    FOR i IN 1..cardinality(columns) LOOP
        ids[i] := coalesce(ids[i], (
            SELECT known.id FROM pgevents.shapes h, unnest(h.columns, h.column_ids) known (name, id)
            WHERE h.stream = s.id AND known.name = columns[i] AND array_position(ids, known.id) IS NULL
            ORDER BY h.id DESC LIMIT 1), unused + i);
    END LOOP;

    IF (previous.definition, previous.columns, previous.column_ids, previous.types) = (definition, columns, ids, types) THEN
        RETURN previous.id;
    END IF;
    INSERT INTO pgevents.shapes (stream, definition, columns, column_ids, types)
    VALUES (s.id, definition, columns, ids, types) RETURNING id INTO shape;
    -- With this type, SQL can take a record apart.
    IF to_regtype('pgevents.fields_' || cardinality(columns)) IS NULL THEN
        EXECUTE format('CREATE TYPE pgevents.fields_%s AS (%s)', cardinality(columns),
            (SELECT string_agg(format('f%s text', i), ', ') FROM generate_subscripts(columns, 1) i));
    END IF;
    RETURN shape;
END $$;

-- Replaces a stream's triggers. The table's lock keeps writers out until the commit.
CREATE OR REPLACE FUNCTION pgevents.install_triggers(s pgevents.streams, relid oid, definition jsonb)
RETURNS pgevents.streams LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    packed boolean := definition @> '{"packed": true}';
    columns text[] := pgevents.captured_columns(relid, definition);
    key text[] := pgevents.key_columns(relid, definition);
    settings text := pgevents.pinned_settings(relid, columns, key);
    tested text[];
    statement text;
BEGIN
    IF pgevents.unfit(relid, packed) IS NOT NULL THEN
        PERFORM pgevents.fail('PE002', format('cannot watch %s: %s', relid::regclass, pgevents.unfit(relid, packed)),
            CASE WHEN packed THEN 'Remove `packed` from #[pg_event].' ELSE 'Watch an ordinary or partitioned table.' END);
    ELSIF columns = '{}' THEN
        PERFORM pgevents.fail('PE002', format('table %s has none of the struct''s columns', relid::regclass),
            'Check the table''s name and the fields'' names.');
    END IF;
    PERFORM pgevents.drop_triggers(s);

    s.shape := pgevents.shape_for(s, relid, definition, columns);
    s.relid := relid;
    s.definition := definition;
    IF definition ? 'when' THEN
        tested := pgevents.create_match(s);
    END IF;
    s.attnums := pgevents.column_numbers(relid, columns);
    s.key := pgevents.column_numbers(relid, key);
    s.tested := pgevents.column_numbers(relid, tested);
    IF packed THEN
        PERFORM pgevents.create_packed_triggers(s, columns, key, tested, settings);
    ELSE
        PERFORM pgevents.create_row_triggers(s, columns, key, tested, settings);
    END IF;
    EXECUTE format('CREATE TRIGGER pgevents_%1$s_truncate AFTER TRUNCATE ON %2$s EXECUTE FUNCTION pgevents.truncated(%1$s)',
                   s.id, relid::regclass);

    FOR statement IN
        -- ALWAYS: also under session_replication_role = replica, as in logical replication.
        SELECT format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', relid::regclass, tgname) FROM pgevents.triggers_of(s.id, relid)
        UNION ALL
        SELECT format('ALTER FUNCTION %s OWNER TO %s', oid::regprocedure,
                      (SELECT relowner::regrole FROM pg_class WHERE oid = 'pgevents.outbox'::regclass))
        FROM pgevents.functions_of(s.id)
    LOOP
        EXECUTE statement;
    END LOOP;
    PERFORM pgevents.set_public(oid, proargtypes[0] = 'pgevents.seal[]'::regtype) FROM pgevents.functions_of(s.id);

    UPDATE pgevents.streams t
    SET (definition, relid, attnums, key, tested, shape) = (s.definition, s.relid, s.attnums, s.key, s.tested, s.shape),
        digest = pgevents.digest(s.id, s.relid), marks = ARRAY(SELECT mark FROM pgevents.marks(s.id, s.relid))
    WHERE t.id = s.id;
    RETURN s;
END $$;

CREATE OR REPLACE FUNCTION pgevents.add_stream(name text, definition jsonb) RETURNS pgevents.streams
LANGUAGE plpgsql AS $$
DECLARE
    s pgevents.streams;
BEGIN
    PERFORM pgevents.check_name('stream name', name);
    IF NOT EXISTS (SELECT FROM pgevents.streams t WHERE t.name = add_stream.name) THEN
        WITH added AS (
            INSERT INTO pgevents.streams (name, definition) VALUES (add_stream.name, add_stream.definition)
            ON CONFLICT DO NOTHING RETURNING id)
        INSERT INTO pgevents.sweeps (stream) SELECT id FROM added;
    END IF;
    s := pgevents.stream_named(name);
    IF (s.definition IS NULL) <> (definition IS NULL) THEN
        PERFORM pgevents.fail('22023', format('%L is already the name of %s', name,
            CASE WHEN definition IS NULL THEN 'a table''s stream' ELSE 'a topic' END), 'Choose another name.');
    END IF;
    RETURN s;
END $$;

-- What a struct's TRIGGER_SQL calls. It runs no DDL when the triggers are as they should be.
CREATE OR REPLACE FUNCTION pgevents.watch(definition jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    relid oid := pgevents.table_of(definition);
    s pgevents.streams;
    was pgevents.streams;
BEGIN
    PERFORM pg_advisory_xact_lock(x'70670100'::int, 0), pgevents.epoch();
    s := pgevents.add_stream(definition ->> 'stream', definition);
    IF s.definition = definition AND pgevents.misfit(s, definition) IS NULL
       AND s.key = pgevents.column_numbers(relid, pgevents.key_columns(relid, definition))
       AND NOT EXISTS (SELECT FROM pgevents.triggers_of(s.id, relid) WHERE tgenabled <> 'A') THEN
        RETURN;
    END IF;

    IF pgevents.unfit(relid, false) IS NULL THEN
        EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', relid::regclass);
    END IF;
    PERFORM pgevents.audit(ARRAY[s.id]);
    was := s;
    IF was.shape IS NOT NULL AND (was.relid IS DISTINCT FROM relid OR pgevents.fault(was) IS NOT NULL) THEN
        PERFORM pgevents.record_gap(pgevents.install_triggers(s, relid, definition),
            'changes were not captured for a time; the triggers are now in place again');
    ELSIF was.definition ->> 'when' IS DISTINCT FROM definition ->> 'when' THEN
        PERFORM pgevents.record_gap(pgevents.install_triggers(s, relid, definition),
            'the `when` condition changed, and rows entered or left the stream with no event');
    ELSE
        PERFORM pgevents.install_triggers(s, relid, definition);
    END IF;
END $$;

-- Stops capture. The stream's events, consumers and dead letters stay.
CREATE OR REPLACE FUNCTION pgevents.unwatch(stream text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    s pgevents.streams := (SELECT t FROM pgevents.streams t WHERE name = stream AND relid IS NOT NULL);
BEGIN
    IF s.id IS NOT NULL THEN
        PERFORM pgevents.drop_triggers(s), pgevents.record_gap(s, 'the table is no longer watched');
        UPDATE pgevents.streams SET relid = NULL, marks = NULL WHERE id = s.id;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgevents.set_unlogged(unlogged boolean) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    PERFORM pgevents.epoch();
    EXECUTE 'ALTER TABLE pgevents.outbox SET ' || CASE WHEN unlogged THEN 'UNLOGGED' ELSE 'LOGGED' END;
END $$;

-- Changing the columns that triggers depend on.

-- A stream's definition with the names that its columns have now. One that was dropped leaves
-- the capture as an optional one would.
CREATE OR REPLACE FUNCTION pgevents.present_definition(s pgevents.streams) RETURNS jsonb LANGUAGE sql STABLE AS $$
    WITH known AS (
        SELECT u.* FROM pgevents.shapes h, unnest(h.columns, pgevents.column_names(s.relid, s.attnums)) u (name, now)
        WHERE h.id = s.shape
        UNION
        SELECT * FROM unnest(pgevents.strings(s.definition -> 'key'), pgevents.column_names(s.relid, s.key))
        WHERE s.definition ? 'key'
    ), listed AS (
        SELECT list, coalesce(now, name) AS name, min(i) AS i
        FROM unnest('{columns,optional,key,update_of}'::text[]) list,
            unnest(pgevents.strings(s.definition -> list) || ARRAY(SELECT name FROM known WHERE list = 'optional' AND now IS NULL))
                WITH ORDINALITY u (name, i) LEFT JOIN known USING (name)
        GROUP BY 1, 2)
    SELECT s.definition || jsonb_object_agg(list, names)
    FROM (SELECT list, jsonb_agg(name ORDER BY i) AS names FROM listed GROUP BY list) lists
$$;

-- Runs ALTER TABLE with the triggers out of its way, for changes that they make PostgreSQL
-- refuse. Readers get a gap only if a captured value changed.
CREATE OR REPLACE FUNCTION pgevents.alter_table(target regclass, action text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    streams pgevents.streams[];
    checksums numeric[];
    s pgevents.streams;
BEGIN
    EXECUTE format('LOCK TABLE %s', target);
    PERFORM pgevents.lock_rows(t), pgevents.audit(ARRAY[t.id]) FROM pgevents.streams t WHERE relid = target;
    SELECT coalesce(array_agg(t), '{}'), array_agg(pgevents.checksum(t)) INTO streams, checksums
    FROM pgevents.streams t WHERE relid = target;
    PERFORM pgevents.drop_triggers(t) FROM unnest(streams) t;

    EXECUTE format('ALTER TABLE %s %s', target, action);

    FOR i IN 1..cardinality(streams) LOOP
        s := streams[i];
        s := pgevents.install_triggers(s, target, pgevents.present_definition(s));
        -- Row security may hide the rows that changed from the checksum.
        IF pgevents.checksum(s) IS DISTINCT FROM checksums[i] OR row_security_active(target) THEN
            PERFORM pgevents.record_gap(s, 'ALTER TABLE changed the captured values of existing rows');
        END IF;
    END LOOP;
END $$;

-- Checking a stream against the catalog.

CREATE OR REPLACE FUNCTION pgevents.tree(root oid) RETURNS TABLE (relid oid, attached_by xid) LANGUAGE sql STABLE AS $$
    WITH RECURSIVE tree AS (
        SELECT root AS relid, NULL::xid
        UNION ALL
        SELECT i.inhrelid, i.xmin FROM tree,
            LATERAL (SELECT inhrelid, xmin FROM pg_inherits WHERE inhparent = tree.relid OFFSET 0) i)
    SELECT * FROM tree
$$;

CREATE OR REPLACE FUNCTION pgevents.digest(stream integer, relid oid) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN concat((SELECT sum(hashtextextended(concat(tgname, tgtype, tgfoid, tgattr, tgargs, tgqual), 0))
                   FROM pgevents.triggers_of(stream, relid)), '/', pgevents.code_digest(stream));
END $$;

CREATE OR REPLACE FUNCTION pgevents.code_digest(stream integer) RETURNS numeric LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT sum(hashtextextended(concat(prosrc, proconfig, prosecdef), 0)) FROM pgevents.functions_of(stream));
END $$;

-- One mark for the table, then one for each partition. A mark changes with anything that can
-- change rows and fire no trigger, even if it was undone since: a catalog row keeps the id of
-- the last transaction that wrote it. `born` marks a partition that was created empty in place.
CREATE OR REPLACE FUNCTION pgevents.marks(stream integer, root oid)
RETURNS TABLE (mark text, partition boolean, born boolean) LANGUAGE sql STABLE AS $$
    SELECT concat_ws('/', c.oid, triggers, tree.attached_by,
                     CASE WHEN c.oid = root THEN pgevents.code_digest(stream) ELSE c.relfilenode::bigint END),
           c.oid <> root,
           c.relispartition AND c.relfilenode IN (0, c.oid) AND EXISTS (
               -- ATTACH rewrites every column's row; CREATE writes them along with the system columns'.
               SELECT FROM pg_attribute system JOIN pg_attribute a USING (attrelid)
               WHERE attrelid = c.oid AND system.attnum = -1 AND a.attnum > 0
                 AND system.xmin = tree.attached_by AND a.xmin = system.xmin AND a.cmin = system.cmin)
           AND NOT EXISTS (
               -- A trigger that was switched has a row that is newer than those of its dependencies.
               SELECT FROM pgevents.triggers_of(stream, c.oid) s, LATERAL (SELECT xmin, cmin FROM pg_trigger WHERE oid = s.oid) t
               WHERE NOT t.xmin = tree.attached_by OR t.cmin::text::bigint > ALL (
                   SELECT cmin::text::bigint FROM pg_depend WHERE classid = 'pg_trigger'::regclass AND objid = s.oid))
    FROM pgevents.tree(root) tree,
        LATERAL (SELECT * FROM pg_class WHERE oid = tree.relid OFFSET 0) c,
        LATERAL (SELECT sum(hashtextextended(concat(t.oid, t.tgenabled, t.xmin), 0)) AS triggers
                 FROM pg_trigger t WHERE t.tgrelid = c.oid AND starts_with(t.tgname, 'pgevents_' || stream || '_')) t
$$;

-- Why the stream's table is not being captured, if it is not.
CREATE OR REPLACE FUNCTION pgevents.fault(s pgevents.streams) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE
        WHEN s.relid IS NULL THEN format('stream %L has no triggers', s.name)
        WHEN NOT EXISTS (SELECT FROM pg_class WHERE oid = s.relid) THEN format('the table of stream %L was dropped', s.name)
        ELSE coalesce(
            (SELECT format('the %s trigger of stream %L is missing', operation, s.name)
             FROM unnest(pgevents.strings(s.definition -> 'on')) operation
             WHERE format('pgevents_%s_%s', s.id, operation) NOT IN (SELECT tgname FROM pgevents.triggers_of(s.id, s.relid))
             LIMIT 1),
            (SELECT format('trigger %I on %s is disabled', t.tgname, t.tgrelid::regclass)
             FROM pgevents.tree(s.relid) tree, pgevents.triggers_of(s.id, tree.relid) t
             WHERE t.tgenabled NOT IN ('A', 'O') LIMIT 1),
            CASE WHEN s.digest <> pgevents.digest(s.id, s.relid) THEN format('a trigger of stream %L was altered', s.name) END,
            format('stream %L cannot watch its table: ', s.name)
                || pgevents.unfit(s.relid, s.definition @> '{"packed": true}'))
    END;
END $$;

-- Records a gap in each stream whose rows may have changed unseen since its last audit.
CREATE OR REPLACE FUNCTION pgevents.audit(streams integer[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    changed record;
BEGIN
    FOR changed IN
        SELECT s, s.xmin AS version, now.* FROM pgevents.streams s, LATERAL (
            SELECT coalesce(array_agg(mark), '{}') || CASE WHEN s.definition @> '{"packed": true}'
                       THEN array_remove(ARRAY[pgevents.unfit(s.relid, true)], NULL) END AS marks,
                   bool_and(mark = ANY (s.marks) OR born) AS explained, count(*) AS tables
            FROM pgevents.marks(s.id, s.relid)) now
        WHERE s.id = ANY (streams) AND s.relid IS NOT NULL AND now.marks <> s.marks
          AND NOT (now.marks @> s.marks AND now.marks <@ s.marks)
    LOOP
        UPDATE pgevents.streams SET marks = changed.marks
        WHERE id = (SELECT id FROM pgevents.streams WHERE id = (changed.s).id AND xmin = changed.version
                    FOR NO KEY UPDATE SKIP LOCKED);
        CONTINUE WHEN NOT FOUND
            OR (changed.explained AND changed.marks @> (changed.s).marks AND cardinality(changed.marks) = changed.tables);
        PERFORM pgevents.record_gap(changed.s, coalesce(pgevents.fault(changed.s) || '; run the struct''s TRIGGER_SQL again',
            'a trigger was off for a time, or a partition was attached, detached, dropped, truncated or rewritten'));
    END LOOP;
END $$;

-- Why a struct cannot read the stream, if it cannot. So that old and new programs run side by
-- side, the triggers may capture more columns, or have options that replaced the struct's.
CREATE OR REPLACE FUNCTION pgevents.misfit(s pgevents.streams, definition jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    relid oid := pgevents.table_of(definition);
    columns text[] := pgevents.captured_columns(relid, definition);
BEGIN
    RETURN coalesce(pgevents.fault(s),
        CASE WHEN relid <> s.relid THEN format('stream %L watches %s, not %s', s.name, s.relid::regclass, relid::regclass) END,
        (SELECT format('the triggers of stream %L do not capture column %I', s.name, name) FROM unnest(columns) name
         WHERE pgevents.column_number(relid, name) <> ALL (s.attnums) LIMIT 1),
        CASE WHEN NOT EXISTS (
            SELECT FROM pgevents.shapes h WHERE h.stream = s.id
              AND h.definition - '{columns,optional}'::text[] = misfit.definition - '{columns,optional}'::text[])
        THEN format('the triggers of stream %L were made for other #[pg_event] options', s.name) END);
END $$;

-- Raises unless the caller can read the stream, with the struct `definition` if there is one.
-- Returns what a reader needs: the captured columns as the table has them now.
CREATE OR REPLACE FUNCTION pgevents.open(stream text, definition jsonb,
    OUT id integer, OUT schema_name text, OUT table_name text, OUT columns text[], OUT column_ids integer[], OUT types text[])
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    s pgevents.streams := (SELECT t FROM pgevents.streams t WHERE name = stream);
    misfit text;
BEGIN
    PERFORM pgevents.epoch(), pgevents.check_not_replicated();
    IF definition IS NULL THEN
        s := pgevents.stream_named(stream);
    END IF;
    IF s.id IS NOT NULL THEN
        PERFORM pgevents.require(ARRAY[s.id], 'read'), pgevents.audit(ARRAY[s.id]);
    END IF;
    IF definition IS NOT NULL THEN
        s.name := stream;
        misfit := pgevents.misfit(s, definition);
    END IF;
    IF misfit IS NOT NULL THEN
        PERFORM pgevents.fail('PE001', misfit, 'Run `pgevents generate` and `sqlx migrate run`.');
    END IF;

    id := s.id;
    schema_name := s.definition ->> 'schema';
    table_name := s.definition ->> 'table';
    SELECT array_agg(coalesce(now, name) ORDER BY i), array_agg(column_id ORDER BY i),
           array_agg(coalesce(pgevents.column_type(s.relid, attnum), type) ORDER BY i)
    INTO columns, column_ids, types
    FROM pgevents.shapes h, unnest(h.columns, h.column_ids, h.types, s.attnums, pgevents.column_names(s.relid, s.attnums))
        WITH ORDINALITY u (name, column_id, type, attnum, now, i)
    WHERE h.id = s.shape;
END $$;

CREATE OR REPLACE FUNCTION pgevents.describe(shape integer, OUT columns text[], OUT column_ids integer[])
LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
DECLARE
    h pgevents.shapes := (SELECT t FROM pgevents.shapes t WHERE id = shape);
BEGIN
    PERFORM pgevents.require(ARRAY[h.stream], 'read');
    columns := h.columns;
    column_ids := h.column_ids;
END $$;

-- Another database's outbox would arrive beside this one's own events, with foreign ids.
CREATE OR REPLACE FUNCTION pgevents.check_not_replicated() RETURNS void LANGUAGE sql STABLE AS $$
    SELECT pgevents.fail('PE002', 'a subscription replicates another database''s pgevents tables into this one',
        'Subscribe to a publication that leaves out the pgevents schema.')
    FROM pg_subscription_rel WHERE srrelid = 'pgevents.outbox'::regclass
$$;

-- A table's present rows, in the form of its events.

-- The query is built from column numbers when it runs, so it follows renames.
CREATE OR REPLACE FUNCTION pgevents.rows_of(s pgevents.streams) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('SELECT ROW(%s)::text AS data, %s AS key FROM %s r WHERE %s',
        pgevents.column_list('r', pgevents.column_names(s.relid, s.attnums)),
        pgevents.key_sql(s, pgevents.column_list('r', pgevents.column_names(s.relid, s.key))), s.relid::regclass,
        pgevents.match_sql(s.id, 'r', CASE WHEN s.tested IS NOT NULL THEN pgevents.column_names(s.relid, s.tested) END))
$$;

CREATE OR REPLACE FUNCTION pgevents.checksum(s pgevents.streams) RETURNS numeric LANGUAGE plpgsql AS $$
DECLARE
    total numeric;
BEGIN
    EXECUTE format('SELECT sum(hashtextextended(data, 0)) FROM (%s) r', pgevents.rows_of(s)) INTO total;
    RETURN total;
END $$;

-- Checks that the rows can be read, and locks the table ahead of the snapshot that reads them:
-- to an earlier snapshot, a table that was rewritten meanwhile would look empty.
CREATE OR REPLACE FUNCTION pgevents.lock_rows(s pgevents.streams) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF s.definition IS NULL THEN
        PERFORM pgevents.fail('22023', format('%L is a topic, which has no current rows', s.name), 'Start elsewhere.');
    ELSIF pgevents.fault(s) IS NOT NULL THEN
        PERFORM pgevents.fail('PE001', pgevents.fault(s), 'Run the struct''s TRIGGER_SQL again.');
    END IF;
    EXECUTE format('LOCK TABLE %s IN ACCESS SHARE MODE', s.relid::regclass);
END $$;

-- The rows in runs of bounded size. The first result holds none, but says where changes begin.
CREATE OR REPLACE FUNCTION pgevents.current_rows(stream integer, max_events integer, max_bytes integer)
RETURNS TABLE (epoch text, done text, at timestamptz, shape integer, n integer, data bytea)
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    s pgevents.streams := (SELECT t FROM pgevents.streams t WHERE id = stream);
    records text[] := '{}';
    bytes bigint := 0;
    record text;
BEGIN
    PERFORM pgevents.require(ARRAY[stream], 'read'), pgevents.lock_rows(s), pgevents.audit(ARRAY[stream]);
    s := (SELECT t FROM pgevents.streams t WHERE id = stream);
    epoch := pgevents.epoch();
    shape := s.shape;
    FOR record IN EXECUTE format('SELECT pgevents.current_snapshot()::text UNION ALL SELECT data FROM (%s) r', pgevents.rows_of(s)) LOOP
        IF done IS NULL THEN
            done := record;
            at := clock_timestamp();
        ELSE
            records := array_append(records, record);
            bytes := bytes + octet_length(record);
            CONTINUE WHEN cardinality(records) < max_events AND bytes < max_bytes;
        END IF;
        n := cardinality(records);
        data := pgevents.bytes(array_to_string(records, ''));
        RETURN NEXT;
        records := '{}';
        bytes := 0;
    END LOOP;
    n := cardinality(records);
    data := pgevents.bytes(array_to_string(records, ''));
    RETURN NEXT;
END $$;

-- Queues the rows of a consumer's tables, each followed by a ready event, and returns the
-- snapshot that they were read in.
CREATE OR REPLACE FUNCTION pgevents.queue_current_rows(c pgevents.consumers) RETURNS pg_snapshot
LANGUAGE plpgsql AS $f$
DECLARE
    tables pgevents.streams[] := ARRAY(SELECT s FROM pgevents.streams s WHERE id = ANY (c.streams) AND definition IS NOT NULL);
    done pg_snapshot;
BEGIN
    PERFORM pgevents.lock_rows(s) FROM unnest(coalesce(nullif(tables, '{}'),
        ARRAY(SELECT s FROM pgevents.streams s WHERE id = ANY (c.streams)))) s;
    PERFORM pgevents.audit(c.streams);
    EXECUTE format($$
        WITH queued AS (
            INSERT INTO pgevents.queue (consumer, part, seq, xid, at, stream, shape, op, data, key)
            SELECT $1, pgevents.part(key, 0, $2), nextval('pgevents.seq'), '0', now(), stream, shape, op, data, key
            FROM (%s) r)
        SELECT pgevents.current_snapshot()$$,
        (SELECT string_agg(format($$SELECT %1$s AS stream, %2$s AS shape, 'C'::"char" AS op, data, key FROM (%3$s) r
                                    UNION ALL SELECT %1$s, %2$s, 'R', '', NULL$$, s.id, s.shape, pgevents.rows_of(s)),
                           ' UNION ALL ') FROM unnest(tables) s))
    INTO done USING c.id, c.partitions;
    RETURN done;
END $f$;

-- The one reader of the outbox, for streams, consumers and cleanup.
--
-- A cursor is `done`, `upto` and `after`. It has passed every event visible in the snapshot
-- `done`. Its window is the events visible in `upto` and not in `done`; of those it has passed
-- the ones numbered up to `after`.

-- A window's entries, found by transaction, so that open transactions add nothing to the cost.
CREATE OR REPLACE FUNCTION pgevents.entries(streams integer[], done pg_snapshot, upto pg_snapshot)
RETURNS TABLE (tid tid, stream integer, seq bigint, n integer, bytes integer, at timestamptz, kind text)
LANGUAGE sql STABLE AS $$
    SELECT o.*
    FROM (SELECT pg_snapshot_xmax(done), pg_snapshot_xmax(upto)
          UNION ALL
          SELECT x, x FROM pg_snapshot_xip(done) x WHERE pg_visible_in_snapshot(x, upto)) xids (low, high),
        unnest(streams) s,
        LATERAL (SELECT o.ctid, o.stream, o.seq, o.n, octet_length(o.data), o.at, o.kind FROM pgevents.outbox o
                 WHERE o.stream = s AND o.xid BETWEEN low AND high AND o.xid < pg_snapshot_xmax(upto)
                   AND pg_visible_in_snapshot(o.xid, upto)
                 ORDER BY o.xid OFFSET 0) o
$$;

-- The first of a window's entries in one stream that hold events numbered past `after`.
CREATE OR REPLACE FUNCTION pgevents.entries_after(
    stream integer, done pg_snapshot, upto pg_snapshot, after bigint, through bigint, most integer)
RETURNS TABLE (tid tid, seq bigint, n integer, bytes integer) LANGUAGE sql STABLE AS $$
    SELECT o.ctid, o.seq, o.n, octet_length(o.data) FROM pgevents.outbox o
    WHERE o.stream = entries_after.stream AND o.seq BETWEEN after - after % 1024 AND through AND o.seq + o.n - 1 > after
      AND pg_visible_in_snapshot(o.xid, upto) AND NOT pg_visible_in_snapshot(o.xid, done)
    ORDER BY o.seq LIMIT most
$$;

-- The entries that hold a cursor's next events, through the one numbered `last`. Only a
-- window's first page looks at all of it; the others go on by number, so paging is linear.
CREATE OR REPLACE FUNCTION pgevents.locate(
    streams integer[], done pg_snapshot, upto pg_snapshot, after bigint, max_events integer, max_bytes integer,
    OUT tids tid[], OUT last bigint, OUT complete boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    events bigint;
    total bigint;
    span bigint;
    most integer;
BEGIN
    IF after = 0 THEN
        SELECT array_agg(tid), max(seq + n - 1), sum(n), sum(bytes) INTO tids, last, events, total
        FROM (SELECT tid, seq, n, bytes FROM pgevents.entries(streams, done, upto) LIMIT max_events + 1) e;
        IF cardinality(tids) > max_events THEN
            after := (SELECT min(seq) - 1 FROM pgevents.entries(streams, done, upto));
        END IF;
    END IF;
    IF after > 0 THEN
        span := CASE WHEN cardinality(streams) = 1 THEN 1::bigint << 61 ELSE 1024::bigint * (max_events + 1) END;
        -- Where the last entry was packed, fewer entries will probably do.
        most := (SELECT least(max_events, max_events / coalesce(max(n), 1) + 2) FROM unnest(streams) s,
                     LATERAL (SELECT n FROM pgevents.outbox WHERE stream = s AND seq >= after - after % 1024 ORDER BY seq LIMIT 1) o);
        LOOP
            -- One stream needs no sort. With several, the range widens until it fills a page, so
            -- that none is read far ahead.
            SELECT array_agg(tid), max(seq + n - 1), sum(least(n, seq + n - 1 - after)), sum(bytes)
            INTO tids, last, events, total
            FROM (SELECT * FROM pgevents.entries_after(streams[1], done, upto, after, after + span, most)
                  WHERE cardinality(streams) = 1
                  UNION ALL
                  (SELECT o.* FROM unnest(streams) s, pgevents.entries_after(s, done, upto, after, after + span, most) o
                   WHERE cardinality(streams) > 1 ORDER BY o.seq LIMIT most)) e;
            EXIT WHEN events >= max_events;
            IF cardinality(tids) = most THEN
                most := least(most * 4, max_events);
            ELSE
                EXIT WHEN after + span >= (SELECT last_value FROM pgevents.seq);
                span := span * 4;
            END IF;
        END LOOP;
    END IF;

    complete := tids IS NULL OR (events < max_events AND total <= max_bytes);
    IF events > max_events OR total > max_bytes THEN
        SELECT array_agg(ctid), max(newest - greatest(through - max_events, 0)) INTO tids, last
        FROM (SELECT *, sum(n) OVER w AS through, sum(bytes) OVER w AS weight
              FROM (SELECT ctid, seq + n - 1 AS newest, least(n, seq + n - 1 - after)::integer AS n, octet_length(data) AS bytes
                    FROM pgevents.outbox WHERE ctid = ANY (tids)) e
              WINDOW w AS (ORDER BY newest ROWS UNBOUNDED PRECEDING)) e
        WHERE through - n < max_events AND weight - bytes < max_bytes;
    END IF;
END $$;

-- Text goes out as bytes, so that an invalid one in a SQL_ASCII database spoils only its event.
CREATE OR REPLACE FUNCTION pgevents.bytes(data text) RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT convert_to(data, CASE WHEN getdatabaseencoding() = 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)
$$;

CREATE OR REPLACE FUNCTION pgevents.head(
    seq bigint, xid xid8, at timestamptz, stream integer, shape integer, n integer, op "char") RETURNS bytea
LANGUAGE sql IMMUTABLE
RETURN int8send(seq) || xid8send(xid) || timestamptz_send(at) || int4send(stream) || int4send(shape) || int4send(n) || charsend(op);

-- The entries come in storage order; the client sorts them.
CREATE OR REPLACE FUNCTION pgevents.load(tids tid[]) RETURNS pgevents.page LANGUAGE plpgsql STABLE AS $$
DECLARE
    page pgevents.page;
BEGIN
    SELECT string_agg(pgevents.head(seq, xid, at, stream, shape, n, op), ''),
           pgevents.bytes(string_agg(CASE WHEN kind IS NULL AND origin IS NULL THEN '()' ELSE ROW(kind, origin)::text END, '')),
           pgevents.bytes(string_agg(data, ''))
    INTO page FROM pgevents.outbox WHERE ctid = ANY (tids);
    RETURN page;
END $$;

CREATE OR REPLACE FUNCTION pgevents.missed(w pgevents.sweeps, seen pg_snapshot) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN pg_snapshot_xmax(seen) <= w.last_xid
        OR EXISTS (SELECT FROM pg_snapshot_xip(seen) x WHERE x <= w.last_xid AND pg_visible_in_snapshot(x, w.removed));
END $$;

-- Those of the streams in which cleanup may have removed an event ahead of the cursor.
CREATE OR REPLACE FUNCTION pgevents.swept(streams integer[], done pg_snapshot, upto pg_snapshot, after bigint)
RETURNS SETOF pgevents.sweeps LANGUAGE sql STABLE AS $$
    -- Unqualified, the cursor's names would mean the table's columns.
    SELECT w.* FROM pgevents.sweeps w
    WHERE w.stream = ANY (streams) AND w.last_xid >= pg_snapshot_xmin(swept.done) AND pgevents.missed(w, swept.done)
      AND (swept.after = 0 OR w.last_seq > swept.after OR pgevents.missed(w, swept.upto))
$$;

-- A live reader's next page. Without `upto` it opens a window, and without `done` it starts
-- now. The streams in `lost` cannot go on from this cursor, and `resume` says why.
CREATE OR REPLACE FUNCTION pgevents.next_page(
    streams integer[], epoch text, done pg_snapshot, upto pg_snapshot, after bigint, max_events integer, max_bytes integer)
RETURNS pgevents.reading LANGUAGE plpgsql AS $$
DECLARE
    current text;
    located record;
    page pgevents.page;
    lost integer[];
    at timestamptz;
BEGIN
    -- A standby cannot even plan a query of an unlogged table; `epoch` says what is wrong.
    IF NOT pg_is_in_recovery() THEN
        SELECT b.epoch INTO current FROM pgevents.boot b;
    END IF;
    IF done IS NULL OR (epoch = current) IS NOT TRUE THEN
        current := pgevents.epoch();
        RETURN (current, pgevents.current_snapshot(), clock_timestamp(), NULL, true,
                CASE WHEN done IS NULL THEN '{}' ELSE streams END, NULL)::pgevents.reading;
    END IF;
    upto := coalesce(upto, pgevents.current_snapshot());
    at := clock_timestamp();

    located := pgevents.locate(streams, done, upto, after, max_events, max_bytes);
    IF located.tids IS NOT NULL THEN
        page := pgevents.load(located.tids);
    END IF;
    -- After the page, so that it sees any cleanup that the page did.
    lost := ARRAY(SELECT stream FROM pgevents.swept(streams, done, upto, after));
    -- Grants can change under a running reader. The owner could read the outbox in any case.
    IF located.tids IS NOT NULL AND NOT pg_has_role(pgevents.caller(), current_user, 'USAGE') THEN
        lost := lost || ARRAY(SELECT s FROM unnest(streams) s WHERE NOT pgevents.allowed(s, 'read')
                              UNION ALL SELECT * FROM pgevents.restricted(streams));
        IF lost <> '{}' THEN
            page := pgevents.load(ARRAY(SELECT ctid FROM pgevents.outbox WHERE ctid = ANY (located.tids) AND stream <> ALL (lost)));
        END IF;
    END IF;
    RETURN (epoch, upto, at, located.last, located.complete, lost, page)::pgevents.reading;
END $$;

CREATE OR REPLACE FUNCTION pgevents.read(
    streams integer[], epoch text, done pg_snapshot, upto pg_snapshot, after bigint, max_events integer, max_bytes integer)
RETURNS pgevents.reading LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    RETURN pgevents.next_page(streams, epoch, done, upto, after, max_events, max_bytes);
END $$;

-- The cursor from which a position goes on, and why events are missing if some are. A position
-- is "epoch_stream_time_witness_done_upto_after"; its witness is the newest transaction it read.
CREATE OR REPLACE FUNCTION pgevents.resume(streams integer[], "position" text,
    OUT epoch text, OUT done text, OUT upto text, OUT after bigint, OUT at timestamptz, OUT gap text)
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    part text[] := regexp_match("position",
        '^((\w+)\.(\d+)\.(\w+)\.\w+)_(\d{1,9})_(\d{1,17})_(\d{1,19})_([\d:,]+)_([\d:,]*)_(\d{1,18})$');
    taken timestamptz := timestamptz '2000-01-01 UTC' + part[6]::bigint * interval '1 microsecond';
    witness xid8 := part[7];
    bound pg_snapshot;
    w pgevents.sweeps;
BEGIN
    PERFORM pgevents.require(streams, 'read');
    epoch := pgevents.epoch();
    IF part IS NULL THEN
        PERFORM pgevents.fail('PE004', 'this is not the position of a change or a message', 'Pass what position() printed for one.');
    ELSIF part[2] <> split_part(epoch, '.', 1) OR part[5]::integer <> ALL (streams) THEN
        PERFORM pgevents.fail('PE004', 'the position belongs to another stream or database', 'Start without it.');
    END IF;
    bound := pgevents.current_snapshot();
    at := clock_timestamp();
    IF part[3] <> split_part(epoch, '.', 2) THEN
        -- Repair gave every event from before the restore the id 1.
        SELECT '2:2:', 0, 'the database was restored from a dump' INTO done, after, gap;
    ELSE
        SELECT part[8], nullif(part[9], ''), part[10]::bigint INTO done, upto, after;
    END IF;

    IF gap IS NULL AND part[1] <> epoch THEN
        -- Ids that the position counts as passed may have been given out again: those of the
        -- newest transactions, whose events were written after the position was taken.
        bound := pgevents.in_both(bound, pgevents.snapshot(coalesce((
            SELECT reused.xid FROM unnest(streams) s, LATERAL (
                SELECT o.xid FROM pgevents.outbox o
                WHERE o.stream = s AND o.xid < pg_snapshot_xmax(coalesce(upto, done)::pg_snapshot)
                  AND pg_visible_in_snapshot(o.xid, coalesce(upto, done)::pg_snapshot)
                  AND o.xid > coalesce((
                      SELECT p.xid FROM pgevents.outbox p
                      WHERE p.stream = s AND p.xid < pg_snapshot_xmax(coalesce(upto, done)::pg_snapshot) AND p.at <= taken
                      ORDER BY p.xid DESC LIMIT 1), '0')
                ORDER BY o.xid LIMIT 1) reused
            ORDER BY 1 LIMIT 1), pg_snapshot_xmax(bound)), '{}'));
        IF part[4] <> split_part(epoch, '.', 3) THEN
            gap := 'the database failed over, which can lose its last commits';
        ELSIF witness <> '0' AND NOT EXISTS (
            SELECT FROM pgevents.sweeps v WHERE v.last_xid >= witness
               OR (SELECT o.at FROM pgevents.outbox o WHERE o.stream = v.stream AND o.xid >= witness
                   ORDER BY o.xid LIMIT 1) <= taken)
            AND (SELECT relpersistence FROM pg_class WHERE oid = 'pgevents.outbox'::regclass) = 'p' THEN
            gap := 'the server crashed and lost commits that had been delivered';
        END IF;
    ELSIF pg_snapshot_xmax(coalesce(upto, done)::pg_snapshot) > pg_snapshot_xmax(bound) THEN
        PERFORM pgevents.fail('PE004', 'the position is ahead of this database', 'Start without it.');
    END IF;
    done := pgevents.in_both(done::pg_snapshot, bound);
    upto := pgevents.in_both(upto::pg_snapshot, bound);

    FOR w IN SELECT * FROM pgevents.swept(streams, done::pg_snapshot, upto::pg_snapshot, after) LOOP
        gap := coalesce(gap, 'events passed their retention before they were read');
        done := pgevents.in_either(done::pg_snapshot, w.removed);
        upto := pgevents.in_either(upto::pg_snapshot, w.removed);
    END LOOP;
END $$;

-- Everything a listener asks of the database, in one query.

-- `streams` are read, and `consumed` only looked at: `active` names one for each of its first
-- new entries. `bell` is the streams to arm, or null to leave the locks alone; `armed` is
-- null where writers cannot ring. A heartbeat passes `consumers`, and is told which have work.
-- `next_timer` is in seconds.
CREATE OR REPLACE FUNCTION pgevents.poll(
    streams integer[], epoch text, done pg_snapshot, upto pg_snapshot, after bigint, max_events integer, max_bytes integer,
    consumed integer[], bell integer[], INOUT held bigint[], timers boolean, consumers integer[], ringing boolean,
    OUT reading pgevents.reading,
    OUT active integer[], OUT armed boolean, OUT contended boolean, OUT ready integer[],
    OUT next_timer double precision, OUT schedules_due boolean)
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    next_schedule timestamptz;
BEGIN
    IF bell IS NOT NULL THEN
        SELECT a.held, CASE WHEN works THEN a.armed END INTO held, armed
        FROM pgevents.bell_works() works, pgevents.arm(CASE WHEN works THEN bell ELSE '{}' END, held) a;
    END IF;
    IF consumers IS NOT NULL THEN
        PERFORM pgevents.epoch(), pgevents.audit(streams || consumed);
        ready := ARRAY(SELECT c.id FROM pgevents.consumers c WHERE c.id = ANY (consumers) AND pgevents.has_work(c));
        contended := ringing AND pgevents.bell_contended();
    END IF;
    IF timers THEN
        next_schedule := (SELECT min(next_at) FROM pgevents.schedules WHERE pgevents.allowed(stream, 'send'));
        schedules_due := next_schedule <= clock_timestamp();
        next_timer := date_part('epoch', least(pgevents.release_delayed(),
            CASE WHEN NOT schedules_due THEN next_schedule END) - clock_timestamp());
    END IF;

    reading := pgevents.next_page(streams, epoch, done, upto, after, max_events, max_bytes);
    IF upto IS NULL AND consumed <> '{}' THEN
        active := ARRAY(SELECT s FROM unnest(consumed) s,
            LATERAL (SELECT FROM pgevents.entries(ARRAY[s], done, reading.upto::pg_snapshot) LIMIT 10) e
            WHERE pgevents.allowed(s, 'read'));
    END IF;
END $$;

-- Removing events that are past their retention and that every consumer has passed.

-- A snapshot that shows the transactions in `removed`, all of which `upto` shows. It hides the
-- others near the newest of them, so that those which ran beside a quiet stream's last event
-- are not later taken for lost ones.
CREATE OR REPLACE FUNCTION pgevents.covering(removed bigint[], upto pg_snapshot) RETURNS pg_snapshot
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    newest bigint := (SELECT max(x) FROM unnest(removed) x);
BEGIN
    -- No snapshot may begin or end at a multiple of 2^32.
    RETURN pgevents.snapshot((newest + 1 + ((newest + 1) % 4294967296 = 0)::integer)::text::xid8,
        ARRAY(SELECT pg_snapshot_xip(upto)) || ARRAY(
            SELECT x FROM generate_series(greatest(newest - 256, 1), newest) x WHERE x % 4294967296 <> 0
            EXCEPT SELECT unnest(removed))::text::xid8[]);
END $$;

-- One bounded step over the streams that the caller may read. Returns the number of entries
-- removed: call it again until that is 0. Only one session cleans at a time.
CREATE OR REPLACE FUNCTION pgevents.cleanup(retention interval DEFAULT '1 hour', max_events integer DEFAULT 10000)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    latest pgevents.ticks;
    expired pgevents.ticks;
    w pgevents.sweeps;
    page record;
    passed pg_snapshot;
    entries bigint;
    xids bigint[];
BEGIN
    IF (retention >= interval '0' AND max_events BETWEEN 1 AND 1000000) IS NOT TRUE THEN
        PERFORM pgevents.fail('22023', 'the retention or the step is out of range',
            'Give a retention of zero or more, and 1 to 1000000 events.');
    END IF;
    IF NOT pg_try_advisory_xact_lock(x'70670100'::int, 1) THEN
        RETURN 0;
    END IF;
    PERFORM pgevents.epoch();

    SELECT * INTO latest FROM pgevents.ticks ORDER BY at DESC LIMIT 1;
    IF NOT FOUND OR clock_timestamp() - latest.at >= least(retention / 10, interval '1 minute') THEN
        INSERT INTO pgevents.ticks SELECT clock_timestamp(), now FROM pgevents.current_snapshot() now
        WHERE EXISTS (SELECT FROM pgevents.entries(ARRAY(SELECT id FROM pgevents.streams), coalesce(latest.snapshot, '1:1:'), now));
    END IF;
    SELECT * INTO expired FROM pgevents.ticks
    WHERE at <= clock_timestamp() - least(retention, interval '1000 years') ORDER BY at DESC LIMIT 1;
    IF NOT FOUND THEN
        RETURN 0;
    END IF;

    FOR w IN SELECT * FROM pgevents.sweeps WHERE pgevents.allowed(stream, 'read') LOOP
        LOOP
            IF w.upto IS NULL THEN
                w.upto := expired.snapshot;
                FOR passed IN SELECT (pgevents.cursor_of(id)).done FROM pgevents.consumers WHERE w.stream = ANY (streams) LOOP
                    w.upto := pgevents.in_both(w.upto, passed);
                END LOOP;
            END IF;
            page := pgevents.locate(ARRAY[w.stream], w.done, w.upto, w.after, max_events, 64 << 20);
            EXIT WHEN page.tids IS NULL AND w.after = 0;
            WITH gone AS (DELETE FROM pgevents.outbox WHERE ctid = ANY (page.tids) RETURNING xid::text::bigint, seq + n - 1 AS seq)
            SELECT count(*), array_agg(xid), greatest(w.last_xid, max(xid)::text::xid8), greatest(w.last_seq, max(seq))
            INTO entries, xids, w.last_xid, w.last_seq FROM gone;
            IF entries > 0 THEN
                w.removed := pgevents.in_either(w.removed, pgevents.covering(xids, w.upto));
            END IF;
            w.after := page.last;
            IF page.complete THEN
                SELECT pgevents.in_either(w.done, w.upto), NULL, 0 INTO w.done, w.upto, w.after;
            END IF;
            UPDATE pgevents.sweeps SET (done, upto, after, removed, last_xid, last_seq)
                = (w.done, w.upto, w.after, w.removed, w.last_xid, w.last_seq) WHERE stream = w.stream;
            IF entries > 0 THEN
                RETURN entries;
            END IF;
        END LOOP;
    END LOOP;

    -- Keep one tick a day from long ago, for listeners with a longer retention than this one.
    DELETE FROM pgevents.ticks t WHERE at < least(expired.at, clock_timestamp() - interval '2 days')
        AND EXISTS (SELECT FROM pgevents.ticks later WHERE later.at > t.at AND later.at < date_trunc('day', t.at) + interval '1 day');
    RETURN 0;
END $$;

-- Messages: events that are not row changes.

CREATE OR REPLACE FUNCTION pgevents.create_topic(topic text) RETURNS integer LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    RETURN (pgevents.topic(topic, 'read')).id;
END $$;

-- The topic, if the caller has the privilege. For the owner it is made on first use.
CREATE OR REPLACE FUNCTION pgevents.topic(topic text, privilege text) RETURNS pgevents.streams LANGUAGE plpgsql AS $$
DECLARE
    s pgevents.streams;
BEGIN
    SELECT * INTO s FROM pgevents.streams WHERE name = topic AND definition IS NULL;
    IF NOT pgevents.allowed(s.id, privilege) THEN
        PERFORM pgevents.deny(topic, privilege);
    ELSIF s.id IS NULL THEN
        s := pgevents.add_stream(topic, NULL);
        IF s.shape IS NULL THEN
            INSERT INTO pgevents.shapes (stream, columns, column_ids, types)
            VALUES (s.id, '{key,payload}', '{1,2}', '{text,text}') RETURNING id INTO s.shape;
            UPDATE pgevents.streams SET shape = s.shape WHERE id = s.id;
        END IF;
    END IF;
    RETURN s;
END $$;

CREATE OR REPLACE FUNCTION pgevents.check_message(kind text, payloads text[], keys text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    item text;
BEGIN
    PERFORM pgevents.check_name('message kind', kind);
    IF payloads IS NULL OR array_ndims(payloads) > 1 OR cardinality(keys) <> cardinality(payloads) THEN
        PERFORM pgevents.fail('22023', 'the payloads are not a plain array, or there are not as many keys',
            'Pass an array of payloads, and either no keys or one for each.');
    END IF;
    FOREACH item IN ARRAY payloads LOOP
        IF item IS NULL THEN
            PERFORM pgevents.fail('22023', 'a payload is NULL', 'Send ''null''::jsonb for a message with no content.');
        ELSIF octet_length(item) > 8 << 20 THEN
            PERFORM pgevents.fail('54000', format('a payload of %s bytes is over the limit of 8 MiB', octet_length(item)),
                'Store the data in a table and send its key.');
        END IF;
    END LOOP;
    FOREACH item IN ARRAY coalesce(keys, '{}') LOOP
        IF octet_length(item) > 1024 THEN
            PERFORM pgevents.fail('54000', 'a message key is over the limit of 1024 bytes', 'Use a shorter key.');
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION pgevents.send_batch(
    topic text, kind text, payloads text[], keys text[] DEFAULT NULL, delay interval DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS $$
#variable_conflict use_variable
DECLARE
    s pgevents.streams := pgevents.topic(topic, 'send');
BEGIN
    PERFORM pgevents.check_message(kind, payloads, keys);
    IF delay < interval '0' OR delay > interval '100 years' THEN
        PERFORM pgevents.fail('22023', format('the delay %s is out of range', delay), 'Give zero to 100 years.');
    END IF;

    IF delay > interval '0' THEN
        INSERT INTO pgevents.delayed (due, stream, kind, origin, key, payload)
        SELECT statement_timestamp() + delay, s.id, kind, left(nullif(current_setting('pgevents.origin', true), ''), 200), m.*
        FROM unnest(keys, payloads) m;
    ELSIF cardinality(payloads) = 1 THEN
        INSERT INTO pgevents.outbox (stream, shape, op, kind, keys, data)
        SELECT s.id, s.shape, 'M', kind, ARRAY[hashtextextended(key, s.id)], ROW(key, payload)::text
        FROM unnest(keys, payloads) m (key, payload);
    ELSE
        INSERT INTO pgevents.outbox (stream, shape, op, kind, n, keys, data)
        SELECT s.id, s.shape, 'M', kind, count(*),
               array_agg(hashtextextended(key, s.id) ORDER BY i), string_agg(ROW(key, payload)::text, '' ORDER BY i)
        FROM (SELECT *, sum(octet_length(payload)) OVER (ORDER BY i ROWS UNBOUNDED PRECEDING) AS weight
              FROM unnest(keys, payloads) WITH ORDINALITY m (key, payload, i)) m
        GROUP BY i / 64 + weight / 16384 ORDER BY i / 64 + weight / 16384;
    END IF;
    IF pgevents.reader_sleeps(s.id) THEN
        PERFORM pgevents.ring(s.id);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgevents.send_batch(
    topic text, kind text, payloads jsonb[], keys text[] DEFAULT NULL, delay interval DEFAULT NULL) RETURNS void
LANGUAGE sql RETURN pgevents.send_batch(topic, kind, payloads::text[], keys, delay);

CREATE OR REPLACE FUNCTION pgevents.send(
    topic text, kind text, payload text, key text DEFAULT NULL, delay interval DEFAULT NULL) RETURNS void
LANGUAGE sql RETURN pgevents.send_batch(topic, kind, ARRAY[payload], ARRAY[key], delay);

CREATE OR REPLACE FUNCTION pgevents.send(
    topic text, kind text, payload jsonb, key text DEFAULT NULL, delay interval DEFAULT NULL) RETURNS void
LANGUAGE sql RETURN pgevents.send_batch(topic, kind, ARRAY[payload::text], ARRAY[key], delay);

CREATE OR REPLACE FUNCTION pgevents.post(stream integer, kind text, origin text, key text, payload text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgevents.outbox (stream, shape, op, kind, origin, keys, data)
    SELECT s.id, s.shape, 'M', post.kind, post.origin, ARRAY[hashtextextended(post.key, s.id)], ROW(post.key, payload)::text
    FROM pgevents.streams s WHERE s.id = post.stream;
    PERFORM pgevents.ring(stream);
END $$;

-- Moves delayed messages that are due into the outbox, and returns when the next one is.
CREATE OR REPLACE FUNCTION pgevents.release_delayed() RETURNS timestamptz LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    first timestamptz := (SELECT due FROM pgevents.delayed ORDER BY due LIMIT 1);
    m pgevents.delayed;
    bytes bigint := 0;
BEGIN
    IF first IS NULL OR first > now THEN
        RETURN first;
    ELSIF NOT pg_try_advisory_xact_lock(x'70670100'::int, 2) THEN
        RETURN now + interval '100 ms';
    END IF;
    FOR m IN SELECT * FROM pgevents.delayed WHERE due <= now ORDER BY due, id LIMIT 1000 LOOP
        DELETE FROM pgevents.delayed WHERE (due, id) = (m.due, m.id);
        PERFORM pgevents.post(m.stream, m.kind, m.origin, m.key, m.payload);
        bytes := bytes + octet_length(m.payload);
        EXIT WHEN bytes > 16 << 20;
    END LOOP;
    RETURN (SELECT due FROM pgevents.delayed ORDER BY due LIMIT 1);
END $$;

-- Recurring messages. Listeners work out the due times, and these functions fire each once.

CREATE OR REPLACE FUNCTION pgevents.put_schedule(
    name text, cron text, time_zone text, topic text, kind text, key text, payload text, next_at timestamptz)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    stream integer := (pgevents.topic(topic, 'send')).id;
BEGIN
    PERFORM pgevents.check_name('schedule name', name), pgevents.check_message(kind, ARRAY[payload], ARRAY[key]);
    PERFORM pgevents.require(ARRAY[s.stream], 'send') FROM pgevents.schedules s WHERE s.name = put_schedule.name;
    INSERT INTO pgevents.schedules AS s VALUES (name, cron, time_zone, stream, kind, key, payload, next_at)
    ON CONFLICT ON CONSTRAINT schedules_pkey DO UPDATE
    SET (cron, time_zone, stream, kind, key, payload)
        = (excluded.cron, excluded.time_zone, excluded.stream, excluded.kind, excluded.key, excluded.payload),
        -- A program that declares its schedule at each start must not skip a time that is due.
        next_at = CASE WHEN (s.cron, s.time_zone) = (excluded.cron, excluded.time_zone) THEN s.next_at ELSE excluded.next_at END;
    PERFORM pgevents.ring(0);
END $$;

CREATE OR REPLACE FUNCTION pgevents.unschedule(name text) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    PERFORM pgevents.require(ARRAY[s.stream], 'send') FROM pgevents.schedules s WHERE s.name = unschedule.name;
    DELETE FROM pgevents.schedules s WHERE s.name = unschedule.name;
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION pgevents.list_schedules()
RETURNS TABLE (name text, cron text, time_zone text, topic text, kind text, key text, payload text, next_at timestamptz)
LANGUAGE sql STABLE SECURITY DEFINER AS $$
    SELECT s.name, s.cron, s.time_zone, t.name, s.kind, s.key, s.payload, s.next_at
    FROM pgevents.schedules s JOIN pgevents.streams t ON t.id = s.stream
    WHERE pgevents.allowed(s.stream, 'send') ORDER BY s.name
$$;

-- Of the listeners that saw `due`, only the first still finds it.
CREATE OR REPLACE FUNCTION pgevents.fire(name text, due timestamptz, next_at timestamptz) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    fired pgevents.schedules;
BEGIN
    UPDATE pgevents.schedules s SET next_at = fire.next_at
    WHERE s.name = fire.name AND s.next_at = due AND due <= clock_timestamp() AND pgevents.allowed(s.stream, 'send')
    RETURNING s.* INTO fired;
    IF FOUND THEN
        PERFORM pgevents.post(fired.stream, fired.kind, fired.name, fired.key, fired.payload);
    END IF;
    RETURN fired.name IS NOT NULL;
END $$;

-- Registering, moving and removing consumers.

CREATE OR REPLACE FUNCTION pgevents.consumer_named(consumer text, privilege text) RETURNS pgevents.consumers
LANGUAGE plpgsql STABLE AS $$
DECLARE
    c pgevents.consumers;
BEGIN
    SELECT * INTO c FROM pgevents.consumers WHERE name = consumer;
    IF NOT FOUND THEN
        PERFORM pgevents.fail('PE002', format('there is no consumer named %L', consumer),
            'Register it with pgevents.subscribe, or list the consumers with: SELECT * FROM pgevents.consumer_stats();');
    END IF;
    PERFORM pgevents.require(c.streams, privilege);
    RETURN c;
END $$;

-- Whatever changes a consumer's cursor or queue holds this lock. Unlike a row lock it writes no WAL.
CREATE OR REPLACE FUNCTION pgevents.lock_consumer(consumer text, privilege text) RETURNS pgevents.consumers
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(x'70670101'::int, c.id) FROM pgevents.consumers c WHERE name = consumer;
    RETURN pgevents.consumer_named(consumer, privilege);
END $$;

CREATE OR REPLACE FUNCTION pgevents.cursor_of(consumer integer) RETURNS pgevents.cursors LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT k FROM pgevents.cursors k WHERE k.consumer = cursor_of.consumer ORDER BY version DESC LIMIT 1);
END $$;

CREATE OR REPLACE FUNCTION pgevents.save(k pgevents.cursors) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgevents.cursors
    SET (version, done, upto, after, head, leases, last_seen) = (k.version + 1, k.done, k.upto, k.after, k.head, k.leases, k.last_seen)
    WHERE consumer = k.consumer AND version = k.version;
END $$;

-- `sources` is a list of stream names, and of {"topic": name, "kinds": [...]} for part of a topic.
CREATE OR REPLACE FUNCTION pgevents.parse_sources(sources jsonb, OUT streams integer[], OUT kinds jsonb)
LANGUAGE plpgsql AS $$
BEGIN
    IF jsonb_typeof(sources) IS DISTINCT FROM 'array' OR sources = '[]' THEN
        PERFORM pgevents.fail('22023', 'a consumer needs a list of sources', 'Name at least one stream or topic.');
    END IF;
    IF jsonb_path_exists(sources,
        'strict $[*] ? (exists(@.kinds)).kinds ? (@.type() != "array" || @.size() == 0 || exists(@[*] ? (@.type() != "string")))') THEN
        PERFORM pgevents.fail('22023', 'the kinds are not a list of one or more names', 'Leave them out to read every kind.');
    END IF;
    WITH named AS MATERIALIZED (
        SELECT CASE WHEN source ? 'topic' AND jsonb_typeof(source) = 'object' THEN pgevents.create_topic(source ->> 'topic')
                    ELSE (pgevents.stream_named(source #>> '{}')).id END AS id, source -> 'kinds' AS kinds
        FROM jsonb_array_elements(sources) source
    ), merged AS (
        SELECT id, CASE WHEN bool_and(kind IS NOT NULL) THEN jsonb_agg(DISTINCT kind ORDER BY kind) END AS kinds
        FROM named LEFT JOIN jsonb_array_elements_text(named.kinds) kind ON true GROUP BY id
    )
    SELECT array_agg(id ORDER BY id), coalesce(jsonb_object_agg(id, m.kinds) FILTER (WHERE m.kinds IS NOT NULL), '{}')
    INTO streams, kinds FROM merged m;
    PERFORM pgevents.require(streams, 'read');
END $$;

CREATE OR REPLACE FUNCTION pgevents.wanted(c pgevents.consumers, stream integer, kind text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT coalesce(c.kinds -> stream::text ? kind, true)
$$;

-- Keeps cleanup away until the commit, and makes it work out anew what it may remove.
CREATE OR REPLACE FUNCTION pgevents.hold_cleanup(streams integer[]) RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(x'70670100'::int, 1);
    UPDATE pgevents.sweeps SET upto = NULL, after = 0 WHERE stream = ANY (streams) AND upto IS NOT NULL;
$$;

-- Points a consumer at 'now', 'oldest', 'current_rows' or a position, forgetting its queue and leases.
CREATE OR REPLACE FUNCTION pgevents.place(c pgevents.consumers, start text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    k pgevents.cursors := pgevents.cursor_of(c.id);
    gap text;
BEGIN
    PERFORM pgevents.epoch(), pgevents.hold_cleanup(c.streams);
    DELETE FROM pgevents.queue WHERE consumer = c.id;
    SELECT NULL, 0, '{}' INTO k.upto, k.after, k.leases;
    CASE WHEN start = 'now' THEN
        k.done := pgevents.current_snapshot();
    WHEN start = 'oldest' THEN
        k.done := '1:1:';
    WHEN start = 'current_rows' THEN
        k.done := pgevents.queue_current_rows(c);
    WHEN start LIKE '%:%' THEN
        SELECT r.done, r.upto, r.after, r.gap INTO k.done, k.upto, k.after, gap FROM pgevents.resume(c.streams, start) r;
        IF gap IS NOT NULL THEN
            PERFORM pgevents.fail('PE005', gap, 'Start from the oldest event or from the current rows.');
        END IF;
    ELSE
        PERFORM pgevents.fail('22023', format('unknown start %L', start), 'Use now, oldest, current_rows or a position.');
    END CASE;
    PERFORM pgevents.save(k);
    PERFORM pgevents.ring(s) FROM unnest(c.streams) s;
END $$;

CREATE OR REPLACE FUNCTION pgevents.check_keys(streams integer[], partitions integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgevents.fail('PE002', format('partitions need a key, and the table of stream %L has no primary key', s.name),
                          'Add a primary key, or name the key with #[pg_event(key(...))].')
    FROM pgevents.streams s WHERE s.id = ANY (streams) AND s.key = '{}' AND partitions > 1;
END $$;

-- Registers a consumer unless it exists, and applies the settings that are given.
CREATE OR REPLACE FUNCTION pgevents.register(
    consumer text, sources jsonb, start text DEFAULT 'now',
    max_attempts integer DEFAULT NULL, retry_delay interval DEFAULT NULL, partitions integer DEFAULT NULL)
RETURNS integer LANGUAGE plpgsql SECURITY DEFINER AS $$
#variable_conflict use_variable
DECLARE
    wanted record := pgevents.parse_sources(sources);
    c pgevents.consumers;
BEGIN
    PERFORM pgevents.check_name('consumer name', consumer);
    IF max_attempts < 1 OR retry_delay < interval '0' OR retry_delay > interval '1 year' OR partitions NOT BETWEEN 1 AND 256 THEN
        PERFORM pgevents.fail('22023', 'a consumer setting is out of range',
            'Give at least 1 attempt, a retry delay of zero to a year, and 1 to 256 partitions.');
    END IF;
    PERFORM pgevents.check_keys(wanted.streams, partitions);

    INSERT INTO pgevents.consumers (name, streams, kinds, partitions)
    SELECT consumer, wanted.streams, wanted.kinds, coalesce(partitions, 1)
    WHERE NOT EXISTS (SELECT FROM pgevents.consumers t WHERE t.name = consumer)
    ON CONFLICT DO NOTHING RETURNING * INTO c;
    IF FOUND THEN
        INSERT INTO pgevents.cursors (consumer, done) VALUES (c.id, '1:1:');
        PERFORM pgevents.place(c, start);
    END IF;

    c := pgevents.consumer_named(consumer, 'read');
    IF (c.streams, c.kinds) <> (wanted.streams, wanted.kinds) THEN
        PERFORM pgevents.fail('PE002', format('consumer %L already reads other streams or message kinds', consumer),
            format('Choose another name, or keep its place and change its sources with: SELECT pgevents.set_sources(%L, %L);',
                   consumer, sources));
    ELSIF max_attempts <> c.max_attempts OR retry_delay <> c.retry_delay OR partitions <> c.partitions THEN
        c := pgevents.lock_consumer(consumer, 'read');
        UPDATE pgevents.consumers t
        SET max_attempts = coalesce(max_attempts, t.max_attempts), retry_delay = coalesce(retry_delay, t.retry_delay),
            partitions = coalesce(partitions, t.partitions)
        WHERE t.id = c.id;
        UPDATE pgevents.queue q SET part = pgevents.part(q.key, q.seq, partitions)
        WHERE q.consumer = c.id AND partitions <> c.partitions;
    END IF;
    RETURN c.id;
END $$;

-- `register`, for plain lists: `kinds` applies to each of the topics among `streams`.
CREATE OR REPLACE FUNCTION pgevents.subscribe(
    consumer text, streams text[], start text DEFAULT 'now', kinds text[] DEFAULT NULL,
    max_attempts integer DEFAULT NULL, retry_delay interval DEFAULT NULL, partitions integer DEFAULT NULL)
RETURNS void LANGUAGE sql SECURITY DEFINER AS $$
    SELECT pgevents.register(consumer, (
        SELECT jsonb_agg(CASE WHEN EXISTS (SELECT FROM pgevents.streams s WHERE s.name = stream AND definition IS NULL)
                              THEN jsonb_strip_nulls(jsonb_build_object('topic', stream, 'kinds', kinds)) ELSE to_jsonb(stream) END)
        FROM unnest(streams) stream), start, max_attempts, retry_delay, partitions)
$$;

CREATE OR REPLACE FUNCTION pgevents.subscribe(
    consumer text, stream text, start text DEFAULT 'now', kinds text[] DEFAULT NULL,
    max_attempts integer DEFAULT NULL, retry_delay interval DEFAULT NULL, partitions integer DEFAULT NULL)
RETURNS void LANGUAGE sql
RETURN pgevents.subscribe(consumer, ARRAY[stream], start, kinds, max_attempts, retry_delay, partitions);

-- A consumer keeps nothing of a stream that it stops reading, since the right to see
-- its queue and dead letters follows from its streams.
CREATE OR REPLACE FUNCTION pgevents.set_sources(consumer text, sources jsonb) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    c pgevents.consumers := pgevents.lock_consumer(consumer, 'operate');
    wanted record := pgevents.parse_sources(sources);
    k pgevents.cursors := pgevents.cursor_of(c.id);
BEGIN
    IF EXISTS (SELECT FROM pgevents.dead d WHERE d.consumer = c.id AND stream <> ALL (wanted.streams)) THEN
        PERFORM pgevents.fail('PE002', format('consumer %L has dead letters from a stream that it would stop reading', consumer),
            'Replay or purge them first.');
    END IF;
    PERFORM pgevents.check_keys(wanted.streams, c.partitions), pgevents.hold_cleanup(wanted.streams);
    -- A batch that is out must keep the events that it was given.
    IF cardinality(k.leases) > 0 THEN
        k := pgevents.queue_batch(c, k, (k.leases[1]).batch);
    END IF;
    IF NOT c.streams <@ wanted.streams THEN
        k.leases := '{}';
        k := pgevents.dequeue(k, ARRAY(SELECT ord FROM pgevents.queue q WHERE q.consumer = c.id AND stream <> ALL (wanted.streams)));
    END IF;
    PERFORM pgevents.save(k);
    UPDATE pgevents.consumers SET streams = wanted.streams, kinds = wanted.kinds WHERE id = c.id;
END $$;

CREATE OR REPLACE FUNCTION pgevents.seek(consumer text, start text) RETURNS void LANGUAGE sql SECURITY DEFINER AS $$
    SELECT pgevents.place(pgevents.lock_consumer(consumer, 'operate'), start)
$$;

-- Removes a consumer with its queue and dead letters.
CREATE OR REPLACE FUNCTION pgevents.unsubscribe(consumer text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    c pgevents.consumers := pgevents.lock_consumer(consumer, 'operate');
BEGIN
    DELETE FROM pgevents.queue q WHERE q.consumer = c.id;
    DELETE FROM pgevents.consumers WHERE id = c.id;
    PERFORM pgevents.ring(c.streams[1]); -- for its workers to find out
END $$;

-- A consumer's queue. Its one rule gives retries and partitions their order: an event goes out
-- only if every earlier event of its keys is gone or is ahead of it in the same batch. A
-- truncation, and the end of the current rows, is a fence for all keys.

-- Events with no key take turns.
CREATE OR REPLACE FUNCTION pgevents.part(key bigint, seq bigint, partitions integer) RETURNS integer
LANGUAGE sql IMMUTABLE RETURN abs(coalesce(key, seq / 1024 + seq) % partitions);

-- An update that changes a row's key is listed under both.
CREATE OR REPLACE VIEW pgevents.queue_keys AS
    SELECT consumer, key, ord FROM pgevents.queue WHERE key IS NOT NULL
    UNION ALL
    SELECT consumer, old_key, ord FROM pgevents.queue WHERE old_key IS NOT NULL;

-- The events of some entries. PostgreSQL quotes any value that holds a parenthesis.
CREATE OR REPLACE FUNCTION pgevents.unpack(tids tid[]) RETURNS SETOF pgevents.event LANGUAGE sql STABLE AS $$
    SELECT o.seq + i - 1, o.xid, o.at, o.stream, o.shape, o.op, o.kind, o.origin, e.data,
           CASE WHEN o.op = 'U' THEN o.keys[2 * i] ELSE o.keys[i] END,
           CASE WHEN o.op = 'U' THEN nullif(o.keys[2 * i - 1], o.keys[2 * i]) END, NULL::text
    FROM pgevents.outbox o, unnest(CASE WHEN o.n = 1 THEN ARRAY[o.data] ELSE ARRAY(
        SELECT m[1] FROM regexp_matches(o.data,
            repeat('\([^"()]*(?:"[^"]*"[^"()]*)*\)', CASE WHEN o.op = 'U' THEN 2 ELSE 1 END), 'g') m) END)
        WITH ORDINALITY e (data, i)
    WHERE o.ctid = ANY (tids)
$$;

-- The positions in the cursor's window, as a format that takes the stream and the number.
CREATE OR REPLACE FUNCTION pgevents.position_format(k pgevents.cursors) RETURNS text LANGUAGE sql AS $$
    SELECT concat_ws('_', (SELECT epoch FROM pgevents.boot), '%s',
        (extract(epoch FROM clock_timestamp() - timestamptz '2000-01-01 UTC') * 1000000)::bigint, 0, k.done, k.upto, '%s')
$$;

-- Copies the consumer's events after its cursor, through `last`, to the end of its queue.
CREATE OR REPLACE FUNCTION pgevents.enqueue(c pgevents.consumers, k pgevents.cursors, tids tid[], last bigint)
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    place text := pgevents.position_format(k);
    ords bigint[];
BEGIN
    WITH queued AS (
        INSERT INTO pgevents.queue (consumer, part, seq, xid, at, stream, shape, op, kind, origin, data, key, old_key, position)
        SELECT c.id, pgevents.part(key, seq, c.partitions),
               seq, xid, at, stream, shape, op, kind, origin, data, key, old_key, format(place, stream, seq)
        FROM pgevents.unpack(tids) WHERE seq > k.after AND seq <= last AND pgevents.wanted(c, stream, kind) ORDER BY seq
        RETURNING ord)
    SELECT coalesce(array_agg(ord), '{}') INTO ords FROM queued;
    RETURN ords;
END $$;

CREATE OR REPLACE FUNCTION pgevents.advanced(k pgevents.cursors, last bigint, complete boolean) RETURNS pgevents.cursors
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF complete THEN
        k.done := k.upto;
        k.upto := NULL;
    END IF;
    k.after := CASE WHEN complete THEN 0 ELSE last END;
    RETURN k;
END $$;

CREATE OR REPLACE FUNCTION pgevents.fence(k pgevents.cursors) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT ord FROM pgevents.queue WHERE consumer = k.consumer AND ord >= k.head AND op IN ('T', 'R')
            ORDER BY ord LIMIT 1);
END $$;

CREATE OR REPLACE FUNCTION pgevents.first_queued(k pgevents.cursors) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT ord FROM pgevents.queue WHERE consumer = k.consumer AND ord >= k.head ORDER BY ord LIMIT 1);
END $$;

-- The events through `last` that must wait for the one at `first`: by a chain of keys, or for a fence.
CREATE OR REPLACE FUNCTION pgevents.followers(consumer integer, first bigint, last bigint) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
    fence bigint := (SELECT q.ord FROM pgevents.queue q
                     WHERE q.consumer = consumer AND q.ord BETWEEN first AND last AND q.op IN ('T', 'R') ORDER BY q.ord LIMIT 1);
BEGIN
    RETURN array_remove(ARRAY(
        WITH RECURSIVE chain (ord) AS (
            SELECT first
            UNION
            SELECT later.ord FROM chain,
                LATERAL (SELECT q.key, q.old_key FROM pgevents.queue q WHERE q.consumer = consumer AND q.ord = chain.ord OFFSET 0) q,
                unnest(ARRAY[q.key, q.old_key]) u (key),
                LATERAL (SELECT p.ord FROM pgevents.queue_keys p
                         WHERE p.consumer = consumer AND p.key = u.key AND p.ord > chain.ord AND p.ord <= last
                         ORDER BY p.ord LIMIT 1) later)
        SELECT ord FROM chain
        UNION ALL
        SELECT q.ord FROM pgevents.queue q WHERE q.consumer = consumer AND q.ord BETWEEN fence AND last), first);
END $$;

-- The partition, of those not leased, with the oldest event that is not known to be waiting.
CREATE OR REPLACE FUNCTION pgevents.free_part(c pgevents.consumers, k pgevents.cursors, before bigint) RETURNS integer
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT p FROM generate_series(0, c.partitions - 1) p, LATERAL (
                SELECT ord FROM pgevents.queue
                WHERE consumer = c.id AND (part, ord) >= (p, k.head) AND part <= p AND NOT waiting
                ORDER BY part, ord LIMIT 1) q
            WHERE ord < before AND p NOT IN (SELECT part FROM unnest(k.leases)) ORDER BY ord LIMIT 1);
END $$;

-- The next batch from the queue, if any. Events found waiting are marked, and so looked at once.
-- Each event is compared with those before it, hence the limit on the batch's size.
CREATE OR REPLACE FUNCTION pgevents.pick(c pgevents.consumers, k pgevents.cursors, max_events integer, max_bytes integer,
    OUT part integer, OUT ords bigint[]) LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    fence bigint := coalesce(pgevents.fence(k), 1::bigint << 62);
    blocked bigint[];
    seqs bigint[] := '{}';
    newest bigint := 0;
    bytes bigint := 0;
    e record;
BEGIN
    ords := '{}';
    IF fence = pgevents.first_queued(k) THEN
        SELECT q.part, ARRAY[q.ord] INTO part, ords FROM pgevents.queue q
        WHERE q.consumer = c.id AND q.ord = fence AND NOT q.waiting AND k.leases = '{}';
        ords := coalesce(ords, '{}');
        RETURN;
    END IF;

    WHILE ords = '{}' LOOP
        part := pgevents.free_part(c, k, fence);
        EXIT WHEN part IS NULL;
        blocked := '{}';
        FOR e IN
            SELECT q.ord, q.seq, q.alone, octet_length(q.data) AS bytes, ARRAY(
                SELECT earlier.ord FROM unnest(ARRAY[q.key, q.old_key]) u (key), LATERAL (
                    SELECT p.ord FROM pgevents.queue_keys p
                    WHERE p.consumer = c.id AND p.key = u.key AND p.ord >= k.head AND p.ord < q.ord
                    ORDER BY p.ord DESC LIMIT 1) earlier) AS follows
            FROM pgevents.queue q
            WHERE q.consumer = c.id AND (q.part, q.ord) >= (part, k.head) AND q.part <= part AND NOT q.waiting
            ORDER BY q.part, q.ord LIMIT least(max_events, 4096)
        LOOP
            EXIT WHEN e.ord >= fence;
            IF NOT e.follows <@ ords THEN
                blocked := blocked || e.ord;
                CONTINUE;
            END IF;
            EXIT WHEN e.alone AND ords <> '{}';
            -- A seek and a replay can queue one event twice, and a batch tells its events by number.
            EXIT WHEN e.seq <= newest AND e.seq = ANY (seqs);
            seqs := seqs || e.seq;
            newest := greatest(newest, e.seq);
            ords := ords || e.ord;
            bytes := bytes + e.bytes;
            EXIT WHEN e.alone OR bytes >= max_bytes;
        END LOOP;
        UPDATE pgevents.queue q SET waiting = true WHERE q.consumer = c.id AND q.ord = ANY (blocked);
    END LOOP;
END $$;

-- Removes events from the queue, and wakes the next ones of their keys: twice as many as were
-- removed, so that a long run of one key gets into full batches quickly.
CREATE OR REPLACE FUNCTION pgevents.dequeue(k pgevents.cursors, ords bigint[]) RETURNS pgevents.cursors
LANGUAGE plpgsql AS $$
DECLARE
    keys bigint[];
    newest bigint;
BEGIN
    WITH gone AS (DELETE FROM pgevents.queue WHERE consumer = k.consumer AND ord = ANY (ords) RETURNING ord, key, old_key)
    SELECT array_agg(key) || array_agg(old_key), max(ord) INTO keys, newest FROM gone;
    k.head := coalesce(pgevents.first_queued(k), greatest(newest + 1, k.head));
    UPDATE pgevents.queue SET waiting = false
    WHERE consumer = k.consumer AND ord = ANY (ARRAY(
        SELECT next.ord FROM (SELECT key, count(*) FROM unnest(keys) key WHERE key IS NOT NULL GROUP BY key) freed, LATERAL (
            SELECT p.ord FROM pgevents.queue_keys p WHERE p.consumer = k.consumer AND p.key = freed.key AND p.ord >= k.head
            ORDER BY p.ord LIMIT 2 * freed.count) next))
      AND waiting AND due IS NULL;
    RETURN k;
END $$;

CREATE OR REPLACE FUNCTION pgevents.load_queued(consumer integer, ords bigint[]) RETURNS pgevents.page
LANGUAGE plpgsql STABLE AS $$
DECLARE
    page pgevents.page;
BEGIN
    SELECT string_agg(pgevents.head(seq, xid, at, stream, shape, 1, op), ''),
           pgevents.bytes(string_agg(ROW(kind, origin, attempts, position)::text, '')), pgevents.bytes(string_agg(data, ''))
    INTO page
    FROM (SELECT * FROM pgevents.queue q WHERE q.consumer = load_queued.consumer AND q.ord = ANY (ords) ORDER BY q.ord) q;
    RETURN page;
END $$;

-- Handing batches to consumers, and settling them. A batch's id fences its lease: once another
-- worker has taken over, nothing can be done with it.

-- A listener holds a lock on its backend's pid, so its leases end as soon as its process does.
CREATE OR REPLACE FUNCTION pgevents.expired(l pgevents.lease) RETURNS boolean LANGUAGE sql AS $$
    SELECT l.until < clock_timestamp()
        OR coalesce(l.holder <> pg_backend_pid() AND pg_try_advisory_xact_lock_shared(x'70670102'::int, l.holder), false)
$$;

-- Whether another batch may go out. Those from before a change in the number of partitions finish first.
CREATE OR REPLACE FUNCTION pgevents.has_room(c pgevents.consumers, k pgevents.cursors) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT cardinality(k.leases) < c.partitions AND coalesce((k.leases[1]).partitions = c.partitions, true)
$$;

CREATE OR REPLACE FUNCTION pgevents.has_work(c pgevents.consumers) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    k pgevents.cursors := pgevents.cursor_of(c.id);
    head bigint := pgevents.first_queued(k);
BEGIN
    IF EXISTS (SELECT FROM unnest(k.leases) l WHERE pgevents.expired(l)) THEN
        RETURN true;
    ELSIF NOT pgevents.has_room(c, k) THEN
        RETURN false;
    ELSIF head IS NOT NULL AND (pgevents.next_due(k) <= clock_timestamp()
          OR pgevents.free_part(c, k, greatest(head + 1, coalesce(pgevents.fence(k), 1::bigint << 62))) IS NOT NULL) THEN
        RETURN true;
    END IF;
    RETURN pgevents.fence(k) IS NULL
       AND (k.upto IS NOT NULL OR EXISTS (SELECT FROM pgevents.entries(c.streams, k.done, pgevents.current_snapshot())));
END $$;

CREATE OR REPLACE FUNCTION pgevents.next_due(k pgevents.cursors) RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT due FROM pgevents.queue WHERE consumer = k.consumer AND due IS NOT NULL ORDER BY due LIMIT 1);
END $$;

CREATE OR REPLACE FUNCTION pgevents.lease_of(k pgevents.cursors, batch uuid) RETURNS pgevents.lease
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    l pgevents.lease;
BEGIN
    FOREACH l IN ARRAY k.leases LOOP
        IF l.batch = batch THEN
            RETURN l;
        END IF;
    END LOOP;
    RAISE EXCEPTION 'the batch is settled, or its lease ran out and another worker took it over'
        USING ERRCODE = 'PE003', HINT = 'Roll back and receive again. If handling takes long, ask for a longer lease.';
END $$;

-- The cursor with one lease replaced, or removed if `l` is null.
CREATE OR REPLACE FUNCTION pgevents.with_lease(k pgevents.cursors, batch uuid, l pgevents.lease) RETURNS pgevents.cursors
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    k.leases := array_remove(k.leases, pgevents.lease_of(k, batch));
    IF l.batch IS NOT NULL THEN
        k.leases := k.leases || l;
    END IF;
    RETURN k;
END $$;

-- Moves a batch that was read straight from the outbox into the queue, where events can be
-- settled one by one.
CREATE OR REPLACE FUNCTION pgevents.queue_batch(c pgevents.consumers, k pgevents.cursors, batch uuid)
RETURNS pgevents.cursors LANGUAGE plpgsql AS $$
DECLARE
    l pgevents.lease := pgevents.lease_of(k, batch);
BEGIN
    IF l.ords IS NOT NULL THEN
        RETURN k;
    END IF;
    l.ords := pgevents.enqueue(c, k, (pgevents.locate(c.streams, k.done, k.upto, k.after, l.size, 2147483647)).tids, l.last);
    RETURN pgevents.with_lease(pgevents.advanced(k, l.last, l.complete), batch, l);
END $$;

-- Counts a failed attempt at a queued event: it waits for a retry, or becomes a dead letter.
CREATE OR REPLACE FUNCTION pgevents.count_failure(
    c pgevents.consumers, INOUT k pgevents.cursors, ord bigint, error text, retry boolean, OUT dead boolean)
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    e pgevents.queue;
BEGIN
    UPDATE pgevents.queue q
    SET attempts = q.attempts + 1, error = left(error, 4000), waiting = true,
        due = clock_timestamp() + least(c.retry_delay * 2 ^ least(q.attempts, 16), greatest(c.retry_delay, interval '1 hour'))
    WHERE q.consumer = c.id AND q.ord = ord RETURNING q.* INTO e;
    dead := NOT retry OR e.attempts >= c.max_attempts;
    IF dead THEN
        INSERT INTO pgevents.dead (consumer, attempts, error, seq, xid, at, stream, shape, op, kind, origin, data, key, old_key, position)
        VALUES (c.id, e.attempts, e.error, e.seq, e.xid, e.at, e.stream, e.shape, e.op, e.kind, e.origin, e.data, e.key, e.old_key, e.position);
        k := pgevents.dequeue(k, ARRAY[ord]);
    END IF;
END $$;

-- Takes back the batch of a worker that died. Any of its events may be the cause, so each goes
-- out alone from now on, and only one that fails alone can become a dead letter.
CREATE OR REPLACE FUNCTION pgevents.reclaim(c pgevents.consumers, k pgevents.cursors, batch uuid)
RETURNS pgevents.cursors LANGUAGE plpgsql AS $$
DECLARE
    cause text := 'its worker died, or held it for longer than the lease';
    ords bigint[];
BEGIN
    k := pgevents.queue_batch(c, k, batch);
    ords := (pgevents.lease_of(k, batch)).ords;
    UPDATE pgevents.queue SET alone = true, error = cause, attempts = attempts + (cardinality(ords) > 1)::integer
    WHERE consumer = c.id AND ord = ANY (ords);
    IF cardinality(ords) = 1 THEN
        k := (pgevents.count_failure(c, k, ords[1], cause, true)).k;
    END IF;
    RETURN pgevents.with_lease(k, batch, NULL);
END $$;

-- Leases the next batch, if there is one: `ords` from the queue, or else the events of `tids`
-- after the cursor and through `last`. A consumer with one partition reads straight from the
-- outbox unless a page meets a queued key. `again` asks for another call at once.
CREATE OR REPLACE FUNCTION pgevents.take(
    c pgevents.consumers, batch uuid, max_events integer, max_bytes integer, duration interval, holder integer,
    OUT k pgevents.cursors, OUT ords bigint[], OUT tids tid[], OUT last bigint, OUT reclaimed uuid[], OUT again boolean)
LANGUAGE plpgsql AS $$
DECLARE
    l pgevents.lease;
    changed boolean := false;
    queued boolean;
    opening boolean;
    part integer := 0;
    complete boolean;
    now timestamptz := clock_timestamp();
BEGIN
    IF (max_events BETWEEN 1 AND 100000 AND duration > interval '0' AND duration <= interval '7 days') IS NOT TRUE THEN
        PERFORM pgevents.fail('22023', 'the batch size or the lease is out of range',
            'Ask for 1 to 100000 events, for more than no time and at most 7 days.');
    END IF;
    k := pgevents.cursor_of(c.id);
    FOREACH l IN ARRAY k.leases LOOP
        CONTINUE WHEN NOT pgevents.expired(l);
        k := pgevents.reclaim(c, k, l.batch);
        reclaimed := reclaimed || l.batch;
        changed := true;
    END LOOP;

    again := false;
    -- Other workers wait for the consumer's lock, so a long search is made in several calls.
    WHILE pgevents.has_room(c, k) AND NOT (again AND clock_timestamp() - now > interval '100 ms') LOOP
        again := false;
        queued := pgevents.first_queued(k) IS NOT NULL;
        IF queued THEN
            UPDATE pgevents.queue SET waiting = false, due = NULL WHERE consumer = c.id AND due <= now;
            SELECT p.part, nullif(p.ords, '{}') INTO part, ords FROM pgevents.pick(c, k, max_events, max_bytes) p;
            EXIT WHEN ords IS NOT NULL OR pgevents.fence(k) IS NOT NULL;
        END IF;

        opening := k.upto IS NULL;
        k.upto := coalesce(k.upto, pgevents.current_snapshot());
        SELECT * INTO tids, last, complete FROM pgevents.locate(c.streams, k.done, k.upto, k.after,
            least(max_events * c.partitions, greatest(max_events, 4096)), max_bytes);
        IF tids IS NULL AND opening THEN
            k.upto := NULL;
            EXIT;
        END IF;
        IF c.kinds <> '{}' THEN
            tids := (SELECT array_agg(ctid) FROM pgevents.outbox WHERE ctid = ANY (tids) AND pgevents.wanted(c, stream, kind));
        END IF;
        IF tids IS NOT NULL THEN
            EXIT WHEN c.partitions = 1 AND NOT queued;
            EXIT WHEN c.partitions = 1 AND NOT EXISTS (
                SELECT FROM pgevents.outbox o WHERE o.ctid = ANY (tids) AND (o.op = 'T' OR EXISTS (
                    SELECT FROM unnest(o.keys) u (key), LATERAL (
                        SELECT FROM pgevents.queue_keys q WHERE q.consumer = c.id AND q.key = u.key AND q.ord >= k.head
                        ORDER BY q.ord LIMIT 1) q)));
            PERFORM pgevents.enqueue(c, k, tids, last);
        END IF;
        k := pgevents.advanced(k, last, complete);
        tids := NULL;
        changed := true;
        again := true;
    END LOOP;

    IF ords IS NOT NULL OR tids IS NOT NULL THEN
        k.leases := k.leases || ROW(batch, coalesce(part, 0), c.partitions, clock_timestamp() + duration, holder,
                                    ords, max_events, last, complete)::pgevents.lease;
        k.last_seen := now;
    ELSIF NOT changed THEN
        RETURN;
    END IF;
    PERFORM pgevents.save(k);
END $$;

-- `take` for the Rust client, which decodes the page itself. `wait` is the seconds until a
-- retry is due or a lease ends. The lease commits without waiting for the disk: if the server
-- loses it, the batch is simply delivered again.
CREATE OR REPLACE FUNCTION pgevents.checkout(
    consumer text, batch uuid, max_events integer, max_bytes integer, duration interval, holder integer,
    OUT epoch text, OUT done text, OUT upto text, OUT after bigint, OUT at timestamptz, OUT last bigint,
    OUT page pgevents.page, OUT reclaimed uuid[], OUT wait double precision)
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    c pgevents.consumers := pgevents.lock_consumer(consumer, 'read');
    t record;
BEGIN
    epoch := pgevents.epoch();
    t := pgevents.take(c, batch, max_events, max_bytes, duration, holder);
    done := (t.k).done; upto := (t.k).upto; after := (t.k).after; last := t.last; reclaimed := t.reclaimed;
    at := clock_timestamp();
    IF t.ords IS NOT NULL THEN
        page := pgevents.load_queued(c.id, t.ords);
    ELSIF t.tids IS NOT NULL THEN
        page := pgevents.load(t.tids);
    ELSE
        wait := date_part('epoch', least(
            CASE WHEN t.again THEN at WHEN pgevents.has_room(c, t.k) THEN pgevents.next_due(t.k) END,
            (SELECT min(until) FROM unnest((t.k).leases))) - at);
    END IF;
    PERFORM set_config('synchronous_commit', 'off', true);
END $$;

-- Acknowledges a batch, or with `through` its events up to the one with that number. What is
-- left stays leased for `keep`, or goes back with no attempt counted.
CREATE OR REPLACE FUNCTION pgevents.settle(consumer text, batch uuid, through bigint, keep interval) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    c pgevents.consumers := pgevents.lock_consumer(consumer, 'read');
    k pgevents.cursors := pgevents.cursor_of(c.id);
    l pgevents.lease := pgevents.lease_of(k, batch);
    count integer := cardinality(l.ords);
BEGIN
    IF l.ords IS NOT NULL THEN
        IF through = 0 THEN
            count := 0;
        ELSIF through IS NOT NULL THEN
            count := array_position(l.ords, pgevents.leased_ord(c.id, l, through));
        END IF;
        IF count > 0 THEN
            k := pgevents.dequeue(k, l.ords[:count]);
            l.ords := l.ords[count + 1:];
        END IF;
    ELSIF through IS NULL OR through >= l.last THEN
        k := pgevents.advanced(k, l.last, l.complete);
        l.ords := '{}';
    ELSIF through > k.after THEN
        k.after := through;
    END IF;
    l.until := clock_timestamp() + least(keep, interval '7 days');
    k.last_seen := clock_timestamp();
    PERFORM pgevents.save(pgevents.with_lease(k, batch, CASE WHEN keep IS NOT NULL THEN l END));
    -- Other workers may have been waiting for what was given back, or have yet to learn of a retry.
    IF keep IS NULL AND (through = 0 OR l.ords IS DISTINCT FROM '{}') THEN
        PERFORM pgevents.ring(c.streams[1]);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgevents.leased_ord(consumer integer, l pgevents.lease, seq bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    place bigint := (SELECT q.ord FROM unnest(l.ords) u (ord), LATERAL (
                         SELECT * FROM pgevents.queue q WHERE q.consumer = leased_ord.consumer AND q.ord = u.ord OFFSET 0) q
                     WHERE q.seq = leased_ord.seq LIMIT 1);
BEGIN
    IF place IS NULL THEN
        PERFORM pgevents.fail('22023', 'the event is not in this batch', 'Pass an event that came with it and is not yet settled.');
    END IF;
    RETURN place;
END $$;

-- Takes a failed event out of its batch. If it will be retried, so are the batch's later events
-- that must wait for it: `held` has their numbers.
CREATE OR REPLACE FUNCTION pgevents.reject(consumer text, batch uuid, seq bigint, error text, retry boolean,
    OUT dead boolean, OUT held bigint[]) LANGUAGE plpgsql SECURITY DEFINER AS $$
#variable_conflict use_variable
DECLARE
    c pgevents.consumers := pgevents.lock_consumer(consumer, 'read');
    k pgevents.cursors := pgevents.queue_batch(c, pgevents.cursor_of(c.id), batch);
    l pgevents.lease := pgevents.lease_of(k, batch);
    failed bigint := pgevents.leased_ord(c.id, l, seq);
    outcome record;
    behind bigint[] := '{}';
BEGIN
    outcome := pgevents.count_failure(c, k, failed, coalesce(error, 'no reason given'), retry IS NOT FALSE);
    dead := outcome.dead;
    IF NOT dead THEN
        behind := pgevents.followers(c.id, failed, l.ords[cardinality(l.ords)]);
    END IF;
    l.ords := array_remove(l.ords, failed);
    held := '{}';
    IF behind <> '{}' THEN
        behind := ARRAY(SELECT unnest(behind) INTERSECT SELECT unnest(l.ords));
        held := ARRAY(SELECT q.seq FROM pgevents.queue q WHERE q.consumer = c.id AND q.ord = ANY (behind) ORDER BY q.ord);
        l.ords := ARRAY(SELECT unnest(l.ords) EXCEPT SELECT unnest(behind) ORDER BY 1);
    END IF;
    PERFORM pgevents.save(pgevents.with_lease(outcome.k, batch, l));
END $$;

-- Consumers for psql and other languages: the same batches, as JSON.

-- A UUIDv7 of the event's time and number. The Rust client computes the same one.
CREATE OR REPLACE FUNCTION pgevents.event_id(installation bigint, at timestamptz, seq bigint) RETURNS uuid
LANGUAGE sql STABLE AS $$
    SELECT encode(int8send(((extract(epoch FROM at) * 1000000)::bigint / 1000 << 16) | x'7000'::bigint
                           | (extract(epoch FROM at) * 1000000)::bigint % 1000)
               || int8send((seq # installation) & ~(3::bigint << 62) | (1::bigint << 63)), 'hex')::uuid
$$;

CREATE OR REPLACE FUNCTION pgevents.operation(op "char") RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE op WHEN 'I' THEN 'insert' WHEN 'U' THEN 'update' WHEN 'D' THEN 'delete' WHEN 'T' THEN 'truncate'
               WHEN 'C' THEN 'current' WHEN 'R' THEN 'ready' WHEN 'M' THEN 'message' ELSE 'gap' END;

-- Records as objects. One whose values no longer cast keeps them as strings.
CREATE OR REPLACE FUNCTION pgevents.objects(h pgevents.shapes, records text[], typed boolean DEFAULT true) RETURNS jsonb[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    half integer := cardinality(records) / 2;
    objects jsonb[];
BEGIN
    EXECUTE format('SELECT array_agg(CASE WHEN record IS NOT NULL THEN to_jsonb(o.*) END)
                    FROM (SELECT record, record::pgevents.fields_%s AS f FROM unnest($1) record OFFSET 0) r, LATERAL (SELECT %s) o',
        cardinality(h.columns),
        (SELECT string_agg(format('(f).f%s::%s AS %I', i, CASE WHEN typed THEN type ELSE 'text' END, name), ', ' ORDER BY i)
         FROM unnest(h.columns, CASE WHEN h.definition IS NULL THEN '{text,jsonb}' ELSE h.types END) WITH ORDINALITY u (name, type, i)))
    INTO objects USING records;
    RETURN objects;
EXCEPTION WHEN data_exception OR integrity_constraint_violation OR syntax_error_or_access_rule_violation
            OR invalid_schema_name OR program_limit_exceeded THEN
    IF NOT typed THEN
        RAISE;
    ELSIF half = 0 THEN
        RETURN pgevents.objects(h, records, false);
    END IF;
    RETURN pgevents.objects(h, records[:half]) || pgevents.objects(h, records[half + 1:]);
END $$;

-- `i` is the event's place in the array.
CREATE OR REPLACE FUNCTION pgevents.to_json(events pgevents.event[]) RETURNS TABLE (i bigint, id uuid, event jsonb)
LANGUAGE sql STABLE AS $$
    WITH split AS (
        SELECT e.*, CASE op WHEN 'U' THEN substring(data FROM '^\([^"()]*(?:"[^"]*"[^"()]*)*\)') WHEN 'D' THEN data END AS old
        FROM unnest(events) WITH ORDINALITY e
    ), shaped AS (
        SELECT shape, array_agg(ordinality) AS places, array_agg(old) AS olds,
               array_agg(CASE WHEN op = 'U' THEN substr(data, length(old) + 1) WHEN op IN ('I', 'C', 'M') THEN data END) AS news
        FROM split GROUP BY shape
    ), decoded AS (
        SELECT u.*, h.definition, s.name
        FROM shaped JOIN pgevents.shapes h ON h.id = shape JOIN pgevents.streams s ON s.id = h.stream,
            unnest(places, pgevents.objects(h, olds), pgevents.objects(h, news)) u (place, old, new)
    )
    SELECT place, id,
        CASE WHEN op = 'M' THEN jsonb_build_object('kind', kind, 'key', new -> 'key', 'payload', new -> 'payload')
             WHEN op = 'G' THEN jsonb_build_object('reason', (data::pgevents.fields_1).f1)
             ELSE jsonb_build_object('schema', definition -> 'schema', 'table', definition -> 'table', 'old', d.old, 'new', new) END
        || jsonb_build_object('id', id, 'time', at, 'stream', name, 'operation', pgevents.operation(op),
                              'transaction', xid::text::bigint, 'origin', origin, 'position', position)
    FROM decoded d FULL JOIN split ON ordinality = place,
        pgevents.event_id((SELECT id FROM pgevents.installation), at, seq) id
$$;

-- Leases the next batch, or returns no rows. It never waits for events.
CREATE OR REPLACE FUNCTION pgevents.receive(consumer text, max_events integer DEFAULT 100, lease interval DEFAULT '30 seconds')
RETURNS TABLE (batch uuid, id uuid, attempt integer, event jsonb) LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    c pgevents.consumers := pgevents.lock_consumer(consumer, 'read');
    token uuid := gen_random_uuid();
    t record;
    events pgevents.event[];
    attempts integer[];
    place text;
    horizon xid8 := pg_snapshot_xmax(pg_current_snapshot());
    caught_up boolean := false;
BEGIN
    PERFORM pgevents.epoch(), pgevents.audit(c.streams), pgevents.release_delayed();
    LOOP
        t := pgevents.take(c, token, max_events, 8 << 20, lease, NULL);
        -- Writers of events that cannot go out must not keep this going for ever.
        EXIT WHEN NOT t.again OR caught_up;
        caught_up := pg_snapshot_xmax((t.k).done) >= horizon;
    END LOOP;
    IF t.ords IS NOT NULL THEN
        SELECT array_agg((seq, xid, at, stream, shape, op, kind, origin, data, key, old_key, position)::pgevents.event ORDER BY ord),
               array_agg(q.attempts ORDER BY ord)
        INTO events, attempts FROM pgevents.queue q WHERE q.consumer = c.id AND ord = ANY (t.ords);
    ELSIF t.tids IS NOT NULL THEN
        place := pgevents.position_format(t.k);
        events := ARRAY(
            SELECT (seq, xid, at, stream, shape, op, kind, origin, data, key, old_key, format(place, stream, seq))::pgevents.event
            FROM pgevents.unpack(t.tids) WHERE seq > (t.k).after AND seq <= t.last ORDER BY seq);
    ELSE
        RETURN;
    END IF;
    RETURN QUERY SELECT token, j.id, coalesce(attempts[j.i], 0) + 1, j.event FROM pgevents.to_json(events) j ORDER BY j.i;
END $$;

CREATE OR REPLACE FUNCTION pgevents.ack(consumer text, batch uuid) RETURNS void LANGUAGE sql
RETURN pgevents.settle(consumer, batch, NULL, NULL);

-- Fails one event of a batch. Returns the ids of the later events that are taken out with it.
CREATE OR REPLACE FUNCTION pgevents.nack(consumer text, batch uuid, id uuid, error text DEFAULT NULL, retry boolean DEFAULT true)
RETURNS SETOF uuid LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    installation bigint := (SELECT i.id FROM pgevents.installation i);
    number bigint := (('x' || right(replace(id::text, '-', ''), 16))::bit(64)::bigint # installation) & ~(3::bigint << 62);
    c pgevents.consumers := pgevents.lock_consumer(consumer, 'read');
    k pgevents.cursors := pgevents.queue_batch(c, pgevents.cursor_of(c.id), batch);
    held bigint[];
BEGIN
    PERFORM pgevents.save(k);
    held := (pgevents.reject(consumer, batch, number, error, retry)).held;
    RETURN QUERY SELECT pgevents.event_id(installation, q.at, q.seq) FROM pgevents.queue q
        WHERE held <> '{}' AND q.consumer = c.id AND q.seq <> number AND q.ord = ANY (ARRAY(
            SELECT unnest((pgevents.lease_of(k, batch)).ords)
            EXCEPT SELECT unnest((pgevents.lease_of(pgevents.cursor_of(c.id), batch)).ords)))
        ORDER BY q.ord;
END $$;

-- Events that a consumer gave up on.

CREATE OR REPLACE FUNCTION pgevents.dead_letters(consumer text, after bigint DEFAULT 0, max_letters integer DEFAULT 100)
RETURNS TABLE (id bigint, failed_at timestamptz, attempts integer, error text, event jsonb)
LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
DECLARE
    c pgevents.consumers := pgevents.consumer_named(consumer, 'read');
BEGIN
    IF after IS NULL OR (max_letters >= 0) IS NOT TRUE THEN
        PERFORM pgevents.fail('22023', 'the id to list after or the limit is missing, or the limit is negative',
            'Give 0 to list from the first dead letter, and a limit of zero or more.');
    END IF;
    RETURN QUERY WITH letters AS (
        SELECT d.*, row_number() OVER (ORDER BY d.id) AS i FROM pgevents.dead d
        WHERE d.consumer = c.id AND d.id > after
        ORDER BY d.id LIMIT max_letters)
    SELECT l.id, l.failed_at, l.attempts, l.error, j.event
    FROM letters l FULL JOIN pgevents.to_json(ARRAY(
        SELECT (seq, xid, at, stream, shape, op, kind, origin, data, key, old_key, position)::pgevents.event
        FROM letters ORDER BY i)) j USING (i)
    ORDER BY l.id;
END $$;

-- Puts one dead letter, or all of them, at the end of that consumer's queue with a new budget.
CREATE OR REPLACE FUNCTION pgevents.replay(consumer text, id bigint DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    c pgevents.consumers := pgevents.lock_consumer(consumer, 'operate');
    replayed bigint;
BEGIN
    WITH letters AS (
        DELETE FROM pgevents.dead d
        WHERE d.consumer = c.id AND d.id BETWEEN coalesce(replay.id, 0) AND coalesce(replay.id, 1::bigint << 62) RETURNING d.*)
    INSERT INTO pgevents.queue (consumer, part, seq, xid, at, stream, shape, op, kind, origin, data, key, old_key, position)
    SELECT c.id, pgevents.part(key, seq, c.partitions), seq, xid, at, stream, shape, op, kind, origin, data, key, old_key, position
    FROM letters ORDER BY letters.id;
    GET DIAGNOSTICS replayed = ROW_COUNT;
    PERFORM pgevents.ring(c.streams[1]);
    RETURN replayed;
END $$;

CREATE OR REPLACE FUNCTION pgevents.purge(consumer text, older_than interval) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    c pgevents.consumers := pgevents.consumer_named(consumer, 'operate');
    purged bigint;
BEGIN
    IF (older_than >= interval '0') IS NOT TRUE THEN
        PERFORM pgevents.fail('22023', 'the age is missing or negative', 'Give an age, or ''0'' to purge every dead letter.');
    END IF;
    DELETE FROM pgevents.dead d WHERE d.consumer = c.id AND clock_timestamp() - d.failed_at >= older_than;
    GET DIAGNOSTICS purged = ROW_COUNT;
    RETURN purged;
END $$;

-- What operators see, of the streams that they may read.

CREATE OR REPLACE FUNCTION pgevents.stream_stats()
RETURNS TABLE (stream text, is_topic boolean, events bigint, bytes bigint, per_second double precision,
               oldest timestamptz, delayed bigint)
LANGUAGE sql STABLE SECURITY DEFINER AS $$
    SELECT s.name, s.definition IS NULL, o.*, coalesce(d.count, 0)
    FROM pgevents.streams s LEFT JOIN (SELECT stream, count(*) FROM pgevents.delayed GROUP BY stream) d ON d.stream = s.id,
        LATERAL (SELECT coalesce(sum(n), 0), coalesce(sum(octet_length(data)), 0),
                        coalesce(sum(n) FILTER (WHERE at > statement_timestamp() - interval '1 minute'), 0) / 60::float8, min(at)
                 FROM pgevents.outbox WHERE stream = s.id) o
    WHERE pgevents.allowed(s.id, 'read') ORDER BY s.name
$$;

CREATE OR REPLACE FUNCTION pgevents.consumer_stats()
RETURNS TABLE (consumer text, streams text[], partitions integer, pending bigint, lag interval, last_seen timestamptz,
               retrying bigint, dead_letters bigint)
LANGUAGE sql STABLE SECURITY DEFINER AS $$
    SELECT c.name, ARRAY(SELECT name FROM pgevents.streams WHERE id = ANY (c.streams) ORDER BY name), c.partitions,
           unread.events + queued.events, greatest(statement_timestamp() - least(unread.oldest, queued.oldest), interval '0'),
           k.last_seen, queued.retrying, (SELECT count(*) FROM pgevents.dead WHERE consumer = c.id)
    FROM pgevents.consumers c, pgevents.cursor_of(c.id) k, pgevents.current_snapshot() now,
        LATERAL (SELECT coalesce(sum(n), 0)::bigint AS events, min(at) AS oldest FROM (
                     SELECT least(n, seq + n - 1 - k.after) AS n, at, stream, kind
                     FROM pgevents.entries(c.streams, k.done, coalesce(k.upto, k.done)) WHERE seq + n - 1 > k.after
                     UNION ALL
                     SELECT n, at, stream, kind FROM pgevents.entries(c.streams, coalesce(k.upto, k.done), now)) e
                 WHERE pgevents.wanted(c, stream, kind)) unread,
        LATERAL (SELECT count(*) AS events, min(at) AS oldest, count(*) FILTER (WHERE attempts > 0) AS retrying
                 FROM pgevents.queue WHERE consumer = c.id AND ord >= k.head) queued
    WHERE NOT EXISTS (SELECT FROM unnest(c.streams) s WHERE NOT pgevents.allowed(s, 'read')) ORDER BY c.name
$$;

-- One row for each thing that is wrong: none means healthy.
CREATE OR REPLACE FUNCTION pgevents.status(max_lag interval DEFAULT '5 minutes')
RETURNS TABLE (subject text, problem text, fix text) LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
BEGIN
    IF (max_lag >= interval '0') IS NOT TRUE THEN
        PERFORM pgevents.fail('22023', 'the limit on lag is missing or negative', 'Give zero or more.');
    ELSIF pgevents.restored() THEN
        RETURN QUERY VALUES ('database', 'it was restored from a dump', 'Run `pgevents repair`.');
        RETURN;
    END IF;
    RETURN QUERY
    SELECT 'stream ' || s.name, fault, 'Run `pgevents repair`, or stop watching with pgevents.unwatch.'
    FROM pgevents.streams s, coalesce(pgevents.fault(s), (
        SELECT format('trigger %I does not fire under session_replication_role = replica', tgname)
        FROM pgevents.triggers_of(s.id, s.relid) WHERE tgenabled = 'O' LIMIT 1)) fault
    WHERE s.relid IS NOT NULL AND fault IS NOT NULL AND pgevents.allowed(s.id, 'read')
    UNION ALL
    SELECT 'consumer ' || c.consumer, v.problem, v.fix FROM pgevents.consumer_stats() c, LATERAL (VALUES
        (c.lag > max_lag, format('it is stuck or slow and holds back cleanup: %s events pending, the oldest for %s',
                                 c.pending, date_trunc('second', c.lag)),
         'Start or fix its workers, or remove it with `pgevents consumers remove`.'),
        (c.dead_letters > 0, format('it has %s dead letter(s)', c.dead_letters),
         'Read them with `pgevents dlq list`, then replay or purge them.')) v (wrong, problem, fix)
    WHERE wrong
    UNION ALL
    SELECT 'schedule ' || name, format('it was due at %s', next_at), 'Run a listener whose role may send to its topic.'
    FROM pgevents.schedules WHERE statement_timestamp() - next_at > max_lag AND pgevents.allowed(stream, 'read')
    UNION ALL
    SELECT 'database', format('cleanup has not run since %s', min(o.at)),
           'Run a listener, or call pgevents.cleanup() regularly.'
    FROM pgevents.streams s, LATERAL (
        SELECT at FROM pgevents.entries(ARRAY[s.id],
            coalesce((SELECT snapshot FROM pgevents.ticks ORDER BY at DESC LIMIT 1), '1:1:'), pg_current_snapshot()) LIMIT 1) o
    WHERE pgevents.allowed(s.id, 'read') HAVING min(o.at) < statement_timestamp() - interval '1 day'
    UNION ALL
    SELECT 'database', 'the notification queue is half full, so listeners poll',
           'End the session that listens and does not read, or sits in a transaction.'
    WHERE pg_notification_queue_usage() >= 0.5;
END $$;

-- Making a restored database, or one with damaged triggers, work again.

-- Transaction ids mean nothing in another cluster. Each consumer's unacknowledged events go to
-- its queue, every restored event gets the id 1, and the cursors go on from there.
CREATE OR REPLACE FUNCTION pgevents.renumber() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    restored bigint;
    c pgevents.consumers;
    k pgevents.cursors;
BEGIN
    LOCK TABLE pgevents.outbox, pgevents.cursors;
    -- A restore loads the rows before it builds the index; later rows are this cluster's own.
    restored := (SELECT coalesce(max(seq), 0) FROM pgevents.outbox
                 WHERE age(xmin) >= (SELECT age(xmin) FROM pg_index WHERE indexrelid = 'pgevents.outbox_pkey'::regclass));
    FOR c IN SELECT * FROM pgevents.consumers LOOP
        k := pgevents.cursor_of(c.id);
        FOR pass IN 1..2 LOOP
            -- First the rest of its window, then all that came after.
            PERFORM pgevents.enqueue(c, k, ARRAY(
                SELECT ctid FROM pgevents.outbox
                WHERE stream = ANY (c.streams) AND seq <= restored AND NOT pg_visible_in_snapshot(xid, k.done)
                  AND (pass = 2 OR pg_visible_in_snapshot(xid, k.upto))), restored + 1023);
            SELECT coalesce(k.upto, k.done), 0 INTO k.done, k.after;
        END LOOP;
        SELECT '2:2:', NULL, '{}' INTO k.done, k.upto, k.leases;
        PERFORM pgevents.save(k);
    END LOOP;
    UPDATE pgevents.outbox SET xid = '1' WHERE seq <= restored;
    UPDATE pgevents.sweeps SET (done, upto, after, removed, last_xid, last_seq) = (DEFAULT, NULL, 0, DEFAULT, NULL, NULL);
    DELETE FROM pgevents.ticks;

    UPDATE pgevents.installation SET era = era + 1;
    PERFORM pgevents.stamp();
    DELETE FROM pgevents.boot;
END $$;

-- Returns a line for each thing it did. With nothing to repair it changes nothing.
CREATE OR REPLACE FUNCTION pgevents.repair() RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    restored boolean;
    s pgevents.streams;
    fault text;
BEGIN
    PERFORM pg_advisory_xact_lock(x'70670100'::int, 0);
    restored := pgevents.restored();
    IF restored THEN
        PERFORM pgevents.renumber();
        RETURN NEXT 'renumbered the restored events and cursors';
    END IF;

    FOR s IN SELECT * FROM pgevents.streams WHERE relid IS NOT NULL ORDER BY id LOOP
        IF restored THEN
            -- Tables and columns have new numbers, so trust the restored triggers and find them by name.
            s.relid := coalesce((SELECT tgrelid FROM pg_trigger WHERE tgname = format('pgevents_%s_truncate', s.id)), 0);
            s.attnums := pgevents.column_numbers(s.relid, (SELECT columns FROM pgevents.shapes WHERE id = s.shape));
            s.digest := NULL;
            UPDATE pgevents.streams SET relid = s.relid, attnums = s.attnums WHERE id = s.id;
        END IF;
        fault := pgevents.fault(s);
        CONTINUE WHEN NOT restored AND fault IS NULL
            AND NOT EXISTS (SELECT FROM pgevents.triggers_of(s.id, s.relid) WHERE tgenabled <> 'A');
        BEGIN
            IF NOT restored THEN
                PERFORM pgevents.audit(ARRAY[s.id]);
            END IF;
            s := pgevents.install_triggers(s, pgevents.table_of(s.definition), s.definition);
            IF fault IS NOT NULL THEN
                PERFORM pgevents.record_gap(s, fault || '; the triggers are now in place again');
            END IF;
            RETURN NEXT format('installed the triggers of stream %s again', s.name);
        -- Also a `when` that no longer compiles, or a table of another owner. `pgevents repair` looks for these words.
        EXCEPTION WHEN SQLSTATE 'PE002' OR syntax_error_or_access_rule_violation THEN
            RETURN NEXT format('could not repair stream %s: %s; make the struct fit the table, run `pgevents generate` and '
                               'migrate, or stop watching with: SELECT pgevents.unwatch(%1$L);', s.name, SQLERRM);
        END;
    END LOOP;
    -- Last, since a new epoch looks at the streams' tables, whose stored ids were void until now.
    PERFORM pgevents.epoch();
END $$;

-- Other roles reach the tables only through the SECURITY DEFINER functions, which check grants.

-- Lets everyone execute a function, or only its owner, whatever the default privileges gave.
CREATE OR REPLACE FUNCTION pgevents.set_public(function oid, public boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format(CASE WHEN public THEN 'GRANT EXECUTE ON FUNCTION %s TO PUBLIC' ELSE 'REVOKE ALL ON FUNCTION %s FROM %s' END,
        function::regprocedure, concat_ws(', ', 'PUBLIC', (
            SELECT string_agg(grantee::regrole::text, ', ') FROM pg_proc, aclexplode(proacl)
            WHERE oid = function AND grantee NOT IN (0, proowner))));
END $$;

DO $privileges$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        WITH functions AS (
            SELECT oid::regprocedure AS name, * FROM pg_proc
            WHERE pronamespace = 'pgevents'::regnamespace AND proname !~ '_\d+$')
        -- Default privileges may have granted more.
        SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', c.oid::regclass, coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'))
        FROM pg_class c, aclexplode(c.relacl) a WHERE c.relnamespace = 'pgevents'::regnamespace AND a.grantee <> c.relowner
        UNION ALL
        SELECT DISTINCT format('REVOKE ALL ON SCHEMA pgevents FROM %s', coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'))
        FROM pg_namespace n, aclexplode(n.nspacl) a WHERE n.nspname = 'pgevents' AND a.grantee <> n.nspowner
        UNION ALL
        -- The outbox swings between empty and huge, so plans must not follow its statistics; and
        -- row security on it must be an error, not an empty result.
        SELECT format('ALTER FUNCTION %s SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off
                       SET plan_cache_mode = force_generic_plan SET enable_sort = off SET enable_bitmapscan = off
                       SET enable_seqscan = off SET max_parallel_workers_per_gather = 0', name)
        FROM functions WHERE prosecdef
        UNION ALL
        -- These turn values into text, or back, as capture does.
        SELECT format('ALTER FUNCTION %s SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 1
                       SET lc_monetary = "C" SET TimeZone = UTC SET bytea_output = hex SET xmloption = content
                       SET array_nulls = on SET enable_seqscan = on', name)
        FROM functions WHERE proname IN ('checksum', 'current_rows', 'queue_current_rows', 'objects')
    LOOP
        EXECUTE statement;
    END LOOP;
    PERFORM pgevents.set_public(oid, prosecdef AND prorettype <> 'trigger'::regtype
                                     OR proname IN ('version', 'send', 'send_batch', 'subscribe', 'ack', 'never_called'))
    FROM pg_proc WHERE pronamespace = 'pgevents'::regnamespace AND proname !~ '_\d+$';
    GRANT USAGE ON SCHEMA pgevents TO PUBLIC;

    IF (SELECT row_witness IS NULL FROM pgevents.installation) THEN
        PERFORM pgevents.stamp(), pgevents.epoch();
    END IF;
END
$privileges$;

RESET check_function_bodies;
