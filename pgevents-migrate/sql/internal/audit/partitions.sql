-- Finding rows that entered or left a partitioned table with no event.
--
-- A new partition inherits two triggers that count the rows which enter and leave it. If it holds
-- just as many as they counted, it was empty when it was attached. From then on it is known. It
-- is counted until it gets a guard, a trigger that tells a truncation from a harmless rewrite.
--
-- Each check returns why readers need a gap, or NULL.

CREATE FUNCTION pgevents_internal.guard_sql(stream integer, relid oid) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format(
        'CREATE OR REPLACE TRIGGER pgevents_%1$s_guard AFTER TRUNCATE ON %2$s
             EXECUTE FUNCTION pgevents.partition_truncated(%1$s);
         ALTER TABLE %2$s ENABLE ALWAYS TRIGGER pgevents_%1$s_guard,
             DISABLE TRIGGER pgevents_%1$s_count_insert, DISABLE TRIGGER pgevents_%1$s_count_delete',
        stream, relid::regclass)
$$;

-- How many more rows a partition holds than were counted into it. It reads at most one more, and
-- also gives 1 if it may not read them. NULL if the partition is locked just now.
CREATE FUNCTION pgevents_internal.uncounted_rows(root pgevents.streams, relid oid) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    -- Another role's partition can still be read through the parent.
    direct boolean := has_table_privilege(relid, 'SELECT');
    source regclass := CASE WHEN direct THEN relid ELSE root.relid END;
    excess bigint;
BEGIN
    EXECUTE format('LOCK TABLE %s IN ACCESS SHARE MODE NOWAIT', source);
    EXECUTE format(
        'WITH counted AS (
             SELECT coalesce((SELECT counted_rows FROM pgevents.partitions WHERE stream = $1 AND relid = $2), 0)
                    + coalesce(sum(change), 0) AS total
             FROM pgevents.partition_writes WHERE stream = $1 AND relid = $2)
         SELECT count(*) - (SELECT total FROM counted)
         FROM (SELECT FROM %s WHERE tableoid = $2 AND (%s) LIMIT (SELECT abs(total) + 1 FROM counted)) present',
        source, coalesce(CASE WHEN NOT direct THEN pg_get_partition_constraintdef(relid) END, 'true'))
    INTO excess USING root.id, relid;
    RETURN excess;
EXCEPTION
    WHEN lock_not_available OR undefined_table THEN RETURN NULL;
    WHEN syntax_error_or_access_rule_violation THEN RETURN 1;
END $$;

-- Puts a known partition's count right once readers have been told of the rows that it lost.
CREATE FUNCTION pgevents_internal.recount_partition(root pgevents.streams, partition oid) RETURNS void
LANGUAGE sql AS $$
    UPDATE pgevents.partitions
    SET counted_rows = counted_rows + coalesce(pgevents_internal.uncounted_rows(root, partition), 0)
    WHERE stream = root.id AND relid = partition AND guard_fingerprint IS NULL AND counted_rows IS NOT NULL
$$;

CREATE FUNCTION pgevents_internal.check_departed_partitions(root pgevents.streams) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    departed text;
BEGIN
    WITH present AS MATERIALIZED (
        SELECT relid FROM pgevents_internal.table_tree(root.relid)
    ), known AS (
        DELETE FROM pgevents.partitions
        WHERE stream = root.id AND relid NOT IN (SELECT relid FROM present)
        RETURNING name
    ), counted AS (
        DELETE FROM pgevents.partition_writes
        WHERE stream = root.id AND relid NOT IN (SELECT relid FROM present)
        RETURNING name, change
    )
    SELECT name INTO departed FROM known
    UNION ALL
    SELECT name FROM counted GROUP BY name HAVING sum(change) <> 0
    LIMIT 1;

    IF root.definition -> 'on' ? 'delete' THEN
        RETURN 'partition ' || departed || ' was detached or dropped';
    END IF;
    RETURN NULL;
END $$;

-- Without a guard that stood all the while, a new file may be a truncation as well as a rewrite.
CREATE FUNCTION pgevents_internal.check_known_partitions(root pgevents.streams) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    change record;
    reason text;
BEGIN
    FOR change IN
        SELECT present, known FROM pgevents_internal.leaves(root) present
            JOIN pgevents.partitions known ON known.stream = root.id AND known.relid = present.relid
        WHERE present IS DISTINCT FROM known
    LOOP
        IF (change.present).trigger_fingerprint <> (change.known).trigger_fingerprint THEN
            reason := format('partition %s was detached, or had a trigger off, for a time', (change.present).name);
        ELSIF (change.present).filenode <> (change.known).filenode
              AND ((change.present).guard_fingerprint = (change.known).guard_fingerprint) IS NOT TRUE
              AND root.definition -> 'on' ?| '{delete,truncate}'
        THEN
            reason := format('partition %s was truncated or rewritten', (change.present).name);
        END IF;
        UPDATE pgevents.partitions
        SET (stream, relid, name, filenode, trigger_fingerprint, guard_fingerprint, counted_rows)
            = (SELECT (change.present).*)
        WHERE stream = root.id AND relid = (change.known).relid;
        PERFORM pgevents_internal.recount_partition(root, (change.known).relid) WHERE reason IS NOT NULL;
    END LOOP;

    WITH audited AS (
        DELETE FROM pgevents.partition_writes
        WHERE stream = root.id AND relid IN (SELECT relid FROM pgevents.partitions WHERE stream = root.id)
        RETURNING relid, partition_writes.change AS added
    )
    UPDATE pgevents.partitions known SET counted_rows = counted_rows + totals.added
    FROM (SELECT relid, sum(added) AS added FROM audited GROUP BY relid) totals
    WHERE known.stream = root.id AND known.relid = totals.relid;
    RETURN reason;
END $$;

-- Whether a partition's triggers are as it inherited them. The row of one that was switched is
-- newer than the rows of its dependencies.
CREATE FUNCTION pgevents_internal.triggers_untouched(stream integer, relid oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT NOT EXISTS (
        SELECT FROM pgevents_internal.capture_triggers(stream, relid) inherited
        WHERE NOT EXISTS (
            SELECT FROM pg_depend dependency
            WHERE dependency.classid = 'pg_trigger'::regclass AND dependency.objid = inherited.oid
              AND dependency.xmin = inherited.xmin
              AND dependency.cmin::text::bigint >= inherited.cmin::text::bigint))
$$;

CREATE FUNCTION pgevents_internal.check_new_partitions(root pgevents.streams) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    leaf pgevents.partitions;
    counted boolean;
    reason text;
BEGIN
    FOR leaf IN
        SELECT * FROM pgevents_internal.leaves(root)
        WHERE relid NOT IN (SELECT relid FROM pgevents.partitions WHERE stream = root.id)
    LOOP
        counted := pgevents_internal.uncounted_rows(root, leaf.relid) = 0;
        CONTINUE WHEN counted IS NULL;
        IF NOT counted THEN
            reason := format('partition %s was attached with rows in it, or truncated', leaf.name);
        ELSIF NOT pgevents_internal.triggers_untouched(root.id, leaf.relid) THEN
            reason := format('partition %s had a trigger off for a time', leaf.name);
        END IF;
        leaf.filenode := pg_relation_filenode(leaf.relid);
        leaf.counted_rows := 0;
        INSERT INTO pgevents.partitions SELECT leaf.*;
        PERFORM pgevents_internal.recount_partition(root, leaf.relid) WHERE NOT counted;
    END LOOP;
    RETURN reason;
END $$;

CREATE FUNCTION pgevents_internal.partitions_changed(root pgevents.streams) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pgevents.partition_writes WHERE stream = root.id)
        OR (SELECT sum(hashtextextended(present::text, 0)) FROM pgevents_internal.leaves(root) present)
           IS DISTINCT FROM
           (SELECT sum(hashtextextended(known::text, 0)) FROM pgevents.partitions known WHERE stream = root.id);
END $$;

CREATE FUNCTION pgevents_internal.check_partitions(root pgevents.streams) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    departed text := pgevents_internal.check_departed_partitions(root);
    arrived text := pgevents_internal.check_new_partitions(root);
    changed text := pgevents_internal.check_known_partitions(root);
BEGIN
    RETURN coalesce(departed, arrived, changed);
END $$;

-- Guards the known partitions that are free just now. It holds their locks until the commit, so
-- it is only for transactions that end soon.
CREATE FUNCTION pgevents_internal.guard_partitions(streams integer[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    leaf pgevents.partitions;
BEGIN
    FOR leaf IN
        SELECT * FROM pgevents.partitions
        WHERE stream = ANY (streams) AND guard_fingerprint IS NULL
          AND (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = relid)
        LIMIT 100
    LOOP
        CONTINUE WHEN NOT pgevents_internal.try_lock('audit', leaf.stream);
        CONTINUE WHEN NOT pgevents_internal.try_ddl(leaf.relid, 'SHARE ROW EXCLUSIVE',
            pgevents_internal.guard_sql(leaf.stream, leaf.relid));
        -- A new file from before the guard is left for the next audit to find.
        UPDATE pgevents.partitions
        SET guard_fingerprint = (SELECT hashtextextended(concat(oid, xmin), 0)
                                 FROM pgevents_internal.triggers_of(leaf.stream, leaf.relid) WHERE job = 'guard')
        WHERE stream = leaf.stream AND relid = leaf.relid AND filenode = pg_relation_filenode(relid);
    END LOOP;
END $$;
