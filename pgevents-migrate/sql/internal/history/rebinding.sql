-- A copy of the database gives tables, triggers and roles other OIDs. These functions find them again.

-- The streams that have triggers here, as their `describe_<id>` functions give them. That is all
-- that a dump of the schema alone keeps.
CREATE FUNCTION pgevents_internal.described_streams() RETURNS TABLE (stream pgevents.streams, shape pgevents.shapes)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    describe regprocedure;
    description jsonb;
BEGIN
    FOR describe IN
        SELECT oid FROM pg_proc WHERE pronamespace = 'pgevents'::regnamespace AND proname ~ '^describe_[0-9]+$'
    LOOP
        EXECUTE format('SELECT %s', describe) INTO description;
        stream := jsonb_populate_record(NULL::pgevents.streams, description -> 'stream');
        shape := jsonb_populate_record(NULL::pgevents.shapes, description -> 'shape');
        RETURN NEXT;
    END LOOP;
END $$;

-- The table that has each stream's triggers. Of several, the one with the struct's name.
CREATE FUNCTION pgevents_internal.tables_with_triggers() RETURNS TABLE (stream integer, relid oid)
LANGUAGE sql STABLE AS $$
    SELECT DISTINCT ON (found.stream) found.stream, found.relid
    FROM pgevents_internal.all_triggers() found LEFT JOIN pgevents.streams known ON known.id = found.stream
    WHERE found.job <> 'guard'
    ORDER BY found.stream, (found.relid = pgevents_internal.relation_named(known.definition)) IS NOT TRUE, found.relid
$$;

-- The described streams, each on the table that has its triggers.
CREATE FUNCTION pgevents_internal.found_streams() RETURNS SETOF pgevents.streams
LANGUAGE sql STABLE AS $$
    SELECT bound.*
    FROM pgevents_internal.described_streams() described
        LEFT JOIN pgevents_internal.tables_with_triggers() found ON found.stream = (described.stream).id,
        jsonb_populate_record(described.stream, jsonb_build_object('relid', coalesce(found.relid, 0))) bound
$$;

-- Takes the catalog as it is now for the stream's audited state, apart from its partitions.
CREATE FUNCTION pgevents_internal.trust_catalog(stream_id integer) RETURNS void
LANGUAGE sql AS $$
    UPDATE pgevents.streams stream
    SET clause_digest = pgevents_internal.clause_digest(id, relid),
        fingerprint = pgevents_internal.table_fingerprint(stream)
    WHERE id = stream_id
$$;

CREATE FUNCTION pgevents_internal.trust_partitions(root pgevents.streams) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM pgevents.partitions WHERE stream = root.id;
    DELETE FROM pgevents.partition_writes WHERE stream = root.id;
    INSERT INTO pgevents.partitions SELECT * FROM pgevents_internal.leaves(root);
$$;

-- Adds the rows of the streams that have triggers and no row, and returns their ids.
CREATE FUNCTION pgevents_internal.recover_streams() RETURNS SETOF integer
LANGUAGE plpgsql AS $$
DECLARE
    recovered integer[];
BEGIN
    WITH added AS (INSERT INTO pgevents.streams SELECT * FROM pgevents_internal.found_streams()
        ON CONFLICT DO NOTHING RETURNING id)
    SELECT array_agg(id) INTO recovered FROM added;
    INSERT INTO pgevents.shapes
    SELECT (shape).* FROM pgevents_internal.described_streams() WHERE (stream).id = ANY (recovered)
    ON CONFLICT DO NOTHING;

    PERFORM pgevents_internal.trust_catalog(id), pgevents_internal.trust_partitions(stream)
    FROM pgevents.streams stream WHERE id = ANY (recovered);
    RETURN QUERY SELECT unnest(recovered);
END $$;

-- Whether the partition that now has a known one's name still has its rows. A guard is copied with
-- its table, and has told of any truncation. Without one, the rows have been counted instead.
CREATE FUNCTION pgevents_internal.partition_is_whole(
    root pgevents.streams, known pgevents.partitions, present pgevents.partitions)
RETURNS boolean LANGUAGE sql AS $$
    SELECT CASE
        WHEN known.guard_fingerprint IS NOT NULL THEN present.guard_fingerprint IS NOT NULL
        WHEN known.counted_rows IS NULL THEN true
        ELSE (pgevents_internal.uncounted_rows(root, present.relid) = 0) IS TRUE
    END
$$;

-- Partitions are matched by name. One that is gone keeps its row, under an OID that no table has,
-- and one that is new has only its counts: the next audit judges both as it would have before.
CREATE FUNCTION pgevents_internal.rebind_partitions(root pgevents.streams) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    before pgevents.partitions[];
    replaced record;
BEGIN
    WITH forgotten AS (DELETE FROM pgevents.partitions known WHERE stream = root.id RETURNING known)
    SELECT array_agg(known) INTO before FROM forgotten;

    INSERT INTO pgevents.partitions
    SELECT root.id, coalesce(present.relid, 0), name, present.filenode,
           present.trigger_fingerprint, present.guard_fingerprint,
           CASE WHEN known.guard_fingerprint IS NULL THEN known.counted_rows ELSE 0 END
    FROM unnest(before) known LEFT JOIN pgevents_internal.leaves(root) present USING (name)
    ON CONFLICT DO NOTHING;

    UPDATE pgevents.partition_writes counted SET relid = 0 WHERE stream = root.id;
    UPDATE pgevents.partition_writes counted SET relid = present.relid
    FROM pgevents_internal.leaves(root) present WHERE counted.stream = root.id AND counted.name = present.name;

    FOR replaced IN
        SELECT name, present.relid
        FROM unnest(before) known JOIN pgevents_internal.leaves(root) present USING (name)
        WHERE root.definition -> 'on' ?| '{delete,truncate}'
          AND NOT pgevents_internal.partition_is_whole(root, known, present)
    LOOP
        PERFORM pgevents.append_gap(root.id, format('partition %s was replaced or truncated', replaced.name)),
            pgevents_internal.recount_partition(root, replaced.relid);
    END LOOP;

    -- The copy's catalog cannot show whether a new partition's triggers were touched.
    INSERT INTO pgevents.partitions
    SELECT stream, relid, name, filenode, trigger_fingerprint, guard_fingerprint, 0
    FROM pgevents_internal.leaves(root) present
    WHERE present.name NOT IN (SELECT name FROM unnest(before))
      AND pgevents_internal.uncounted_rows(root, present.relid) = 0;
END $$;

-- `pg_restore --disable-triggers` ends with ENABLE TRIGGER ALL, which undoes ENABLE ALWAYS.
CREATE FUNCTION pgevents_internal.fire_always_sql(stream pgevents.streams) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT string_agg(format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', tree.relid::regclass, found.name), '; ')
    FROM pgevents_internal.table_tree(stream.relid) tree, pgevents_internal.triggers_of(stream.id, tree.relid) found
    WHERE found.enabled = 'O' AND found.job <> 'columns'
$$;

-- A copy cannot show what became of the triggers before it was made, only how they are now.
CREATE FUNCTION pgevents_internal.rebind_streams() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    stream pgevents.streams;
    statements text;
    problem text;
BEGIN
    UPDATE pgevents.streams watched SET relid = coalesce(found.relid, 0)
    FROM pgevents.streams known LEFT JOIN pgevents_internal.tables_with_triggers() found ON found.stream = known.id
    WHERE watched.id = known.id AND watched.relid IS NOT NULL;

    FOR stream IN SELECT * FROM pgevents.streams WHERE relid IS NOT NULL LOOP
        statements := pgevents_internal.fire_always_sql(stream);
        IF statements IS NOT NULL THEN
            PERFORM pgevents_internal.try_ddl(stream.relid, 'SHARE ROW EXCLUSIVE', statements);
        END IF;
        PERFORM pgevents_internal.trust_catalog(stream.id), pgevents_internal.rebind_partitions(stream);
        problem := pgevents_internal.trigger_problem(pgevents_internal.stream_by_id(stream.id));
        IF problem IS NOT NULL THEN
            PERFORM pgevents.append_gap(stream.id, problem);
        END IF;
    END LOOP;
END $$;

-- Logical replication brings rows, but leaves sequences where they were.
CREATE FUNCTION pgevents_internal.advance_sequences() RETURNS void
LANGUAGE sql AS $$
    SELECT setval(sequence, used)
    FROM (VALUES
        ('pgevents.consumers_id_seq'::regclass, (SELECT max(id) FROM pgevents.consumers)),
        ('pgevents.dead_id_seq', (SELECT max(id) FROM pgevents.dead)),
        ('pgevents.queue_id_seq', greatest((SELECT max(id) FROM pgevents.queue),
                                           (SELECT max(queue_start) FROM pgevents.cursors)))
    ) sequences (sequence, used)
    WHERE used > coalesce(pg_sequence_last_value(sequence), 0)
$$;
