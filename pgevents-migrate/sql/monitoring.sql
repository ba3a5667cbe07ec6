-- What operators see, of the streams that they may read.

CREATE OR REPLACE FUNCTION pgevents.stream_stats()
RETURNS TABLE (stream text, is_topic boolean, events bigint, bytes bigint, per_second double precision,
               oldest timestamptz, delayed bigint)
LANGUAGE sql STABLE SECURITY DEFINER AS $$
    SELECT s.name, s.definition IS NULL, o.*, coalesce(d.count, 0)
    FROM pgevents.streams s LEFT JOIN (SELECT stream, count(*) FROM pgevents.delayed GROUP BY stream) d ON d.stream = s.id,
        LATERAL (SELECT coalesce(sum(n), 0), coalesce(sum(octet_length(data)), 0),
                        coalesce(sum(n) FILTER (WHERE at > statement_timestamp() - interval '1 minute'), 0) / 60::float8, min(at)
                 FROM pgevents.outbox WHERE stream = s.id) o
    WHERE pgevents.allowed(s.id, 'read') ORDER BY s.name
$$;

CREATE OR REPLACE FUNCTION pgevents.consumer_stats()
RETURNS TABLE (consumer text, streams text[], partitions integer, pending bigint, lag interval, last_seen timestamptz,
               retrying bigint, dead_letters bigint)
LANGUAGE sql STABLE SECURITY DEFINER AS $$
    SELECT c.name, ARRAY(SELECT name FROM pgevents.streams WHERE id = ANY (c.streams) ORDER BY name), c.partitions,
           unread.events + queued.events, greatest(statement_timestamp() - least(unread.oldest, queued.oldest), interval '0'),
           k.last_seen, queued.retrying, (SELECT count(*) FROM pgevents.dead WHERE consumer = c.id)
    FROM pgevents.consumers c, pgevents.cursor_of(c.id) k, pgevents.current_snapshot() now,
        LATERAL (SELECT coalesce(sum(n), 0)::bigint AS events, min(at) AS oldest FROM (
                     SELECT least(n, seq + n - 1 - k.after) AS n, at, stream, kind
                     FROM pgevents.entries(c.streams, k.done, coalesce(k.upto, k.done)) WHERE seq + n - 1 > k.after
                     UNION ALL
                     SELECT n, at, stream, kind FROM pgevents.entries(c.streams, coalesce(k.upto, k.done), now)) e
                 WHERE pgevents.wanted(c, stream, kind)) unread,
        LATERAL (SELECT count(*) AS events, min(at) AS oldest, count(*) FILTER (WHERE attempts > 0) AS retrying
                 FROM pgevents.queue WHERE consumer = c.id AND ord >= k.head) queued
    WHERE NOT EXISTS (SELECT FROM unnest(c.streams) s WHERE NOT pgevents.allowed(s, 'read')) ORDER BY c.name
$$;

-- One row for each thing that is wrong: none means healthy.
CREATE OR REPLACE FUNCTION pgevents.status(max_lag interval DEFAULT '5 minutes')
RETURNS TABLE (subject text, problem text, fix text) LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
BEGIN
    IF (max_lag >= interval '0') IS NOT TRUE THEN
        PERFORM pgevents.fail('22023', 'the limit on lag is missing or negative', 'Give zero or more.');
    ELSIF pgevents.restored() THEN
        RETURN QUERY VALUES ('database', 'it was restored from a dump', 'Run `pgevents repair`.');
        RETURN;
    END IF;
    RETURN QUERY
    SELECT 'stream ' || s.name, fault, 'Run `pgevents repair`, or stop watching with pgevents.unwatch.'
    FROM pgevents.streams s, coalesce(pgevents.fault(s), (
        SELECT format('trigger %I does not fire under session_replication_role = replica', tgname)
        FROM pgevents.triggers_of(s.id, s.relid) WHERE tgenabled = 'O' LIMIT 1)) fault
    WHERE s.relid IS NOT NULL AND fault IS NOT NULL AND pgevents.allowed(s.id, 'read')
    UNION ALL
    SELECT 'consumer ' || c.consumer, v.problem, v.fix FROM pgevents.consumer_stats() c, LATERAL (VALUES
        (c.lag > max_lag, format('it is stuck or slow and holds back cleanup: %s events pending, the oldest for %s',
                                 c.pending, date_trunc('second', c.lag)),
         'Start or fix its workers, or remove it with `pgevents consumers remove`.'),
        (c.dead_letters > 0, format('it has %s dead letter(s)', c.dead_letters),
         'Read them with `pgevents dlq list`, then replay or purge them.')) v (wrong, problem, fix)
    WHERE wrong
    UNION ALL
    SELECT 'schedule ' || name, format('it was due at %s', next_at), 'Run a listener whose role may send to its topic.'
    FROM pgevents.schedules WHERE statement_timestamp() - next_at > max_lag AND pgevents.allowed(stream, 'read')
    UNION ALL
    SELECT 'database', format('cleanup has not run since %s', min(o.at)),
           'Run a listener, or call pgevents.cleanup() regularly.'
    FROM pgevents.streams s, LATERAL (
        SELECT at FROM pgevents.entries(ARRAY[s.id],
            coalesce((SELECT snapshot FROM pgevents.ticks ORDER BY at DESC LIMIT 1), '1:1:'), pg_current_snapshot()) LIMIT 1) o
    WHERE pgevents.allowed(s.id, 'read') HAVING min(o.at) < statement_timestamp() - interval '1 day'
    UNION ALL
    SELECT 'database', 'the notification queue is half full, so listeners poll',
           'End the session that listens and does not read, or sits in a transaction.'
    WHERE pg_notification_queue_usage() >= 0.5;
END $$;

