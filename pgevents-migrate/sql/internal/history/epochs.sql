-- An epoch is a stretch of a history in which no transaction id is given out twice and nothing
-- committed is lost. It ends whenever the server stops, since its files may be swapped meanwhile.
-- Its text is "installation.history.timeline.run", in hexadecimal.

CREATE FUNCTION pgevents_internal.make_epoch(history pgevents.histories, run text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT concat_ws('.', to_hex(id), to_hex(history.id), to_hex(history.timeline), run) FROM pgevents.installation
$$;

-- The history's id in an epoch that this installation made.
CREATE FUNCTION pgevents_internal.history_in(epoch text) RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN ('x' || lpad(split_part(epoch, '.', 2), 8, '0'))::bit(32)::integer;

-- A promotion shows in the second function until its first checkpoint.
CREATE FUNCTION pgevents_internal.timeline() RETURNS bigint
LANGUAGE sql AS $$
    SELECT greatest(timeline_id, min_recovery_end_timeline) FROM pg_control_checkpoint(), pg_control_recovery()
$$;

-- NULL until `begin_run` has been called in this run of the server. The row's xmin is part of the
-- epoch, so loading an older row ends it too.
CREATE FUNCTION pgevents_internal.running_epoch() RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT epoch || to_hex(run.xmin::text::bigint) FROM pgevents.current_run run, pgevents.installation
            WHERE home = pgevents.home() AND server_started_at = pg_postmaster_start_time() AND adopted_at = loaded_at);
END $$;

-- pg_restore adds foreign keys after the data, the indexes and the triggers.
CREATE FUNCTION pgevents_internal.restore_is_under_way() RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT ((pgevents_internal.present_history()).home IS DISTINCT FROM pgevents.home()
            OR EXISTS (SELECT FROM pgevents.installation WHERE adopted_at <> loaded_at))
       AND (SELECT count(*) FROM pg_constraint
            WHERE (conrelid, contype) IN (('pgevents.cursors'::regclass, 'f'), ('pgevents.outbox'::regclass, 'p'))) < 2
$$;

-- The row of current_run is missing exactly when PostgreSQL has emptied the unlogged tables, or a
-- copy has left them out.
CREATE FUNCTION pgevents_internal.report_emptied_tables() RETURNS void
LANGUAGE sql AS $$
    SELECT pgevents.append_gap(stream.id,
        'the server crashed or failed over, and PostgreSQL emptied its unlogged tables')
    FROM pgevents.streams stream
    WHERE EXISTS (
        SELECT FROM pg_class
        WHERE relpersistence = 'u' AND relkind = 'r'
          AND oid = ANY ('pgevents.outbox'::regclass::oid
              || ARRAY(SELECT relid FROM pgevents_internal.table_tree(stream.relid))))
$$;

-- What the first reader does after the server has started, or the database was copied.
CREATE FUNCTION pgevents_internal.begin_run() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    is_empty boolean;
BEGIN
    PERFORM pgevents_internal.require_no_subscription(), pgevents_internal.take_lock('run');
    IF pgevents_internal.running_epoch() IS NOT NULL THEN
        RETURN;
    ELSIF pgevents_internal.restore_is_under_way() THEN
        PERFORM pgevents_internal.fail('read_only', 'this database is still being restored',
            'Wait for the restore to end. If it has ended, run `pgevents repair`.');
    END IF;

    is_empty := NOT EXISTS (SELECT FROM pgevents.installation);
    INSERT INTO pgevents.installation SELECT WHERE is_empty;
    PERFORM pgevents_internal.move_home(loaded_at) FROM pgevents.installation WHERE adopted_at <> loaded_at;
    UPDATE pgevents.installation SET adopted_at = now() WHERE adopted_at <> loaded_at;
    PERFORM pgevents_internal.adopt();
    IF is_empty THEN
        PERFORM pgevents_internal.recover_streams();
    ELSIF NOT EXISTS (SELECT FROM pgevents.current_run) THEN
        PERFORM pgevents_internal.report_emptied_tables();
    END IF;

    UPDATE pgevents.histories SET timeline = pgevents_internal.timeline()
    WHERE end_snapshot IS NULL AND timeline <> pgevents_internal.timeline();
    DELETE FROM pgevents.current_run;
    INSERT INTO pgevents.current_run (epoch, home, server_started_at)
    VALUES (pgevents_internal.make_epoch(pgevents_internal.present_history(), left(gen_random_uuid()::text, 6)),
            pgevents.home(), pg_postmaster_start_time());
END $$;

-- The present epoch. Whatever reads or moves a cursor calls this first.
CREATE FUNCTION pgevents_internal.epoch() RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    epoch text;
BEGIN
    IF pg_is_in_recovery() THEN
        PERFORM pgevents_internal.fail('read_only', 'this server is a standby', 'Connect pgevents to the primary.');
    END IF;
    PERFORM pgevents_internal.lock_tables();
    epoch := pgevents_internal.running_epoch();
    IF epoch IS NULL THEN
        PERFORM pgevents_internal.begin_run();
        epoch := pgevents_internal.running_epoch();
    END IF;
    RETURN epoch;
END $$;

-- The epoch in which a history is read. A closed one no longer changes, and has just the one.
CREATE FUNCTION pgevents_internal.epoch_of(history pgevents.histories) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF history.end_snapshot IS NULL THEN
        RETURN pgevents_internal.running_epoch();
    END IF;
    RETURN pgevents_internal.make_epoch(history, '0');
END $$;

-- For calls that only look, and so also work on a standby or a subscriber. They leave an empty
-- installation empty, since its data may be yet to come. Returns whether it could write.
CREATE FUNCTION pgevents_internal.begin_looking() RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgevents_internal.lock_tables();
    IF current_setting('transaction_read_only')::boolean OR pgevents_internal.feeding_subscription() IS NOT NULL
       OR pgevents_internal.restore_is_under_way() OR NOT EXISTS (SELECT FROM pgevents.installation)
    THEN
        RETURN false;
    END IF;
    PERFORM pgevents_internal.epoch();
    RETURN true;
END $$;
