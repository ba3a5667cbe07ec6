-- Checking a stream against the catalog.

CREATE OR REPLACE FUNCTION pgevents.tree(root oid) RETURNS TABLE (relid oid, attached_by xid) LANGUAGE sql STABLE AS $$
    WITH RECURSIVE tree AS (
        SELECT root AS relid, NULL::xid
        UNION ALL
        SELECT i.inhrelid, i.xmin FROM tree,
            LATERAL (SELECT inhrelid, xmin FROM pg_inherits WHERE inhparent = tree.relid OFFSET 0) i)
    SELECT * FROM tree
$$;

CREATE OR REPLACE FUNCTION pgevents.digest(stream integer, relid oid) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN concat((SELECT sum(hashtextextended(concat(tgname, tgtype, tgfoid, tgattr, tgargs, tgqual), 0))
                   FROM pgevents.triggers_of(stream, relid)), '/', pgevents.code_digest(stream));
END $$;

CREATE OR REPLACE FUNCTION pgevents.code_digest(stream integer) RETURNS numeric LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT sum(hashtextextended(concat(prosrc, proconfig, prosecdef), 0)) FROM pgevents.functions_of(stream));
END $$;

-- One mark for the table, then one for each partition. A mark changes with anything that can
-- change rows and fire no trigger, even if it was undone since: a catalog row keeps the id of
-- the last transaction that wrote it. `born` marks a partition that was created empty in place.
CREATE OR REPLACE FUNCTION pgevents.marks(stream integer, root oid)
RETURNS TABLE (mark text, partition boolean, born boolean) LANGUAGE sql STABLE AS $$
    SELECT concat_ws('/', c.oid, triggers, tree.attached_by,
                     CASE WHEN c.oid = root THEN pgevents.code_digest(stream) ELSE c.relfilenode::bigint END),
           c.oid <> root,
           c.relispartition AND c.relfilenode IN (0, c.oid) AND EXISTS (
               -- ATTACH rewrites every column's row; CREATE writes them along with the system columns'.
               SELECT FROM pg_attribute system JOIN pg_attribute a USING (attrelid)
               WHERE attrelid = c.oid AND system.attnum = -1 AND a.attnum > 0
                 AND system.xmin = tree.attached_by AND a.xmin = system.xmin AND a.cmin = system.cmin)
           AND NOT EXISTS (
               -- A trigger that was switched has a row that is newer than those of its dependencies.
               SELECT FROM pgevents.triggers_of(stream, c.oid) s, LATERAL (SELECT xmin, cmin FROM pg_trigger WHERE oid = s.oid) t
               WHERE NOT t.xmin = tree.attached_by OR t.cmin::text::bigint > ALL (
                   SELECT cmin::text::bigint FROM pg_depend WHERE classid = 'pg_trigger'::regclass AND objid = s.oid))
    FROM pgevents.tree(root) tree,
        LATERAL (SELECT * FROM pg_class WHERE oid = tree.relid OFFSET 0) c,
        LATERAL (SELECT sum(hashtextextended(concat(t.oid, t.tgenabled, t.xmin), 0)) AS triggers
                 FROM pg_trigger t WHERE t.tgrelid = c.oid AND starts_with(t.tgname, 'pgevents_' || stream || '_')) t
$$;

-- Why the stream's table is not being captured, if it is not.
CREATE OR REPLACE FUNCTION pgevents.fault(s pgevents.streams) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE
        WHEN s.relid IS NULL THEN format('stream %L has no triggers', s.name)
        WHEN NOT EXISTS (SELECT FROM pg_class WHERE oid = s.relid) THEN format('the table of stream %L was dropped', s.name)
        ELSE coalesce(
            (SELECT format('the %s trigger of stream %L is missing', operation, s.name)
             FROM unnest(pgevents.strings(s.definition -> 'on')) operation
             WHERE format('pgevents_%s_%s', s.id, operation) NOT IN (SELECT tgname FROM pgevents.triggers_of(s.id, s.relid))
             LIMIT 1),
            (SELECT format('trigger %I on %s is disabled', t.tgname, t.tgrelid::regclass)
             FROM pgevents.tree(s.relid) tree, pgevents.triggers_of(s.id, tree.relid) t
             WHERE t.tgenabled NOT IN ('A', 'O') LIMIT 1),
            CASE WHEN s.digest <> pgevents.digest(s.id, s.relid) THEN format('a trigger of stream %L was altered', s.name) END,
            format('stream %L cannot watch its table: ', s.name)
                || pgevents.unfit(s.relid, s.definition @> '{"packed": true}'))
    END;
END $$;

-- Records a gap in each stream whose rows may have changed unseen since its last audit.
CREATE OR REPLACE FUNCTION pgevents.audit(streams integer[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    changed record;
BEGIN
    FOR changed IN
        SELECT s, s.xmin AS version, now.* FROM pgevents.streams s, LATERAL (
            SELECT coalesce(array_agg(mark), '{}') || CASE WHEN s.definition @> '{"packed": true}'
                       THEN array_remove(ARRAY[pgevents.unfit(s.relid, true)], NULL) END AS marks,
                   bool_and(mark = ANY (s.marks) OR born) AS explained, count(*) AS tables
            FROM pgevents.marks(s.id, s.relid)) now
        WHERE s.id = ANY (streams) AND s.relid IS NOT NULL AND now.marks <> s.marks
          AND NOT (now.marks @> s.marks AND now.marks <@ s.marks)
    LOOP
        UPDATE pgevents.streams SET marks = changed.marks
        WHERE id = (SELECT id FROM pgevents.streams WHERE id = (changed.s).id AND xmin = changed.version
                    FOR NO KEY UPDATE SKIP LOCKED);
        CONTINUE WHEN NOT FOUND
            OR (changed.explained AND changed.marks @> (changed.s).marks AND cardinality(changed.marks) = changed.tables);
        PERFORM pgevents.record_gap(changed.s, coalesce(pgevents.fault(changed.s) || '; run the struct''s TRIGGER_SQL again',
            'a trigger was off for a time, or a partition was attached, detached, dropped, truncated or rewritten'));
    END LOOP;
END $$;

-- Why a struct cannot read the stream, if it cannot. So that old and new programs run side by
-- side, the triggers may capture more columns, or have options that replaced the struct's.
CREATE OR REPLACE FUNCTION pgevents.misfit(s pgevents.streams, definition jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    relid oid := pgevents.table_of(definition);
    columns text[] := pgevents.captured_columns(relid, definition);
BEGIN
    RETURN coalesce(pgevents.fault(s),
        CASE WHEN relid <> s.relid THEN format('stream %L watches %s, not %s', s.name, s.relid::regclass, relid::regclass) END,
        (SELECT format('the triggers of stream %L do not capture column %I', s.name, name) FROM unnest(columns) name
         WHERE pgevents.column_number(relid, name) <> ALL (s.attnums) LIMIT 1),
        CASE WHEN NOT EXISTS (
            SELECT FROM pgevents.shapes h WHERE h.stream = s.id
              AND h.definition - '{columns,optional}'::text[] = misfit.definition - '{columns,optional}'::text[])
        THEN format('the triggers of stream %L were made for other #[pg_event] options', s.name) END);
END $$;

-- Raises unless the caller can read the stream, with the struct `definition` if there is one.
-- Returns what a reader needs: the captured columns as the table has them now.
CREATE OR REPLACE FUNCTION pgevents.open(stream text, definition jsonb,
    OUT id integer, OUT schema_name text, OUT table_name text, OUT columns text[], OUT column_ids integer[], OUT types text[])
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    s pgevents.streams := (SELECT t FROM pgevents.streams t WHERE name = stream);
    misfit text;
BEGIN
    PERFORM pgevents.epoch(), pgevents.check_not_replicated();
    IF definition IS NULL THEN
        s := pgevents.stream_named(stream);
    END IF;
    IF s.id IS NOT NULL THEN
        PERFORM pgevents.require(ARRAY[s.id], 'read'), pgevents.audit(ARRAY[s.id]);
    END IF;
    IF definition IS NOT NULL THEN
        s.name := stream;
        misfit := pgevents.misfit(s, definition);
    END IF;
    IF misfit IS NOT NULL THEN
        PERFORM pgevents.fail('PE001', misfit, 'Run `pgevents generate` and `sqlx migrate run`.');
    END IF;

    id := s.id;
    schema_name := s.definition ->> 'schema';
    table_name := s.definition ->> 'table';
    SELECT array_agg(coalesce(now, name) ORDER BY i), array_agg(column_id ORDER BY i),
           array_agg(coalesce(pgevents.column_type(s.relid, attnum), type) ORDER BY i)
    INTO columns, column_ids, types
    FROM pgevents.shapes h, unnest(h.columns, h.column_ids, h.types, s.attnums, pgevents.column_names(s.relid, s.attnums))
        WITH ORDINALITY u (name, column_id, type, attnum, now, i)
    WHERE h.id = s.shape;
END $$;

CREATE OR REPLACE FUNCTION pgevents.describe(shape integer, OUT columns text[], OUT column_ids integer[])
LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
DECLARE
    h pgevents.shapes := (SELECT t FROM pgevents.shapes t WHERE id = shape);
BEGIN
    PERFORM pgevents.require(ARRAY[h.stream], 'read');
    columns := h.columns;
    column_ids := h.column_ids;
END $$;

-- Another database's outbox would arrive beside this one's own events, with foreign ids.
CREATE OR REPLACE FUNCTION pgevents.check_not_replicated() RETURNS void LANGUAGE sql STABLE AS $$
    SELECT pgevents.fail('PE002', 'a subscription replicates another database''s pgevents tables into this one',
        'Subscribe to a publication that leaves out the pgevents schema.')
    FROM pg_subscription_rel WHERE srrelid = 'pgevents.outbox'::regclass
$$;

