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

