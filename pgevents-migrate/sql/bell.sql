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

