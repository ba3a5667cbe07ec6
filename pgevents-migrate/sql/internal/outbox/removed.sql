-- Whether cleanup has removed events that a cursor has yet to pass.

CREATE FUNCTION pgevents_internal.removed_beyond(progress pgevents.cleanup_progress, seen pg_snapshot) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN pg_snapshot_xmax(seen) <= progress.last_removed_xid OR EXISTS (
        SELECT FROM pg_snapshot_xip(seen) running
        WHERE running <= progress.last_removed_xid AND pg_visible_in_snapshot(running, progress.removed_snapshot));
END $$;

-- Cleanup's progress in those of the streams where it may have overtaken the cursor.
CREATE FUNCTION pgevents_internal.overtaking_cleanups(streams integer[], history integer, span pgevents_internal.window)
RETURNS SETOF pgevents.cleanup_progress LANGUAGE sql STABLE AS $$
    SELECT * FROM pgevents.cleanup_progress progress
    WHERE stream = ANY (streams) AND progress.history = overtaking_cleanups.history
      AND last_removed_xid >= pg_snapshot_xmin(span.seen) AND pgevents_internal.removed_beyond(progress, span.seen)
      AND (span.after_seq = 0 OR last_removed_seq > span.after_seq
          OR pgevents_internal.removed_beyond(progress, span.target))
$$;
