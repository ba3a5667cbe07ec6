-- Everything that `status` checks. Each problem comes with a fix that mends it.

CREATE TYPE pgevents_internal.problem AS (subject text, problem text, fix text);

CREATE FUNCTION pgevents_internal.run_repair() RETURNS text
LANGUAGE sql IMMUTABLE RETURN 'Run `pgevents repair`.';

-- Reasons why no reader can work here at all.
CREATE FUNCTION pgevents_internal.server_problems() RETURNS SETOF pgevents_internal.problem
LANGUAGE sql AS $$
    SELECT 'database', problem, fix
    FROM quote_ident(pgevents_internal.feeding_subscription()) subscription, LATERAL (VALUES
        (pg_is_in_recovery(), 'this server is a standby', 'Connect pgevents to the primary.'),
        (NOT pg_is_in_recovery() AND current_setting('default_transaction_read_only')::boolean,
         'transactions are read-only by default, so no reader can save its place',
         format('Turn the setting off wherever it is set, as with: ALTER DATABASE %I SET default_transaction_read_only = off;',
                current_database())),
        (subscription IS NOT NULL,
         format('subscription %s replicates another database''s pgevents tables into this one', subscription),
         format('Read from the publisher, or switch over with: ALTER SUBSCRIPTION %s DISABLE;', subscription))
    ) checks (wrong, problem, fix)
    WHERE wrong
$$;

CREATE FUNCTION pgevents_internal.schema_problems() RETURNS SETOF pgevents_internal.problem
LANGUAGE sql AS $$
    SELECT 'database', 'a function of pgevents is missing, altered or added', 'Run the install script again.'
    WHERE NOT pgevents_internal.code_is_intact()
    UNION ALL
    SELECT 'database', format('%s privilege(s) on the objects of pgevents are wrong; the first needs: %s',
                              cardinality(fixes), fixes[1]), pgevents_internal.run_repair()
    FROM pgevents_internal.all_privilege_fixes() fixes WHERE fixes <> '{}'
    UNION ALL
    SELECT 'database', problem, pgevents_internal.run_repair() FROM pgevents_internal.structure_faults()
    UNION ALL
    SELECT 'database', format('%s %I on table %s can change or drop what pgevents writes', lower(kind), name, relid),
           format('Remove it with: DROP %s %I ON %s;', kind, name, relid)
    FROM pgevents_internal.foreign_objects()
$$;

-- The streams as the table of streams has them, or in an installation that is still empty, as the
-- first reader will find them.
CREATE FUNCTION pgevents_internal.watched_streams() RETURNS SETOF pgevents.streams
LANGUAGE sql STABLE AS $$
    SELECT * FROM pgevents.streams WHERE relid IS NOT NULL
    UNION ALL
    SELECT * FROM pgevents_internal.found_streams() WHERE NOT EXISTS (SELECT FROM pgevents.installation)
$$;

-- Triggers that write events for no stream, or from a second table. A detached partition's guard is inert.
CREATE FUNCTION pgevents_internal.stray_triggers() RETURNS TABLE (stream integer, name name, relid regclass)
LANGUAGE sql STABLE AS $$
    SELECT stream, name, relid::regclass FROM pgevents_internal.all_triggers()
    WHERE job <> 'guard' AND (stream, relid) NOT IN (SELECT id, relid FROM pgevents_internal.watched_streams())
$$;

CREATE FUNCTION pgevents_internal.capture_problems() RETURNS SETOF pgevents_internal.problem
LANGUAGE sql AS $$
    SELECT 'stream ' || stream.name, problem, 'Run `pgevents repair`, or stop watching with pgevents.unwatch.'
    FROM pgevents_internal.watched_streams() stream,
        coalesce(pgevents_internal.trigger_problem(stream), pgevents_internal.replica_role_problem(stream)) problem
    WHERE problem IS NOT NULL AND pgevents.allowed(stream.id, 'read')
    UNION ALL
    SELECT 'database', format('trigger %I on %s belongs to no stream of that table', min(name::text), relid),
        pgevents_internal.run_repair()
    FROM pgevents_internal.stray_triggers() GROUP BY stream, relid
$$;

-- Whether cursors or entries hold transaction ids of this home that its server has yet to give out.
CREATE FUNCTION pgevents_internal.is_ahead_of_server() RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pgevents.consumers reader, pgevents_internal.cursor_of(reader.id) cursor
                   WHERE pgevents_internal.is_ahead(cursor, pgevents_internal.history_by_id(cursor.history)))
        OR EXISTS (SELECT FROM pgevents_internal.homes()
                   WHERE home = pgevents.home() AND newest_xid >= pg_snapshot_xmax(pg_current_snapshot())
                     AND newest_xid IS DISTINCT FROM pg_current_xact_id_if_assigned())
$$;

CREATE FUNCTION pgevents_internal.delivery_problems(max_lag interval) RETURNS SETOF pgevents_internal.problem
LANGUAGE sql AS $$
    SELECT 'database', 'a cursor or an event is ahead of this server, as after a restore into a clone of its cluster',
           pgevents_internal.run_repair()
    WHERE pgevents_internal.is_ahead_of_server()
    UNION ALL
    SELECT 'consumer ' || reader.name, problem, fix
    FROM pgevents_internal.visible_consumers() reader, pgevents_internal.consumer_figures(reader) figures,
        LATERAL (VALUES
        (figures.lag > max_lag,
         format('it is stuck or slow and holds back cleanup: %s events pending, the oldest for %s',
                figures.pending, date_trunc('second', figures.lag)),
         'Start or fix its workers, or remove it with `pgevents consumers remove`.'),
        (figures.dead_letters > 0,
         format('it has %s dead letter(s)', figures.dead_letters),
         'Read them with `pgevents dlq list`, then replay or purge them.')
    ) checks (wrong, problem, fix)
    WHERE wrong
    UNION ALL
    SELECT 'schedule ' || name, format('it was due at %s', next_at), 'Run a listener whose role may send to its topic.'
    FROM pgevents.schedules WHERE statement_timestamp() - next_at > max_lag AND pgevents.allowed(stream, 'read')
$$;

CREATE FUNCTION pgevents_internal.upkeep_problems() RETURNS SETOF pgevents_internal.problem
LANGUAGE sql AS $$
    -- The first entry of each stream that cleanup has never noted.
    SELECT 'database', format('cleanup has not run since %s', min(entry.at)),
           'Run a listener, or call pgevents.cleanup() regularly.'
    FROM pgevents_internal.present_history() present, pgevents.streams stream, LATERAL (
        SELECT at FROM pgevents_internal.entries(ARRAY[stream.id], present.home, coalesce(
            (SELECT snapshot FROM pgevents.retention_snapshots WHERE history = present.id ORDER BY at DESC LIMIT 1),
            present.start_snapshot), pgevents_internal.end_of(present))
        LIMIT 1) entry
    WHERE pgevents.allowed(stream.id, 'read')
    HAVING min(entry.at) < statement_timestamp() - interval '1 day'
    UNION ALL
    SELECT 'database', 'the notification queue is half full, so listeners poll',
           'End the session that listens and does not read, or sits in a transaction.'
    WHERE pg_notification_queue_usage() >= 0.5
$$;
