-- A table's present rows, in the form of its events.

-- The query is built when it runs, so it follows renames. Run it with the settings of
-- pgevents.record_text.
CREATE FUNCTION pgevents_internal.rows_sql(stream pgevents.streams) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('SELECT ROW(%s)::text AS data, %s AS key FROM %s present WHERE %s',
        pgevents_internal.column_list('present', binding.relid, binding.captured),
            pgevents_internal.key_sql(stream.id, binding, 'present'),
        binding.relid::regclass, pgevents_internal.match_sql(stream, binding, 'present'))
    FROM pgevents_internal.binding_of(stream) binding
$$;

-- Checks that the rows can be read, and locks the table ahead of the snapshot that reads them: to
-- an earlier snapshot, a table that was rewritten meanwhile would look empty. Returns the stream as
-- it is under the lock.
CREATE FUNCTION pgevents_internal.lock_rows(stream_id integer) RETURNS pgevents.streams
LANGUAGE plpgsql AS $$
DECLARE
    stream pgevents.streams := pgevents_internal.stream_by_id(stream_id);
    problem text;
BEGIN
    IF stream.definition IS NULL THEN
        PERFORM pgevents_internal.fail('bad_argument',
            format('%L is a topic, which has no current rows', stream.name), 'Start elsewhere.');
    END IF;
    IF EXISTS (SELECT FROM pg_class WHERE oid = stream.relid) THEN
        EXECUTE format('LOCK TABLE %s IN ACCESS SHARE MODE', stream.relid::regclass);
    END IF;

    stream := pgevents_internal.stream_by_id(stream_id);
    problem := pgevents_internal.trigger_problem(stream);
    IF problem IS NOT NULL THEN
        PERFORM pgevents_internal.fail('triggers_unfit', problem, 'Run the struct''s TRIGGER_SQL again.');
    END IF;
    PERFORM pgevents_internal.audit(ARRAY[stream_id]);
    RETURN stream;
END $$;

CREATE FUNCTION pgevents_internal.checksum(stream pgevents.streams) RETURNS numeric
LANGUAGE plpgsql
SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC
SET extra_float_digits = 1 SET lc_monetary = "C" SET bytea_output = hex AS $$
DECLARE
    total numeric;
BEGIN
    EXECUTE format('SELECT sum(hashtextextended(data, 0)) FROM (%s) present', pgevents_internal.rows_sql(stream))
        INTO total;
    RETURN total;
END $$;
