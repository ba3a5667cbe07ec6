-- Version 1 of the stored format. A released step never changes, and its comments use the names of its day.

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
