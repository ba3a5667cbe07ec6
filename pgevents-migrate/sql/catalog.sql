-- What the catalog says of a struct's table, and of a stream's triggers.

CREATE OR REPLACE FUNCTION pgevents.strings(list jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT jsonb_array_elements_text(list))
$$;

CREATE OR REPLACE FUNCTION pgevents.column_names(relid oid, attnums smallint[]) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT a.attname::text FROM unnest(attnums) WITH ORDINALITY u (attnum, i)
                 LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (relid, u.attnum) AND NOT a.attisdropped ORDER BY i)
$$;

CREATE OR REPLACE FUNCTION pgevents.column_number(relid oid, name text) RETURNS smallint LANGUAGE sql STABLE AS $$
    SELECT attnum FROM pg_attribute WHERE attrelid = relid AND attname = column_number.name AND attnum > 0
$$;

CREATE OR REPLACE FUNCTION pgevents.column_numbers(relid oid, names text[]) RETURNS smallint[]
LANGUAGE sql STABLE STRICT AS $$
    SELECT ARRAY(SELECT pgevents.column_number(relid, name) FROM unnest(names) name)
$$;

-- The type that a column's text is cast to: the base of a domain, as a query would return it,
-- and without a length, which would cut a value that was captured after the column grew.
CREATE OR REPLACE FUNCTION pgevents.column_type(relid oid, attnum smallint) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE chain AS (
        SELECT t.oid, t.typbasetype FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        WHERE (a.attrelid, a.attnum) = (relid, column_type.attnum)
        UNION ALL
        SELECT t.oid, t.typbasetype FROM chain JOIN pg_type t ON t.oid = chain.typbasetype
    )
    SELECT format_type(oid, -1) FROM chain WHERE typbasetype = 0
$$;

CREATE OR REPLACE FUNCTION pgevents.table_of(definition jsonb) RETURNS oid LANGUAGE plpgsql STABLE AS $$
DECLARE
    relid oid := (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                  WHERE (n.nspname, c.relname) = (definition ->> 'schema', definition ->> 'table'));
BEGIN
    IF relid IS NULL THEN
        PERFORM pgevents.fail('PE002', format('table %I.%I does not exist', definition ->> 'schema', definition ->> 'table'),
            'Create it in an earlier migration, or name the right one in #[pg_event(schema = "...", table = "...")].');
    END IF;
    RETURN relid;
END $$;

-- The struct's columns that the table has; it may lack only the optional ones.
CREATE OR REPLACE FUNCTION pgevents.captured_columns(relid oid, definition jsonb) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    columns text[] := pgevents.strings(definition -> 'columns');
    name text;
BEGIN
    FOREACH name IN ARRAY columns || pgevents.strings(definition -> 'key') LOOP
        CONTINUE WHEN pgevents.column_number(relid, name) IS NOT NULL;
        IF (definition -> 'optional' ? name) IS NOT TRUE OR definition -> 'key' ? name OR definition -> 'update_of' ? name THEN
            PERFORM pgevents.fail('PE002', format('table %s has no column %I', relid::regclass, name),
                'Add the column in an earlier migration, or give the field #[sqlx(rename = "...")] or #[sqlx(skip)].');
        END IF;
        columns := array_remove(columns, name);
    END LOOP;
    RETURN columns;
END $$;

CREATE OR REPLACE FUNCTION pgevents.key_columns(relid oid, definition jsonb) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN definition ? 'key' THEN pgevents.strings(definition -> 'key') ELSE pgevents.column_names(relid,
        (SELECT conkey FROM pg_constraint WHERE conrelid = relid AND contype = 'p')) END
$$;

-- Why triggers on this table would miss or misorder changes, if they would.
CREATE OR REPLACE FUNCTION pgevents.unfit(relid oid, packed boolean) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN relkind NOT IN ('r', 'p') OR relpersistence = 't' THEN 'it is not a permanent table'
        WHEN relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = relid)
            THEN 'other tables inherit from it, and their rows do not fire its triggers'
        WHEN packed IS NOT TRUE THEN NULL
        WHEN relkind = 'p' OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = relid)
            THEN '`packed` misses rows that are written through a parent or to a partition'
        WHEN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = relid AND NOT tgisinternal AND tgname !~ '^pgevents_\d+_')
            THEN '`packed` cannot order the changes that the table''s other triggers may make'
        WHEN EXISTS (SELECT FROM pg_constraint WHERE conrelid = relid AND confrelid = relid)
            THEN '`packed` cannot order the changes that its foreign key to itself may make'
        WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = relid AND attgenerated = 'v')
            THEN '`packed` cannot see its virtual generated columns'
        WHEN EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = relid)
            THEN '`packed` misses rows that arrive by logical replication'
        END
    FROM pg_class WHERE oid = relid
$$;

CREATE OR REPLACE FUNCTION pgevents.functions_of(stream integer) RETURNS SETOF pg_proc LANGUAGE sql STABLE AS $$
    SELECT p.* FROM pg_proc p
    WHERE p.pronamespace = 'pgevents'::regnamespace AND p.proname = ANY (ARRAY[
        'capture_' || stream, 'encode_' || stream, 'match_' || stream, 'when_' || stream]::name[])
$$;

CREATE OR REPLACE FUNCTION pgevents.triggers_of(stream integer, relid oid) RETURNS SETOF pg_trigger
LANGUAGE sql STABLE AS $$
    SELECT t.* FROM pg_trigger t WHERE t.tgrelid = relid AND starts_with(t.tgname, 'pgevents_' || stream || '_')
$$;

