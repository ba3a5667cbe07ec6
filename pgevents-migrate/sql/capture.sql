-- Capture: the triggers and functions that copy a table's changes into the outbox.
--
-- Rows are captured in an AFTER trigger's WHEN clause, which PostgreSQL evaluates the moment a
-- row changes. The trigger's own function would run at the end of the statement, after other
-- triggers may have changed the same rows again. The clause also makes the trigger depend on
-- each captured column, so PostgreSQL follows renames and refuses what would break writes.
-- Every writer must be able to execute the capture function; what keeps them from calling it
-- with invented rows is its first argument, a `seal` made when the trigger was.

CREATE OR REPLACE FUNCTION pgevents.never_called() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';

CREATE OR REPLACE FUNCTION pgevents.record_gap(s pgevents.streams, reason text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO pgevents.outbox (stream, shape, op, data, origin) VALUES (s.id, s.shape, 'G', ROW(reason)::text, NULL);
    SELECT pgevents.ring(s.id);
$$;

CREATE OR REPLACE FUNCTION pgevents.truncated() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    s pgevents.streams := (SELECT t FROM pgevents.streams t
                           WHERE id = TG_ARGV[0]::integer AND (relid = TG_RELID OR pgevents.restored()));
BEGIN
    IF s.definition -> 'on' ? 'truncate' AND NOT pgevents.muted(s.id) THEN
        INSERT INTO pgevents.outbox (stream, shape, op, data) VALUES (s.id, s.shape, 'T', '');
        PERFORM pgevents.ring(s.id);
    END IF;
    -- The partitions have new files, which the audit would take for their own truncation.
    UPDATE pgevents.streams
    SET marks = s.marks[1:1] || ARRAY(SELECT mark FROM pgevents.marks(s.id, s.relid) WHERE partition)
    WHERE id = s.id AND (SELECT relkind FROM pg_class WHERE oid = TG_RELID) = 'p';
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION pgevents.column_list(alias text, columns text[]) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(string_agg(format('%s.%I', alias, c), ', ' ORDER BY i), '')
    FROM unnest(columns) WITH ORDINALITY u (c, i)
$$;

-- SQL for the hash of a key, given its values. A lone integer, the usual key, is not made text first.
CREATE OR REPLACE FUNCTION pgevents.key_sql(s pgevents.streams, list text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format(CASE WHEN cardinality(s.key) = 1 AND pgevents.column_type(s.relid, s.key[1]) IN ('smallint', 'integer', 'bigint')
                       THEN 'pg_catalog.hashint8extended(coalesce(%s::pg_catalog.int8, 0), %s)'
                       ELSE 'pg_catalog.hashtextextended(ROW(%s)::pg_catalog.text, %s)' END, list, s.id)
$$;

-- SET clauses that keep the writer's settings out of these columns' text. Each one costs every
-- write, so types get only those that they read.
CREATE OR REPLACE FUNCTION pgevents.pinned_settings(relid oid, columns text[], key text[]) RETURNS text
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE used (type, in_key) AS (
        SELECT atttypid, attname = ANY (key) FROM pg_attribute WHERE attrelid = relid AND attname = ANY (columns || key)
        UNION
        SELECT inner_type, in_key FROM used JOIN pg_type t ON t.oid = used.type,
            unnest(ARRAY[t.typbasetype, t.typelem]) inner_type WHERE inner_type <> 0
    )
    SELECT coalesce(string_agg(DISTINCT ' SET ' || setting, ''), '')
    FROM used JOIN pg_type t ON t.oid = used.type, (VALUES
        ('DateStyle = ISO', '{date,timestamp,timestamptz}'::regtype[], false),
        ('IntervalStyle = postgres', '{interval}', false),
        ('extra_float_digits = 1', '{float4,float8}', false),
        ('lc_monetary = "C"', '{money}', false),
        ('search_path = pg_catalog, pg_temp', '{}', false),
        -- Any value of these two reads back the same, but a key must always hash alike.
        ('TimeZone = UTC', '{timestamptz}', true),
        ('bytea_output = hex', '{bytea}', true)) pin (setting, types, key_only)
    WHERE (in_key OR NOT key_only) AND t.typtype NOT IN ('d', 'e') AND t.typcategory <> 'A'
      AND (t.oid = ANY (types::oid[]) OR t.oid <> ALL ('{bool,int2,int4,int8,numeric,text,varchar,bpchar,uuid,json,jsonb,
            inet,time,timetz,date,timestamp,timestamptz,interval,float4,float8,money,bytea}'::regtype[]::oid[]))
$$;

-- The statements that append an entry. Row capture runs under the writer's search_path, since
-- pinning it would slow every write: it qualifies each name, type and operator instead.
CREATE OR REPLACE FUNCTION pgevents.append_sql(s pgevents.streams, entries text) RETURNS text LANGUAGE sql STABLE AS $f$
    SELECT format($$
        INSERT INTO pgevents.outbox (stream, shape, n, op, keys, data) %2$s;
        IF pgevents.reader_sleeps(%1$s) THEN
            rang := pgevents.ring(%1$s);
        END IF;$$, s.id, entries)
$f$;

CREATE OR REPLACE FUNCTION pgevents.is_muted(stream integer) RETURNS boolean LANGUAGE sql STABLE
RETURN current_setting('pgevents.mute', true) IS NOT NULL AND pgevents.muted(stream);

-- Makes the struct's `when` a function of the columns that it reads, and returns their names.
CREATE OR REPLACE FUNCTION pgevents.create_match(s pgevents.streams) RETURNS text[] LANGUAGE plpgsql AS $f$
DECLARE
    condition text := s.definition ->> 'when';
    columns text[];
    parameters text;
    pairs text;
BEGIN
    EXECUTE format(E'CREATE VIEW pgevents.condition_%s AS SELECT FROM %s WHERE (%s\n)', s.id, s.relid::regclass, condition);
    SELECT coalesce(array_agg(attname), '{}'), string_agg(format_type(atttypid, NULL), ', '),
           string_agg(format('$%s %s AS %I', i, 'COLLATE ' || nullif(attcollation, 0)::regcollation, attname), ', ')
    INTO columns, parameters, pairs
    FROM (SELECT a.*, row_number() OVER (ORDER BY attnum) AS i FROM pg_attribute a
          WHERE attrelid = s.relid AND attnum IN (
              SELECT refobjsubid FROM pg_depend d JOIN pg_rewrite r ON (d.classid, d.objid) = (r.tableoid, r.oid)
              WHERE r.ev_class = format('pgevents.condition_%s', s.id)::regclass AND refobjid = s.relid)) a;
    EXECUTE format('DROP VIEW pgevents.condition_%s', s.id);

    EXECUTE format(E'CREATE FUNCTION pgevents.when_%s(%s) RETURNS boolean LANGUAGE sql STABLE
                     RETURN (SELECT (%s\n) IS TRUE FROM (SELECT %s) %I)',
                   s.id, parameters, condition, pairs, s.definition ->> 'table');
    -- A condition that fails must neither fail the write nor hide the row.
    EXECUTE format($$CREATE FUNCTION pgevents.match_%1$s(pgevents.seal[] %2$s) RETURNS boolean
        LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path FROM CURRENT
        SET TimeZone = UTC SET DateStyle = 'ISO, MDY' AS %3$L$$, s.id, ', ' || parameters, format($$
        BEGIN
            RETURN CASE WHEN $1[1] IS NOT NULL THEN pgevents.when_%s(%s) END;
        EXCEPTION WHEN OTHERS THEN
            RETURN true;
        END$$, s.id, (SELECT string_agg('$' || i + 1, ', ') FROM generate_subscripts(columns, 1) i)));
    RETURN columns;
END $f$;

-- SQL for "the row `alias` passes `when`", given the columns that it reads.
CREATE OR REPLACE FUNCTION pgevents.match_sql(stream integer, alias text, columns text[]) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN columns IS NULL THEN 'true' ELSE format('pgevents.match_%s(%s)', stream,
        concat_ws(', ', '''{t}''::pgevents.seal[]', nullif(pgevents.column_list(alias, columns), ''))) END
$$;

CREATE OR REPLACE FUNCTION pgevents.create_row_triggers(
    s pgevents.streams, columns text[], key text[], tested text[], settings text) RETURNS void
LANGUAGE plpgsql AS $f$
DECLARE
    header text := format($$CREATE FUNCTION pgevents.capture_%s(seal pgevents.seal[], %%s) RETURNS boolean
                            LANGUAGE plpgsql SECURITY DEFINER %s AS %%L$$, s.id, settings);
    -- PostgreSQL parses the clause anew for each statement, so it is kept small: the seal also
    -- names the operation, and a key among the captured columns is not passed a second time.
    key_apart boolean := NOT key <@ columns;
    row_sql text := 'ROW(%s)' || CASE WHEN key_apart THEN ', ROW(%s)' ELSE '' END;
    parameters text := '%1$s record' || CASE WHEN key_apart THEN ', %1$s_key record' ELSE '' END;
    key_sql text := pgevents.key_sql(s, array_to_string(ARRAY(
        SELECT CASE WHEN key_apart THEN '%1$s_key.f' || array_position(key, k) ELSE '%1$s.f' || array_position(columns, k) END
        FROM unnest(key) k), ', '));
    call text := format('pgevents.capture_%s(''{%%s}''::pgevents.seal[], %%s)', s.id);
    old text := format(row_sql, pgevents.column_list('old', columns), pgevents.column_list('old', key));
    new text := format(row_sql, pgevents.column_list('new', columns), pgevents.column_list('new', key));
    inserted text := format(call, 'I', new);
    deleted text := format(call, 'D', old);
    updated text := format(call, 'U', old || ', ' || new);
    update_of text[] := pgevents.strings(s.definition -> 'update_of');
    operation text;
BEGIN
    EXECUTE format(header, format(parameters, 'r'), format($$
    DECLARE
        rang boolean;
    BEGIN
        IF seal[1] IS NOT NULL AND NOT pgevents.is_muted(%s) THEN %s
        END IF;
        RETURN NULL;
    END$$, s.id, pgevents.append_sql(s, format('VALUES (%s, %s, 1, seal[1], ARRAY[%s], r)', s.id, s.shape, format(key_sql, 'r')))));

    EXECUTE format(header, format(parameters, 'old') || ', ' || format(parameters, 'new'), format($$
    DECLARE
        before pg_catalog.text := old;
        after pg_catalog.text := new;
        rang boolean;
    BEGIN
        IF seal[1] IS NOT NULL AND before OPERATOR(pg_catalog.<>) after AND NOT pgevents.is_muted(%s) THEN %s
        END IF;
        RETURN NULL;
    END$$, s.id, pgevents.append_sql(s, format('VALUES (%s, %s, 1, ''U'', ARRAY[%s, %s], before OPERATOR(pg_catalog.||) after)',
                                               s.id, s.shape, format(key_sql, 'old'), format(key_sql, 'new')))));

    IF update_of <> '{}' THEN
        updated := format('CASE WHEN record_image_ne(ROW(%s), ROW(%s)) THEN %s END',
            pgevents.column_list('old', update_of), pgevents.column_list('new', update_of), updated);
    END IF;
    IF tested IS NOT NULL THEN
        old := pgevents.match_sql(s.id, 'old', tested);
        new := pgevents.match_sql(s.id, 'new', tested);
        inserted := format('CASE WHEN %s THEN %s END', new, inserted);
        updated := format('CASE WHEN %s THEN CASE WHEN %s THEN %s ELSE %s END ELSE %s END',
                          old, new, updated, deleted, inserted);
        deleted := format('CASE WHEN %s THEN %s END', old, deleted);
    END IF;
    -- A row that moves between partitions is a delete and an insert. For the sake of foreign
    -- keys PostgreSQL also offers it as an update of the parent, whose rows have no table.
    IF (SELECT relkind FROM pg_class WHERE oid = s.relid) = 'p' THEN
        updated := format('CASE WHEN new.tableoid <> 0 THEN %s END', updated);
    END IF;

    FOREACH operation IN ARRAY array_remove(pgevents.strings(s.definition -> 'on'), 'truncate') LOOP
        EXECUTE format('CREATE TRIGGER pgevents_%s_%2$s AFTER %2$s ON %3$s FOR EACH ROW WHEN (%4$s)
                        EXECUTE FUNCTION pgevents.never_called()', s.id, operation, s.relid::regclass,
            CASE operation WHEN 'insert' THEN inserted WHEN 'update' THEN updated ELSE deleted END);
    END LOOP;
END $f$;

