-- Listing and removing recurring messages.

CREATE OR REPLACE FUNCTION pgevents.list_schedules()
RETURNS TABLE (name text, cron text, time_zone text, topic text, kind text, key text, payload text, next_at timestamptz)
LANGUAGE sql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
    SELECT pgevents_internal.lock_tables();
    SELECT stored.name, cron, time_zone, topic.name, kind, key, payload, next_at
    FROM pgevents.schedules stored JOIN pgevents.streams topic ON topic.id = stored.stream
    WHERE pgevents.allowed(stored.stream, 'send') ORDER BY stored.name;
$$;

CREATE OR REPLACE FUNCTION pgevents.unschedule(name text) RETURNS boolean
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    topic integer;
BEGIN
    -- A refusal undoes the delete.
    DELETE FROM pgevents.schedules stored WHERE stored.name = unschedule.name RETURNING stream INTO topic;
    IF topic IS NOT NULL THEN
        PERFORM pgevents_internal.require(ARRAY[topic], 'send');
    END IF;
    RETURN topic IS NOT NULL;
END $$;
