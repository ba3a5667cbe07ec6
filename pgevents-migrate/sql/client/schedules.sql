-- The Rust client's protocol for recurring messages. It works out the due times.

CREATE OR REPLACE FUNCTION pgevents.put_schedule(
    name text, cron text, time_zone text, topic text, kind text, key text, payload text, next_at timestamptz)
RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    topic_id constant integer := (pgevents.topic(topic, 'send')).id;
BEGIN
    PERFORM pgevents_internal.check_name('schedule name', name),
        pgevents.check_message(kind, ARRAY[payload], ARRAY[key]);
    -- The check is part of the statement, so that it also covers a schedule made at the same moment.
    INSERT INTO pgevents.schedules AS stored VALUES (name, cron, time_zone, topic_id, kind, key, payload, next_at)
    ON CONFLICT ON CONSTRAINT schedules_pkey DO UPDATE
    SET (cron, time_zone, stream, kind, key, payload)
        = (excluded.cron, excluded.time_zone, excluded.stream, excluded.kind, excluded.key, excluded.payload),
        -- A program that declares its schedule at each start must not skip a time that is due.
        next_at = CASE WHEN (stored.cron, stored.time_zone) = (excluded.cron, excluded.time_zone)
                       THEN stored.next_at ELSE excluded.next_at END
    WHERE pgevents_internal.require(ARRAY[stored.stream], 'send') IS NOT NULL;
    PERFORM pgevents.ring(0);
END $$;

-- Of the listeners that saw `due`, only the first still finds it.
CREATE OR REPLACE FUNCTION pgevents.fire(name text, due timestamptz, next_at timestamptz) RETURNS boolean
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    fired pgevents.schedules;
BEGIN
    UPDATE pgevents.schedules stored SET next_at = fire.next_at
    WHERE stored.name = fire.name AND stored.next_at = due AND due <= clock_timestamp()
      AND pgevents.allowed(stored.stream, 'send')
    RETURNING stored.* INTO fired;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM pgevents_internal.post_message(fired.stream, fired.kind, fired.name, fired.key, fired.payload);
    RETURN true;
END $$;
