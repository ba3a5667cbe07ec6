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

