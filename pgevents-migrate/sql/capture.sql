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
    s pgevents.streams := (SELECT t FROM pgevents.streams t WHERE id = TG_ARGV[0]::integer AND relid = TG_RELID);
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
CREATE OR REPLACE FUNCTION pgevents.append_sql(s pgevents.streams, count text) RETURNS text LANGUAGE sql STABLE AS $f$
    SELECT format($$
        INSERT INTO pgevents.outbox (stream, shape, n, op, keys, data) VALUES (%1$s, %2$s, %3$s, op, keys, data);
        IF pgevents.reader_sleeps(%1$s) AND pgevents.ring(%1$s) THEN END IF;$$, s.id, s.shape, count)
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
           string_agg(format('$%s AS %I', i, attname), ', ')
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
            RETURN CASE WHEN $1[1] THEN pgevents.when_%s(%s) END;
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
    call text := format('pgevents.capture_%s(''{t}''::pgevents.seal[], ', s.id);
    old text := format('ROW(%s), ROW(%s)', pgevents.column_list('old', columns), pgevents.column_list('old', key));
    new text := format('ROW(%s), ROW(%s)', pgevents.column_list('new', columns), pgevents.column_list('new', key));
    inserted text := format('%s''I''::"char", %s)', call, new);
    deleted text := format('%s''D''::"char", %s)', call, old);
    updated text := format('%s%s, %s)', call, old, new);
    update_of text[] := pgevents.strings(s.definition -> 'update_of');
    operation text;
BEGIN
    EXECUTE format(header, 'op "char", r record, k record', format($$
    DECLARE
        data pg_catalog.text := r;
        keys pg_catalog.int8[] := ARRAY[pg_catalog.hashtextextended(k::pg_catalog.text, %1$s)];
    BEGIN
        IF seal[1] AND NOT pgevents.is_muted(%1$s) THEN %2$s
        END IF;
        RETURN false;
    END$$, s.id, pgevents.append_sql(s, '1')));

    EXECUTE format(header, 'old record, old_key record, new record, new_key record', format($$
    DECLARE
        before pg_catalog.text := old;
        data pg_catalog.text := new;
        keys pg_catalog.int8[];
        op pg_catalog."char" := 'U';
    BEGIN
        IF seal[1] AND before OPERATOR(pg_catalog.<>) data AND NOT pgevents.is_muted(%1$s) THEN
            data := before OPERATOR(pg_catalog.||) data;
            keys := ARRAY[pg_catalog.hashtextextended(old_key::pg_catalog.text, %1$s),
                          pg_catalog.hashtextextended(new_key::pg_catalog.text, %1$s)]; %2$s
        END IF;
        RETURN false;
    END$$, s.id, pgevents.append_sql(s, '1')));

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

-- Statement triggers that put up to 64 events in an entry. An update's two transition tables
-- are filled in step, so they pair by position.
CREATE OR REPLACE FUNCTION pgevents.create_packed_triggers(
    s pgevents.streams, columns text[], key text[], tested text[], settings text) RETURNS void
LANGUAGE plpgsql AS $f$
DECLARE
    update_of text[] := pgevents.strings(s.definition -> 'update_of');
    operation text;
BEGIN
    -- A SQL-standard body follows renames, as the WHEN clause of a row trigger does.
    EXECUTE format($$CREATE FUNCTION pgevents.encode_%1$s(r %2$s) RETURNS TABLE (data text, key bigint, watched text)
        LANGUAGE sql STABLE BEGIN ATOMIC
            SELECT CASE WHEN %3$s THEN ROW(%4$s)::text END, hashtextextended(ROW(%5$s)::text, %1$s), %6$s;
        END$$, s.id, s.relid::regclass, pgevents.match_sql(s.id, 'r', tested),
        pgevents.column_list('r', columns), pgevents.column_list('r', key),
        CASE WHEN update_of = '{}' THEN 'NULL::text' ELSE format('ROW(%s)::text', pgevents.column_list('r', update_of)) END);

    EXECUTE format($$CREATE FUNCTION pgevents.capture_%s() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
                     SET jit = off %s AS %L$$, s.id,
        replace(settings, ' SET search_path = pg_catalog, pg_temp', '') || ' SET search_path = pg_catalog, pg_temp', format($$
    DECLARE
        olds refcursor; before text; old_key bigint; old_watched text;
        news refcursor; after text; new_key bigint; new_watched text;
        op "char"; next_op "char"; data text := ''; keys bigint[]; n integer := 0;
    BEGIN
        IF pgevents.is_muted(%1$s) THEN RETURN NULL; END IF;
        IF TG_OP <> 'INSERT' THEN OPEN olds NO SCROLL FOR SELECT e.* FROM old_rows r, pgevents.encode_%1$s(r.*) e; END IF;
        IF TG_OP <> 'DELETE' THEN OPEN news NO SCROLL FOR SELECT e.* FROM new_rows r, pgevents.encode_%1$s(r.*) e; END IF;
        LOOP
            IF olds IS NOT NULL THEN FETCH olds INTO before, old_key, old_watched; END IF;
            IF news IS NOT NULL THEN FETCH news INTO after, new_key, new_watched; END IF;
            next_op := CASE WHEN NOT FOUND THEN '.' WHEN before IS NULL AND after IS NULL THEN NULL
                            WHEN before IS NULL THEN 'I' WHEN after IS NULL THEN 'D'
                            WHEN before = after OR old_watched = new_watched THEN NULL ELSE 'U'::"char" END;
            CONTINUE WHEN next_op IS NULL;
            IF n = 0 OR n = 64 OR next_op <> op OR octet_length(data) > 16384 THEN
                IF n > 0 THEN %2$s
                END IF;
                EXIT WHEN next_op = '.';
                op := next_op; data := ''; keys := '{}'; n := 0;
            END IF;
            IF before IS NOT NULL THEN data := data || before; keys := array_append(keys, old_key); END IF;
            IF after IS NOT NULL THEN data := data || after; keys := array_append(keys, new_key); END IF;
            n := n + 1;
        END LOOP;
        IF olds IS NOT NULL THEN CLOSE olds; END IF;
        IF news IS NOT NULL THEN CLOSE news; END IF;
        RETURN NULL;
    END$$, s.id, pgevents.append_sql(s, 'n')));

    -- The WHEN clause makes DROP ... CASCADE take the trigger along with the encoder.
    FOREACH operation IN ARRAY array_remove(pgevents.strings(s.definition -> 'on'), 'truncate') LOOP
        EXECUTE format('CREATE TRIGGER pgevents_%1$s_%2$s AFTER %2$s ON %3$s REFERENCING %4$s %5$s FOR EACH STATEMENT
                        WHEN (%6$L::regproc IS NOT NULL) EXECUTE FUNCTION pgevents.capture_%1$s()',
            s.id, operation, s.relid::regclass,
            CASE WHEN operation <> 'insert' THEN 'OLD TABLE old_rows' END,
            CASE WHEN operation <> 'delete' THEN 'NEW TABLE new_rows' END, 'pgevents.encode_' || s.id);
    END LOOP;
END $f$;

