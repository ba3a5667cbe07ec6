-- What PostgreSQL's catalog says of a stream's triggers. They are named pgevents_<stream>_<job>, and
-- its functions <job>_<stream>.

CREATE FUNCTION pgevents_internal.trigger_name(stream integer, job text) RETURNS name
LANGUAGE sql IMMUTABLE RETURN ('pgevents_' || stream::text || '_' || job)::name;

CREATE FUNCTION pgevents_internal.triggers_of(stream integer, relid oid)
RETURNS TABLE (job text, oid oid, name name, enabled "char", xmin xid, cmin cid, details pg_trigger)
LANGUAGE sql STABLE AS $$
    SELECT substr(tgname, length(pgevents_internal.trigger_name(stream, '')) + 1), oid,
        tgname, tgenabled, xmin, cmin, found
    FROM pg_trigger found
    WHERE tgrelid = relid AND starts_with(tgname, pgevents_internal.trigger_name(stream, ''))
    OFFSET 0
$$;

-- Those that must always fire. The others only list the columns, or serve the audit of partitions.
CREATE FUNCTION pgevents_internal.capture_triggers(stream integer, relid oid)
RETURNS TABLE (job text, oid oid, name name, enabled "char", xmin xid, cmin cid, details pg_trigger)
LANGUAGE sql STABLE AS $$
    SELECT * FROM pgevents_internal.triggers_of(stream, relid) WHERE job IN ('insert', 'update', 'delete', 'truncate')
$$;

-- Every trigger in the database that is named like ours, apart from partitions' copies.
CREATE FUNCTION pgevents_internal.all_triggers() RETURNS TABLE (stream integer, job text, relid oid, name name)
LANGUAGE sql STABLE AS $$
    SELECT part[1]::integer, part[2], tgrelid, tgname
    FROM pg_trigger, regexp_match(tgname, '^pgevents_([0-9]{1,9})_(.*)$') part
    WHERE starts_with(tgname, 'pgevents_') AND tgparentid = 0 AND part IS NOT NULL
$$;

CREATE FUNCTION pgevents_internal.functions_of(stream integer) RETURNS SETOF pg_proc
LANGUAGE sql STABLE AS $$
    SELECT * FROM pg_proc
    WHERE pronamespace = 'pgevents'::regnamespace AND proname = ANY (ARRAY[
        'capture_' || stream, 'encode_' || stream, 'match_' || stream, 'when_' || stream,
            'describe_' || stream]::name[])
$$;

CREATE FUNCTION pgevents_internal.is_generated(function name) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN function ~ '_[0-9]+$';

-- A function's code, in a form that a dump keeps.
CREATE FUNCTION pgevents_internal.code_of(function pg_proc) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT concat_ws(' ', function.proname, function.pronargs, function.prosecdef, function.proconfig,
                     replace(function.prosrc, chr(13), ''))
$$;

CREATE FUNCTION pgevents_internal.digest(code text) RETURNS text
LANGUAGE sql STABLE RETURN encode(sha256(convert_to(code, 'UTF8')), 'hex');

-- The same in every copy of the database.
CREATE FUNCTION pgevents_internal.code_digest(stream integer) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT pgevents_internal.digest(
        string_agg(pgevents_internal.code_of(function), '' ORDER BY proname, pronargs))
            FROM pgevents_internal.functions_of(stream) function WHERE proname <> ('describe_' || stream)::name);
END $$;

-- What is stored as parsed trees. They hold OIDs, so this is the same only within one home.
CREATE FUNCTION pgevents_internal.clause_digest(stream integer, relid oid) RETURNS numeric
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT sum(hashtextextended(tree, 0)) FROM (
        SELECT concat(name, (details).tgtype, (details).tgfoid, (details).tgattr, (details).tgqual)
        FROM pgevents_internal.triggers_of(stream, relid)
        UNION ALL
        SELECT prosqlbody::text FROM pgevents_internal.functions_of(stream)
        WHERE proname <> ('describe_' || stream)::name
    ) trees (tree));
END $$;

-- Changes with any change to the capturing triggers, even one that was undone since: a row of the
-- catalog keeps the id of the last transaction that wrote it.
CREATE FUNCTION pgevents_internal.trigger_fingerprint(stream integer, relid oid) RETURNS TABLE (fingerprint numeric)
LANGUAGE sql STABLE AS $$
    SELECT coalesce(sum(hashtextextended(concat(oid, enabled, xmin), 0)), 0)
    FROM pgevents_internal.capture_triggers(stream, relid)
$$;

-- A stream's table, and the numbers of the columns that its triggers read.
CREATE TYPE pgevents_internal.binding AS (relid oid, captured smallint[], key smallint[], condition smallint[]);

-- The columns are NULL if the trigger that lists them is gone.
CREATE FUNCTION pgevents_internal.binding_of(stream pgevents.streams) RETURNS pgevents_internal.binding
LANGUAGE plpgsql STABLE AS $$
DECLARE
    listed smallint[] := (SELECT ARRAY(SELECT unnest((details).tgattr))
                          FROM pgevents_internal.triggers_of(stream.id, stream.relid) WHERE job = 'columns');
    binding pgevents_internal.binding;
BEGIN
    binding.relid := stream.relid;
    IF listed IS NOT NULL THEN
        binding.captured := listed[:(SELECT cardinality(columns) FROM pgevents.shapes WHERE id = stream.shape)];
        binding.key := ARRAY(SELECT listed[place] FROM unnest(stream.key_places) place);
        binding.condition := ARRAY(SELECT listed[place] FROM unnest(stream.condition_places) place);
    END IF;
    RETURN binding;
END $$;

-- The leaf partitions of a stream's table, in the form of pgevents.partitions.
CREATE FUNCTION pgevents_internal.leaves(root pgevents.streams) RETURNS SETOF pgevents.partitions
LANGUAGE sql STABLE AS $$
    SELECT root.id, tree.relid, pgevents.partition_name(tree.relid), class.relfilenode, triggers.fingerprint,
           (SELECT hashtextextended(concat(oid, xmin), 0)::numeric
            FROM pgevents_internal.triggers_of(root.id, tree.relid)
            WHERE job = 'guard' AND enabled = 'A'),
           (SELECT counted_rows FROM pgevents.partitions known WHERE stream = root.id AND known.relid = tree.relid)
    FROM pgevents_internal.table_tree(root.relid) tree,
        LATERAL (SELECT relkind, relfilenode, relispartition FROM pg_class WHERE oid = tree.relid OFFSET 0) class,
        pgevents_internal.trigger_fingerprint(root.id, tree.relid) triggers
    WHERE class.relkind <> 'p' AND class.relispartition AND tree.relid <> root.relid
$$;
