-- Counting events. Past a limit the counts are estimates, so that their cost stays the same.

CREATE TYPE pgevents_internal.figures AS (events bigint, bytes bigint, oldest timestamptz);

CREATE FUNCTION pgevents_internal.most_counted_entries() RETURNS integer
LANGUAGE sql IMMUTABLE RETURN 50000;

-- What one stream has in a window. `kinds` is a JSON list of the message kinds that count, or NULL.
CREATE FUNCTION pgevents_internal.measure_window(stream integer, span pgevents_internal.window, kinds jsonb)
RETURNS pgevents_internal.figures LANGUAGE plpgsql STABLE AS $$
DECLARE
    no_limit constant bigint := 1::bigint << 62;
    sample record;
    scale numeric := 1;
BEGIN
    IF span.after_seq = 0 THEN
        span.after_seq := pgevents_internal.first_number(ARRAY[stream], span) - 1;
    END IF;
    SELECT count(*) AS entries, max(seq) AS last_seq,
           sum(least(n, seq + n - 1 - span.after_seq)) FILTER (WHERE counts) AS events,
           sum(bytes) FILTER (WHERE counts) AS bytes,
           min(at) FILTER (WHERE counts) AS oldest
    INTO sample
    FROM (SELECT *, coalesce(kinds ? kind, true) AS counts
          FROM pgevents_internal.entries_by_number(
              stream, span.home, span.seen, span.target, span.after_seq,
              no_limit, pgevents_internal.most_counted_entries())) entry;

    -- The rest of the numbers are taken to be as dense, within what the outbox is known to hold.
    IF sample.entries = pgevents_internal.most_counted_entries() THEN
        scale := greatest(1, least(
            (pgevents_internal.last_number(ARRAY[stream], span.home) - span.after_seq)::numeric
                / (sample.last_seq - span.after_seq),
            nullif(pg_stat_get_live_tuples('pgevents.outbox'::regclass), 0)::numeric / sample.entries));
    END IF;
    RETURN ROW(coalesce(sample.events * scale, 0), coalesce(sample.bytes * scale, 0),
        sample.oldest)::pgevents_internal.figures;
END $$;

-- The events that a stream had in the last minute, from its newest entries back.
CREATE FUNCTION pgevents_internal.events_in_last_minute(stream_id integer) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    minute_ago constant timestamptz := statement_timestamp() - interval '1 minute';
    sample record;
BEGIN
    SELECT count(*) AS entries, coalesce(sum(n), 0) AS events, min(at) AS oldest INTO sample
    FROM (SELECT n, at FROM pgevents.outbox
        WHERE stream = stream_id AND home = (pgevents_internal.present_history()).home
          ORDER BY seq DESC LIMIT pgevents_internal.most_counted_entries()) newest
    WHERE at > minute_ago;
    IF sample.entries < pgevents_internal.most_counted_entries() THEN
        RETURN sample.events;
    END IF;
    RETURN sample.events * 60 / greatest(date_part('epoch', statement_timestamp() - sample.oldest), 1);
END $$;

-- What a stream keeps, in all its histories.
CREATE FUNCTION pgevents_internal.kept_figures(stream_id integer) RETURNS pgevents_internal.figures
LANGUAGE sql STABLE AS $$
    SELECT coalesce(sum(events), 0)::bigint, coalesce(sum(bytes), 0)::bigint, min(oldest)
    FROM pgevents.histories within, pgevents_internal.cleanup_progress_of(stream_id, within) progress,
        pgevents_internal.measure_window(stream_id,
            ROW(within.home, progress.seen_snapshot, pgevents_internal.end_of(within), 0), NULL)
$$;

-- The windows that a cursor has yet to read: the rest of the open one, and all that comes after.
CREATE FUNCTION pgevents_internal.windows_ahead(cursor pgevents.cursors) RETURNS SETOF pgevents_internal.window
LANGUAGE sql STABLE AS $$
    SELECT open.* FROM pgevents_internal.window_of(cursor) open WHERE open.target IS NOT NULL
    UNION ALL
    SELECT history.home,
           CASE WHEN history.id = cursor.history THEN coalesce(cursor.target_snapshot, cursor.seen_snapshot)
                ELSE history.start_snapshot END,
           pgevents_internal.end_of(history), 0
    FROM pgevents_internal.histories_from(pgevents_internal.history_by_id(cursor.history)) history
$$;

-- The events in the outbox that a consumer has yet to acknowledge.
CREATE FUNCTION pgevents_internal.unread_figures(consumer pgevents.consumers, cursor pgevents.cursors)
RETURNS pgevents_internal.figures LANGUAGE sql STABLE AS $$
    SELECT coalesce(sum(events), 0)::bigint, coalesce(sum(bytes), 0)::bigint, min(oldest)
    FROM pgevents_internal.windows_ahead(cursor) span, unnest(consumer.streams) stream,
        pgevents_internal.measure_window(stream, span, consumer.kinds -> stream::text)
$$;

-- The events in a consumer's queue. Past the limit, the rest is taken from the range of its ids.
CREATE FUNCTION pgevents_internal.queued_figures(cursor pgevents.cursors, OUT events bigint,
    OUT retrying bigint, OUT oldest timestamptz)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    last_counted bigint;
BEGIN
    SELECT count(*), count(*) FILTER (WHERE attempts > 0), min(at), max(id) INTO events, retrying, oldest, last_counted
    FROM (SELECT id, attempts, at FROM pgevents.queue WHERE consumer = cursor.consumer AND id >= cursor.queue_start
          ORDER BY id LIMIT pgevents_internal.most_counted_entries()) queued;
    IF events = pgevents_internal.most_counted_entries() THEN
        events := events::numeric / (last_counted - pgevents_internal.first_queued(cursor) + 1)
            * ((SELECT max(id) FROM pgevents.queue
                WHERE consumer = cursor.consumer) - pgevents_internal.first_queued(cursor) + 1);
    END IF;
END $$;

-- The consumers all of whose streams the caller may read.
CREATE FUNCTION pgevents_internal.visible_consumers() RETURNS SETOF pgevents.consumers
LANGUAGE sql AS $$
    SELECT * FROM pgevents.consumers
    WHERE NOT EXISTS (SELECT FROM unnest(streams) stream WHERE NOT pgevents.allowed(stream, 'read'))
$$;

CREATE FUNCTION pgevents_internal.consumer_figures(reader pgevents.consumers,
    OUT pending bigint, OUT lag interval, OUT last_seen timestamptz, OUT retrying bigint, OUT dead_letters bigint)
LANGUAGE sql STABLE AS $$
    SELECT unread.events + queued.events,
           greatest(statement_timestamp() - least(unread.oldest, queued.oldest), interval '0'),
           cursor.last_seen, queued.retrying, (SELECT count(*) FROM pgevents.dead WHERE consumer = reader.id)
    FROM pgevents_internal.cursor_of(reader.id) cursor, pgevents_internal.unread_figures(reader, cursor) unread,
        pgevents_internal.queued_figures(cursor) queued
$$;
