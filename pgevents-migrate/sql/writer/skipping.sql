-- The two reasons not to capture a write.

-- Any role can write the setting, so the grant is checked where the setting is used.
CREATE OR REPLACE FUNCTION pgevents.muted(stream integer) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN pgevents.is_listed('pgevents.mute', stream) AND pgevents.allowed(stream, 'mute');
END $$;

-- IMMUTABLE, so that it costs other writers nothing. PostgreSQL drops a session's plans when this
-- setting changes.
CREATE OR REPLACE FUNCTION pgevents.in_replica_role() RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN current_setting('session_replication_role') = 'replica';

-- Whether this is a worker of logical replication that also brings the publisher's events.
CREATE OR REPLACE FUNCTION pgevents.applies_events_too() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_subscription_rel subscribed
        JOIN pg_stat_get_subscription(NULL) worker ON worker.subid = subscribed.srsubid
        WHERE subscribed.srrelid = 'pgevents.outbox'::regclass AND worker.pid = pg_backend_pid());
END $$;

CREATE OR REPLACE FUNCTION pgevents.skips_capture(stream integer) RETURNS boolean
LANGUAGE sql
RETURN (pgevents.in_replica_role() AND pgevents.applies_events_too())
    OR (current_setting('pgevents.mute', true) IS NOT NULL AND pgevents.muted(stream));

-- Whether the session has never tagged or muted a write, and is no replica's. This is cheaper to ask.
CREATE OR REPLACE FUNCTION pgevents.is_plain_session() RETURNS boolean
LANGUAGE sql STABLE
RETURN current_setting('pgevents.origin', true) IS NULL AND current_setting('pgevents.mute', true) IS NULL
   AND NOT pgevents.in_replica_role();
