-- The writer's half of the doorbell. A transaction that ran NOTIFY holds a cluster-wide lock through
-- its commit, so writers ring only while a reader sleeps. A sleeping reader holds advisory locks
-- that writers fail to share. Each lock stands for a lane of streams and a two-second slot in which
-- the writer's transaction began, so the locks of a frozen reader stop mattering by themselves.

CREATE OR REPLACE FUNCTION pgevents.bell_key(stream integer, began timestamptz) RETURNS bigint
LANGUAGE sql STABLE
RETURN ((x'70670000'::int + stream % 16)::bigint << 32) + (date_part('epoch', began) / 2)::bigint;

-- Readers hold slots that reach one second back, so an older transaction always rings.
CREATE OR REPLACE FUNCTION pgevents.reader_sleeps(stream integer) RETURNS boolean
LANGUAGE sql
RETURN clock_timestamp() - CURRENT_TIMESTAMP > interval '1 second'
    OR NOT pg_try_advisory_xact_lock_shared(pgevents.bell_key(stream, CURRENT_TIMESTAMP));

-- NOTIFY would make PREPARE TRANSACTION fail, and any commit once its queue is full.
CREATE OR REPLACE FUNCTION pgevents.bell_works() RETURNS boolean
LANGUAGE sql
RETURN current_setting('max_prepared_transactions') = '0' AND pg_notification_queue_usage() < 0.5;

-- How an id is written in the settings that hold a list of them.
CREATE OR REPLACE FUNCTION pgevents.list_item(id bigint) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN '<' || id::text || '>';

CREATE OR REPLACE FUNCTION pgevents.is_listed(setting text, id bigint) RETURNS boolean
LANGUAGE sql STABLE
RETURN coalesce(strpos(current_setting(setting, true), pgevents.list_item(id)) > 0, false);

-- Adds an id to a list, or takes it out, until the end of the transaction.
CREATE OR REPLACE FUNCTION pgevents.set_listed(setting text, id bigint, listed boolean) RETURNS text
LANGUAGE sql
RETURN set_config(setting, concat(replace(current_setting(setting, true), pgevents.list_item(id), ''),
                                  CASE WHEN listed THEN pgevents.list_item(id) END), true);

-- Rings once in a transaction: PostgreSQL keeps the memory of each subtransaction that ran NOTIFY.
-- Stream 0 stands for no stream, and has every listener look at its locks and timers again.
CREATE OR REPLACE FUNCTION pgevents.ring(stream integer) RETURNS boolean
LANGUAGE sql
RETURN CASE
    WHEN pgevents.is_listed('pgevents.rang', stream) THEN false
    WHEN pgevents.set_listed('pgevents.rang', stream, true) IS NOT NULL AND pgevents.bell_works()
        THEN pg_notify('pgevents', stream::text) IS NOT NULL
    ELSE false
END;
