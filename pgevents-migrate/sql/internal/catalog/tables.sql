-- What PostgreSQL's catalog says of a struct's table.

CREATE FUNCTION pgevents_internal.strings(list jsonb) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT jsonb_array_elements_text(list))
$$;

-- A column that is gone has a NULL in its place.
CREATE FUNCTION pgevents_internal.column_names(relid oid, attnums smallint[]) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT (SELECT attname::text FROM pg_attribute
                WHERE attrelid = relid AND attnum = wanted.attnum AND NOT attisdropped)
        FROM unnest(attnums) wanted (attnum))
$$;

CREATE FUNCTION pgevents_internal.column_number(relid oid, name text) RETURNS smallint
LANGUAGE sql STABLE AS $$
    SELECT attnum FROM pg_attribute WHERE attrelid = relid AND attname = name::name AND attnum > 0
$$;

CREATE FUNCTION pgevents_internal.column_numbers(relid oid, names text[]) RETURNS smallint[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT pgevents_internal.column_number(relid, name) FROM unnest(names) name)
$$;

-- The type itself, or the one beneath all its domains.
CREATE FUNCTION pgevents_internal.base_type(type oid) RETURNS oid
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    beneath oid := (SELECT nullif(typbasetype, 0) FROM pg_type WHERE oid = type);
BEGIN
    RETURN coalesce(pgevents_internal.base_type(beneath), type);
END $$;

CREATE FUNCTION pgevents_internal.column_type(relid oid, attnum smallint) RETURNS oid
LANGUAGE sql STABLE AS $$
    SELECT pgevents_internal.base_type(atttypid) FROM pg_attribute
    WHERE attrelid = relid AND attnum = column_type.attnum AND NOT attisdropped
$$;

-- The type that a column's text is cast to: the base of a domain, as a query would return it, and
-- without a length, which would cut a value that was captured after the column grew.
CREATE FUNCTION pgevents_internal.column_type_name(relid oid, attnum smallint) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format_type(pgevents_internal.column_type(relid, attnum), -1)
$$;

CREATE FUNCTION pgevents_internal.is_partitioned(relid oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_class WHERE oid = relid AND relkind = 'p');
END $$;

-- A table and all its partitions. Unlike pg_partition_tree, it locks none of them.
CREATE FUNCTION pgevents_internal.table_tree(root oid) RETURNS TABLE (relid oid)
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE tree AS (
        SELECT root AS relid
        UNION ALL
        SELECT child.inhrelid
        FROM tree, LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = tree.relid OFFSET 0) child)
    SELECT relid FROM tree
$$;

-- The relation that has the name which a struct gives, if any.
CREATE FUNCTION pgevents_internal.relation_named(definition jsonb) RETURNS oid
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT oid FROM pg_class
            WHERE relname = (definition ->> 'table')::name
              AND relnamespace = to_regnamespace(quote_ident(definition ->> 'schema')));
END $$;

CREATE FUNCTION pgevents_internal.table_of(definition jsonb) RETURNS oid
LANGUAGE plpgsql STABLE AS $$
DECLARE
    relid oid := pgevents_internal.relation_named(definition);
BEGIN
    IF relid IS NULL THEN
        PERFORM pgevents_internal.fail('not_set_up',
            format('table %I.%I does not exist', definition ->> 'schema', definition ->> 'table'),
            'Create it in an earlier migration, or name the right one in #[pg_event(schema = "...", table = "...")].');
    END IF;
    RETURN relid;
END $$;

-- The struct's columns that the table has. It may lack only the optional ones.
CREATE FUNCTION pgevents_internal.captured_columns(relid oid, definition jsonb) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    columns text[] := pgevents_internal.strings(definition -> 'columns');
    name text;
BEGIN
    FOREACH name IN ARRAY columns || pgevents_internal.strings(definition -> 'key') LOOP
        CONTINUE WHEN pgevents_internal.column_number(relid, name) IS NOT NULL;
        IF (definition -> 'optional' ? name) IS NOT TRUE
           OR definition -> 'key' ? name OR definition -> 'update_of' ? name
        THEN
            PERFORM pgevents_internal.fail('not_set_up', format('table %s has no column %I', relid::regclass, name),
                'Add the column in an earlier migration, or give the field #[sqlx(rename = "...")] or #[sqlx(skip)].');
        END IF;
        columns := array_remove(columns, name);
    END LOOP;
    RETURN columns;
END $$;

-- The struct's key, or else the primary key. Empty if there is neither.
CREATE FUNCTION pgevents_internal.key_columns(relid oid, definition jsonb) RETURNS smallint[]
LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN definition ? 'key'
            THEN pgevents_internal.column_numbers(relid, pgevents_internal.strings(definition -> 'key'))
        ELSE coalesce((SELECT conkey FROM pg_constraint WHERE conrelid = relid AND contype = 'p'), '{}')
    END
$$;

-- Whether a trigger is the user's own. That of pg_repack only copies changes to a log.
CREATE FUNCTION pgevents_internal.is_users_trigger(trigger pg_trigger) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT NOT trigger.tgisinternal AND trigger.tgname !~ '^pgevents_[0-9]+_'
       AND NOT starts_with(trigger.tgfoid::regproc::text, 'repack.')
$$;

-- Statement triggers see a statement's deletes and its updates as two sets, in no order. So no two
-- foreign keys may delete and update the table's rows in one statement.
CREATE FUNCTION pgevents_internal.foreign_keys_delete_and_update(relid oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM pg_constraint deleting JOIN pg_constraint updating USING (conrelid, contype, conparentid)
        WHERE conrelid = relid AND contype = 'f' AND conparentid = 0 AND deleting.oid <> updating.oid
          AND deleting.confdeltype = 'c'
          AND (updating.confdeltype IN ('n', 'd') OR updating.confupdtype IN ('c', 'n', 'd')))
$$;

-- Why triggers on this table would miss or misorder changes, if they would.
CREATE FUNCTION pgevents_internal.unsupported_table_reason(relid oid, packed boolean) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    class record;
BEGIN
    SELECT relkind, relpersistence, relhassubclass INTO class FROM pg_class WHERE oid = relid;
    IF class.relkind NOT IN ('r', 'p') OR class.relpersistence = 't' THEN
        RETURN 'it is not a permanent table';
    ELSIF class.relkind = 'r' AND class.relhassubclass AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = relid) THEN
        RETURN 'other tables inherit from it, and their rows do not fire its triggers';
    ELSIF packed IS NOT TRUE THEN
        RETURN NULL;
    END IF;
    RETURN CASE
        WHEN class.relkind = 'p' OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = relid)
            THEN '`packed` misses rows that are written through a parent or to a partition'
        WHEN EXISTS (SELECT FROM pg_trigger other WHERE tgrelid = relid AND pgevents_internal.is_users_trigger(other))
            THEN '`packed` cannot order the changes that the table''s other triggers may make'
        WHEN EXISTS (SELECT FROM pg_constraint WHERE conrelid = relid AND confrelid = relid)
            THEN '`packed` cannot order the changes that its foreign key to itself may make'
        WHEN pgevents_internal.foreign_keys_delete_and_update(relid)
            THEN '`packed` cannot order the deletes of one foreign key and the updates of another'
        WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = relid AND attgenerated = 'v')
            THEN '`packed` cannot see its virtual generated columns'
        WHEN EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = relid)
             AND NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = 'pgevents.outbox'::regclass)
            THEN '`packed` misses rows that arrive by logical replication'
    END;
END $$;

-- The enabled subscription that brings another database's events here, if any.
CREATE FUNCTION pgevents_internal.feeding_subscription() RETURNS name
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT (SELECT subname FROM pg_subscription WHERE oid = srsubid AND subenabled)
            FROM pg_subscription_rel WHERE srrelid = 'pgevents.outbox'::regclass ORDER BY 1 LIMIT 1);
END $$;

-- Runs DDL on a table unless it would have to wait, or the schema's owner may not. Returns whether it did.
CREATE FUNCTION pgevents_internal.try_ddl(relid oid, lock_mode text, statements text) RETURNS boolean
LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
    EXECUTE format('LOCK TABLE %s IN %s MODE NOWAIT', relid::regclass, lock_mode);
    EXECUTE statements;
    RETURN true;
EXCEPTION WHEN lock_not_available OR syntax_error_or_access_rule_violation THEN
    RETURN false;
END $$;
