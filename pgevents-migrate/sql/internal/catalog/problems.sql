-- Whether a stream's triggers work, and fit a struct.

-- The other table that now has the name of the stream's, as after a swap by renaming.
CREATE FUNCTION pgevents_internal.rival_table(stream pgevents.streams) RETURNS oid
LANGUAGE plpgsql STABLE AS $$
DECLARE
    named oid := pgevents_internal.relation_named(stream.definition);
BEGIN
    IF named IS NULL OR named = stream.relid THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT oid FROM pg_class WHERE oid = named AND relkind IN ('r', 'p'));
END $$;

-- Why the stream's table is not being captured, if it is not.
CREATE FUNCTION pgevents_internal.trigger_problem(stream pgevents.streams) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF stream.relid IS NULL THEN
        RETURN format('stream %L has no triggers', stream.name);
    ELSIF NOT EXISTS (SELECT FROM pg_class WHERE oid = stream.relid) THEN
        RETURN format('the table of stream %L was dropped', stream.name);
    ELSIF pgevents_internal.rival_table(stream) IS NOT NULL THEN
        RETURN format('stream %L watches %s, but its table''s name now means another table, %s',
                      stream.name, stream.relid::regclass, pgevents_internal.rival_table(stream)::regclass);
    END IF;
    RETURN coalesce(
        (SELECT format('the %s trigger of stream %L is missing', needed, stream.name)
         FROM unnest(pgevents_internal.strings(stream.definition -> 'on') || 'columns'::text) needed
         WHERE needed NOT IN (SELECT job FROM pgevents_internal.triggers_of(stream.id, stream.relid))
         LIMIT 1),
        (SELECT format('trigger %I on %s is disabled', found.name, tree.relid::regclass)
         FROM pgevents_internal.table_tree(stream.relid) tree,
             pgevents_internal.capture_triggers(stream.id, tree.relid) found
         WHERE found.enabled NOT IN ('A', 'O')
         LIMIT 1),
        CASE WHEN stream.code_digest IS DISTINCT FROM pgevents_internal.code_digest(stream.id)
               OR stream.clause_digest <> pgevents_internal.clause_digest(stream.id, stream.relid)
             THEN format('a trigger of stream %L was altered', stream.name) END,
        format('stream %L cannot watch its table: ', stream.name)
            || pgevents_internal.unsupported_table_reason(stream.relid, stream.packed));
END $$;

-- ENABLE TRIGGER leaves a trigger that works for most writers, but not for all.
CREATE FUNCTION pgevents_internal.replica_role_problem(stream pgevents.streams) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('trigger %I on %s does not fire under session_replication_role = replica',
                  found.name, tree.relid::regclass)
    FROM pgevents_internal.table_tree(stream.relid) tree,
        pgevents_internal.capture_triggers(stream.id, tree.relid) found
    WHERE found.enabled = 'O'
    LIMIT 1
$$;

-- Changes with anything that can change the table's captured rows and fire no trigger. SET
-- EXPRESSION does, and gives the column's expression another OID.
CREATE FUNCTION pgevents_internal.table_fingerprint(stream pgevents.streams) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN concat_ws('/',
        (SELECT fingerprint FROM pgevents_internal.trigger_fingerprint(stream.id, stream.relid)),
        pgevents_internal.code_digest(stream.id),
        (SELECT sum(expression.oid::bigint)
         FROM pgevents_internal.triggers_of(stream.id, stream.relid) list, pg_attrdef expression, pg_attribute generated
         WHERE list.job = 'columns'
           AND expression.adrelid = stream.relid AND expression.adnum = ANY ((list.details).tgattr)
           AND (generated.attrelid, generated.attnum) = (stream.relid, expression.adnum)
               AND generated.attgenerated <> ''),
        pgevents_internal.rival_table(stream),
        pgevents_internal.unsupported_table_reason(stream.relid, stream.packed));
END $$;

-- Why a struct cannot read the stream, if it cannot. So that old and new programs run side by
-- side, the triggers may capture more columns, or have options that replaced the struct's.
CREATE FUNCTION pgevents_internal.definition_mismatch(stream pgevents.streams, definition jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
    relid oid := pgevents_internal.table_of(definition);
    columns text[] := pgevents_internal.captured_columns(relid, definition);
    captured smallint[] := (pgevents_internal.binding_of(stream)).captured;
    column_lists constant text[] := '{columns,optional}';
BEGIN
    RETURN coalesce(
        pgevents_internal.trigger_problem(stream),
        CASE WHEN relid <> stream.relid
             THEN format('stream %L watches %s, not %s', stream.name, stream.relid::regclass, relid::regclass) END,
        (SELECT format('the triggers of stream %L do not capture column %I', stream.name, wanted)
         FROM unnest(columns) wanted WHERE pgevents_internal.column_number(relid, wanted) <> ALL (captured)
         LIMIT 1),
        (SELECT format('the triggers of stream %L were made for other #[pg_event] options', stream.name)
         WHERE NOT EXISTS (
             SELECT FROM pgevents.shapes known
             WHERE known.stream = stream.id AND known.definition - column_lists = definition - column_lists)));
END $$;
