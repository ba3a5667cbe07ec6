-- The one reader of the outbox, for streams, consumers and cleanup.
--
-- Reading by `seq > last` would skip a transaction that commits late, and waiting for the oldest
-- open one would stall. So a cursor is two snapshots and a number. It has passed every event that
-- `seen` shows. Its window is the events that `target` shows and `seen` does not, and of those it
-- has passed the ones numbered up to `after_seq`, which is 0 at the window's start.

CREATE TYPE pgevents_internal.window AS (home integer, seen pg_snapshot, target pg_snapshot, after_seq bigint);

-- The most events in an entry, which are numbered from its `seq` on.
CREATE FUNCTION pgevents_internal.max_entry_events() RETURNS integer
LANGUAGE sql IMMUTABLE RETURN 64;

-- All the entries between two snapshots, found by transaction, in no useful order.
CREATE FUNCTION pgevents_internal.entries(streams integer[], home integer, seen pg_snapshot, target pg_snapshot)
RETURNS TABLE (tid tid, stream integer, seq bigint, n integer, bytes integer, at timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT entry.*
    FROM pgevents_internal.new_transactions(seen, target) range, unnest(streams) wanted (id), LATERAL (
        SELECT ctid, stream, seq, n, octet_length(data), at FROM pgevents.outbox
        WHERE stream = wanted.id AND home = entries.home AND xid BETWEEN range.first_xid AND range.last_xid
        ORDER BY xid OFFSET 0) entry
$$;

CREATE FUNCTION pgevents_internal.has_entries(streams integer[], home integer, seen pg_snapshot, target pg_snapshot)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pgevents_internal.entries(streams, home, seen, target));
END $$;

-- The lowest number in a window, without reading all of it.
--
-- It need not be that of the oldest transaction, which may have written here last. But say that
-- transaction 900 has the lowest number. All of the window's transactions below 900 had their ids
-- by then and had yet to write, so they were running together. There cannot be more of them than
-- the server has sessions, and it is enough to look at that many.
CREATE FUNCTION pgevents_internal.first_number(streams integer[], span pgevents_internal.window) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- With room for a server that allowed more sessions when the entries were written.
    sessions integer := greatest(5000, current_setting('max_connections')::integer
        + current_setting('max_worker_processes')::integer + current_setting('max_prepared_transactions')::integer);
BEGIN
    RETURN (
        SELECT min(first.seq)
        FROM pgevents_internal.new_transactions(span.seen, span.target) range, unnest(streams) wanted (id), LATERAL (
            WITH RECURSIVE firsts AS (
                (SELECT xid, seq FROM pgevents.outbox
                 WHERE stream = wanted.id AND home = span.home AND xid BETWEEN range.first_xid AND range.last_xid
                 ORDER BY xid, seq LIMIT 1)
                UNION ALL
                SELECT next.* FROM firsts, LATERAL (
                    SELECT xid, seq FROM pgevents.outbox
                    WHERE stream = wanted.id AND home = span.home AND xid > firsts.xid AND xid <= range.last_xid
                    ORDER BY xid, seq LIMIT 1) next)
            SELECT seq FROM firsts LIMIT sessions) first);
END $$;

-- One stream's entries in a window that hold events past `after_seq`, in order. It takes the
-- window's parts, since PostgreSQL would copy a snapshot out of the whole for every row.
CREATE FUNCTION pgevents_internal.entries_by_number(
    stream integer, home integer, seen pg_snapshot, target pg_snapshot,
    after_seq bigint, through_seq bigint, max_entries integer)
RETURNS TABLE (tid tid, seq bigint, n integer, bytes integer, at timestamptz, kind text)
LANGUAGE sql STABLE AS $$
    SELECT ctid, seq, n, octet_length(data), at, kind FROM pgevents.outbox
    WHERE stream = entries_by_number.stream AND home = entries_by_number.home
      AND seq > after_seq - pgevents_internal.max_entry_events() AND seq <= through_seq AND seq + n - 1 > after_seq
      AND pg_visible_in_snapshot(xid, target) AND NOT pg_visible_in_snapshot(xid, seen)
    ORDER BY seq LIMIT max_entries
$$;

CREATE FUNCTION pgevents_internal.last_number(streams integer[], home integer) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT max(newest.seq) FROM unnest(streams) wanted (id), LATERAL (
        SELECT seq FROM pgevents.outbox entry WHERE stream = wanted.id AND entry.home = last_number.home
        ORDER BY seq DESC LIMIT 1) newest);
END $$;

-- Entries that hold a cursor's next events, through the one numbered `last_seq`. `tids` is NULL if
-- there are none. `events` and `bytes` are what they hold after the cursor.
CREATE TYPE pgevents_internal.selection AS (tids tid[], last_seq bigint, events bigint,
    bytes bigint, ends_window boolean);

-- The next entries by number: all that are left, or at least `max_events` events' worth.
CREATE FUNCTION pgevents_internal.select_by_number(streams integer[], span pgevents_internal.window, max_events integer)
RETURNS pgevents_internal.selection LANGUAGE plpgsql STABLE AS $$
DECLARE
    one_stream constant boolean := cardinality(streams) = 1;
    seen constant pg_snapshot := span.seen;
    target constant pg_snapshot := span.target;
    after_seq constant bigint := span.after_seq;
    -- Several streams are merged within a range of numbers, so that none is read far ahead.
    reach bigint := CASE WHEN one_stream THEN 1::bigint << 61 ELSE 1024::bigint * (max_events + 1) END;
    max_entries integer;
    page pgevents_internal.selection;
BEGIN
    -- Where the entry at the cursor is packed, fewer entries will probably do.
    SELECT least(max_events, max_events / coalesce(max(entry.n), 1) + 2) INTO max_entries
    FROM unnest(streams) wanted (id), LATERAL (
        SELECT n FROM pgevents.outbox
        WHERE stream = wanted.id AND home = span.home AND seq > span.after_seq - pgevents_internal.max_entry_events()
        ORDER BY seq LIMIT 1) entry;

    LOOP
        SELECT array_agg(tid), max(seq + n - 1), sum(least(n, seq + n - 1 - after_seq)), sum(bytes)
        INTO page.tids, page.last_seq, page.events, page.bytes
        FROM (SELECT * FROM pgevents_internal.entries_by_number(
                  streams[1], span.home, seen, target, after_seq, after_seq + reach, max_entries)
              WHERE one_stream
              UNION ALL
              (SELECT entry.*
               FROM unnest(streams) wanted (id),
                   pgevents_internal.entries_by_number(
                       wanted.id, span.home, seen, target, after_seq, after_seq + reach, max_entries) entry
               WHERE NOT one_stream ORDER BY entry.seq LIMIT max_entries)) merged;

        IF page.events >= max_events THEN
            RETURN page;
        ELSIF cardinality(page.tids) = max_entries THEN
            max_entries := least(max_entries * 4, max_events);
        ELSIF one_stream
            OR (span.after_seq + reach < pgevents_internal.last_number(streams, span.home)) IS NOT TRUE THEN
            RETURN page;
        ELSE
            reach := reach * 4;
        END IF;
    END LOOP;
END $$;

-- Cuts a selection down to `max_events`, and ends it with the entry that passes `max_bytes`.
CREATE FUNCTION pgevents_internal.trim_selection(page pgevents_internal.selection,
    after_seq bigint, max_events integer, max_bytes integer)
RETURNS pgevents_internal.selection LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT array_agg(ctid), max(last_seq - greatest(events_so_far - max_events, 0))
    INTO page.tids, page.last_seq
    FROM (SELECT *, sum(events) OVER earlier AS events_so_far, sum(bytes) OVER earlier AS bytes_so_far
          FROM (SELECT ctid, seq + n - 1 AS last_seq, least(n, seq + n - 1 - after_seq)::integer AS events,
                       octet_length(data) AS bytes
                FROM pgevents.outbox WHERE ctid = ANY (page.tids)) entry
          WINDOW earlier AS (ORDER BY last_seq ROWS UNBOUNDED PRECEDING)) entry
    WHERE events_so_far - events < max_events AND bytes_so_far - bytes < max_bytes;
    RETURN page;
END $$;

-- The entries of a cursor's next page. A window that fits in a page, as most do, is found by
-- transaction. A larger one is paged by number, so that each page costs only its own size.
CREATE FUNCTION pgevents_internal.select_page(streams integer[], span pgevents_internal.window,
    max_events integer, max_bytes integer)
RETURNS pgevents_internal.selection LANGUAGE plpgsql STABLE AS $$
DECLARE
    page pgevents_internal.selection;
BEGIN
    IF span.after_seq = 0 THEN
        SELECT array_agg(tid), max(seq + n - 1), sum(n), sum(bytes)
        INTO page.tids, page.last_seq, page.events, page.bytes
        FROM (SELECT * FROM pgevents_internal.entries(streams, span.home, span.seen, span.target)
            LIMIT max_events + 1) entry;
        IF cardinality(page.tids) > max_events THEN
            span.after_seq := pgevents_internal.first_number(streams, span) - 1;
        END IF;
    END IF;
    IF span.after_seq > 0 THEN
        page := pgevents_internal.select_by_number(streams, span, max_events);
    END IF;

    page.ends_window := page.tids IS NULL OR (page.events < max_events AND page.bytes <= max_bytes);
    IF page.events > max_events OR page.bytes > max_bytes THEN
        page := pgevents_internal.trim_selection(page, span.after_seq, max_events, max_bytes);
    END IF;
    RETURN page;
END $$;
