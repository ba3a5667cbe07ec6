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

