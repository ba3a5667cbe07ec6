-- Finding a consumer, and moving its cursor.

CREATE FUNCTION pgevents_internal.consumer_named(consumer_name text, privilege text) RETURNS pgevents.consumers
LANGUAGE plpgsql AS $$
DECLARE
    consumer pgevents.consumers;
BEGIN
    SELECT * INTO consumer FROM pgevents.consumers WHERE name = consumer_name;
    IF NOT FOUND THEN
        PERFORM pgevents_internal.fail('not_set_up', format('there is no consumer named %L', consumer_name),
            'Register it with pgevents.subscribe, or list the consumers with: SELECT * FROM pgevents.consumer_stats();');
    END IF;
    PERFORM pgevents_internal.require(consumer.streams, privilege);
    RETURN consumer;
END $$;

-- The first step of whatever changes a consumer's cursor or queue.
CREATE FUNCTION pgevents_internal.lock_consumer(consumer_name text, privilege text) RETURNS pgevents.consumers
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgevents_internal.epoch();
    PERFORM pgevents_internal.take_lock('consumer', id) FROM pgevents.consumers WHERE name = consumer_name;
    RETURN pgevents_internal.consumer_named(consumer_name, privilege);
END $$;

CREATE FUNCTION pgevents_internal.reads_kind(consumer pgevents.consumers, stream integer, kind text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT coalesce(consumer.kinds -> stream::text ? kind, true)
$$;

CREATE FUNCTION pgevents_internal.cursor_of(consumer_id integer) RETURNS pgevents.cursors
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT live FROM pgevents.cursors live WHERE consumer = consumer_id ORDER BY version DESC LIMIT 1);
END $$;

CREATE FUNCTION pgevents_internal.save_cursor(cursor pgevents.cursors) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgevents.cursors
    SET version = cursor.version + 1, history = cursor.history, seen_snapshot = cursor.seen_snapshot,
        target_snapshot = cursor.target_snapshot, after_seq = cursor.after_seq, queue_start = cursor.queue_start,
        leases = cursor.leases, last_seen = cursor.last_seen
    WHERE consumer = cursor.consumer AND version = cursor.version;
END $$;

CREATE FUNCTION pgevents_internal.window_of(cursor pgevents.cursors) RETURNS pgevents_internal.window
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ROW((pgevents_internal.history_by_id(cursor.history)).home, cursor.seen_snapshot,
        cursor.target_snapshot, cursor.after_seq);
END $$;

-- Only a copy that has the very home of its original, and that `move_home` missed, can cause this.
CREATE FUNCTION pgevents_internal.is_ahead(cursor pgevents.cursors, history pgevents.histories) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT history.id IS NULL OR (history.end_snapshot IS NULL
        AND pg_snapshot_xmax(coalesce(cursor.target_snapshot, cursor.seen_snapshot))
            > pg_snapshot_xmax(pgevents_internal.end_of(history)))
$$;

-- Gives a cursor that is between windows its next one: the rest of its history, or if that is closed
-- and read, the first later one that is not.
CREATE FUNCTION pgevents_internal.open_window(consumer pgevents.consumers, cursor pgevents.cursors)
RETURNS pgevents.cursors LANGUAGE plpgsql STABLE AS $$
DECLARE
    history pgevents.histories := pgevents_internal.history_by_id(cursor.history);
BEGIN
    IF pgevents_internal.is_ahead(cursor, history) THEN
        PERFORM pgevents_internal.fail('not_set_up',
            format('the cursor of consumer %L is ahead of this server', consumer.name),
            'Run `pgevents repair`.');
    END IF;
    WHILE history.end_snapshot IS NOT NULL
        AND NOT pgevents_internal.has_entries(consumer.streams, history.home,
            cursor.seen_snapshot, history.end_snapshot)
    LOOP
        history := pgevents_internal.next_history(history);
        cursor.history := history.id;
        cursor.seen_snapshot := history.start_snapshot;
    END LOOP;
    cursor.target_snapshot := coalesce(history.end_snapshot, pgevents_internal.current_snapshot());
    RETURN cursor;
END $$;

-- The cursor after the event numbered `last_seq`, which may be its window's last.
CREATE FUNCTION pgevents_internal.advanced(cursor pgevents.cursors, last_seq bigint, ends_window boolean)
RETURNS pgevents.cursors LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF ends_window THEN
        cursor.seen_snapshot := cursor.target_snapshot;
        cursor.target_snapshot := NULL;
        cursor.after_seq := 0;
    ELSE
        cursor.after_seq := last_seq;
    END IF;
    RETURN cursor;
END $$;

-- The consumer's events in some entries, after its cursor and through `last_seq`, with their positions.
CREATE FUNCTION pgevents_internal.events_after(consumer pgevents.consumers,
    cursor pgevents.cursors, tids tid[], last_seq bigint)
RETURNS pgevents.event[] LANGUAGE plpgsql AS $$
DECLARE
    position_format constant text :=
        pgevents_internal.position_format(pgevents_internal.epoch_of(pgevents_internal.history_by_id(cursor.history)),
            pgevents_internal.window_of(cursor));
BEGIN
    RETURN ARRAY(
        SELECT ROW(seq, xid, at, stream, shape, op, kind, origin, data, key, old_key,
                   format(position_format, stream, xid, seq))::pgevents.event
        FROM pgevents_internal.unpack(tids)
        WHERE seq > cursor.after_seq AND seq <= last_seq AND pgevents_internal.reads_kind(consumer, stream, kind)
        ORDER BY seq);
END $$;
