-- What `repair` does. Each step changes nothing unless its own problem is there.

CREATE TYPE pgevents_internal.repair AS (subject text, repaired boolean, detail text);

CREATE FUNCTION pgevents_internal.repair_schema() RETURNS SETOF pgevents_internal.repair
LANGUAGE plpgsql AS $$
DECLARE
    fault record;
    fixes text[] := pgevents_internal.all_privilege_fixes();
BEGIN
    FOR fault IN SELECT * FROM pgevents_internal.structure_faults() LOOP
        EXECUTE fault.statement;
        RETURN NEXT ROW('database'::text, true, 'mended this: ' || fault.problem);
    END LOOP;
    IF fixes <> '{}' THEN
        PERFORM pgevents_internal.execute_all(fixes);
        RETURN NEXT ROW('database'::text, true, 'set the privileges on the objects of pgevents again'::text);
    END IF;
END $$;

-- The entries of two servers have one home here, and nothing tells them apart. They all move to a
-- home of their own, whose history is then closed like that of any copy. A cursor may have passed
-- those that were written since the copy, so everyone gets a gap.
CREATE FUNCTION pgevents_internal.repair_histories() RETURNS SETOF pgevents_internal.repair
LANGUAGE plpgsql AS $$
DECLARE
    first_history pgevents.histories;
BEGIN
    IF NOT pgevents_internal.is_ahead_of_server() THEN
        RETURN;
    END IF;
    PERFORM pgevents_internal.take_lock('run'), pgevents_internal.take_lock('cleanup');
    LOCK TABLE pgevents.cursors, pgevents.outbox;
    PERFORM pgevents_internal.move_home('infinity'), pgevents_internal.adopt(), pgevents_internal.epoch();

    SELECT * INTO first_history FROM pgevents.histories ORDER BY position, id LIMIT 1;
    UPDATE pgevents.cursors
    SET history = first_history.id, seen_snapshot = first_history.start_snapshot, target_snapshot = NULL, after_seq = 0,
        leases = '{}'
    WHERE history NOT IN (SELECT id FROM pgevents.histories);
    PERFORM pgevents.append_gap(id, 'the database was restored into a clone of its own cluster') FROM pgevents.streams;
    RETURN NEXT ROW('database'::text, true, 'began a new history for the cursors that were ahead of the server'::text);
END $$;

-- Capture goes to the table that has the struct's name. If none has, it stays with a renamed one.
CREATE FUNCTION pgevents_internal.repair_stream(stream pgevents.streams) RETURNS pgevents_internal.repair
LANGUAGE plpgsql AS $$
DECLARE
    target oid := coalesce(pgevents_internal.rival_table(stream), (SELECT oid FROM pg_class WHERE oid = stream.relid));
    previous pgevents_internal.binding;
    problem text;
BEGIN
    target := coalesce(target, pgevents_internal.table_of(stream.definition));
    PERFORM pgevents_internal.require_supported(target, false);
    stream := pgevents_internal.lock_and_audit(stream.id, target);
    problem := pgevents_internal.trigger_problem(stream);

    previous := pgevents_internal.binding_of(stream);
    IF target = stream.relid AND previous.captured IS NOT NULL THEN
        stream.definition := pgevents_internal.present_definition(stream, previous);
    END IF;
    stream.relid := target;
    PERFORM pgevents_internal.install_triggers(stream, previous);
    IF problem IS NOT NULL THEN
        PERFORM pgevents.append_gap(stream.id, problem || '; the triggers are now in place again');
    END IF;
    RETURN ROW('stream ' || stream.name, true, 'installed its triggers again'::text);
-- Also a `when` that no longer compiles, or a table of another owner.
EXCEPTION WHEN SQLSTATE 'PE002' OR syntax_error_or_access_rule_violation THEN
    RETURN ROW('stream ' || stream.name, false, format(
        '%s; make the struct fit the table, run `pgevents generate` and migrate, '
        'or stop watching with: SELECT pgevents.unwatch(%L);', SQLERRM, stream.name));
END $$;

CREATE FUNCTION pgevents_internal.repair_capture() RETURNS SETOF pgevents_internal.repair
LANGUAGE plpgsql AS $$
DECLARE
    stream pgevents.streams;
    stray record;
BEGIN
    RETURN QUERY
    SELECT 'stream ' || (pgevents_internal.stream_by_id(id)).name, true, 'took it up again from its triggers'
    FROM pgevents_internal.recover_streams() id;

    -- What a second table has written cannot be told from the stream's own changes.
    FOR stray IN SELECT * FROM pgevents_internal.stray_triggers() LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', stray.name, stray.relid);
        IF stray.name ~ '^pgevents_[0-9]+_columns$' THEN
            PERFORM pgevents.append_gap(stray.stream,
                format('table %s had copies of the stream''s triggers', stray.relid));
        END IF;
        RETURN NEXT ROW('database'::text, true, format('dropped trigger %I on %s', stray.name, stray.relid));
    END LOOP;

    FOR stream IN SELECT * FROM pgevents.streams WHERE relid IS NOT NULL ORDER BY id LOOP
        IF coalesce(pgevents_internal.trigger_problem(stream), pgevents_internal.replica_role_problem(stream))
            IS NOT NULL THEN
            RETURN NEXT pgevents_internal.repair_stream(stream);
        END IF;
    END LOOP;
END $$;
