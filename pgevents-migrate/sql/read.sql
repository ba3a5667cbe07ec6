-- The one reader of the outbox, for streams, consumers and cleanup.
--
-- A cursor is `done`, `upto` and `after`. It has passed every event visible in the snapshot
-- `done`. Its window is the events visible in `upto` and not in `done`; of those it has passed
-- the ones numbered up to `after`.

-- A window's entries, found by transaction, so that open transactions add nothing to the cost.
CREATE OR REPLACE FUNCTION pgevents.entries(streams integer[], done pg_snapshot, upto pg_snapshot)
RETURNS TABLE (tid tid, stream integer, seq bigint, n integer, bytes integer, at timestamptz, kind text)
LANGUAGE sql STABLE AS $$
    SELECT o.*
    FROM (SELECT pg_snapshot_xmax(done), pg_snapshot_xmax(upto)
          UNION ALL
          SELECT x, x FROM pg_snapshot_xip(done) x WHERE pg_visible_in_snapshot(x, upto)) xids (low, high),
        unnest(streams) s,
        LATERAL (SELECT o.ctid, o.stream, o.seq, o.n, octet_length(o.data), o.at, o.kind FROM pgevents.outbox o
                 WHERE o.stream = s AND o.xid BETWEEN low AND high AND o.xid < pg_snapshot_xmax(upto)
                   AND pg_visible_in_snapshot(o.xid, upto)
                 ORDER BY o.xid OFFSET 0) o
$$;

-- The first of a window's entries in one stream that hold events numbered past `after`.
CREATE OR REPLACE FUNCTION pgevents.entries_after(
    stream integer, done pg_snapshot, upto pg_snapshot, after bigint, through bigint, most integer)
RETURNS TABLE (tid tid, seq bigint, n integer, bytes integer) LANGUAGE sql STABLE AS $$
    SELECT o.ctid, o.seq, o.n, octet_length(o.data) FROM pgevents.outbox o
    WHERE o.stream = entries_after.stream AND o.seq BETWEEN after - after % 1024 AND through AND o.seq + o.n - 1 > after
      AND pg_visible_in_snapshot(o.xid, upto) AND NOT pg_visible_in_snapshot(o.xid, done)
    ORDER BY o.seq LIMIT most
$$;

-- The entries that hold a cursor's next events, through the one numbered `last`. Only a
-- window's first page looks at all of it; the others go on by number, so paging is linear.
CREATE OR REPLACE FUNCTION pgevents.locate(
    streams integer[], done pg_snapshot, upto pg_snapshot, after bigint, max_events integer, max_bytes integer,
    OUT tids tid[], OUT last bigint, OUT complete boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    events bigint;
    total bigint;
    span bigint;
    most integer;
BEGIN
    IF after = 0 THEN
        SELECT array_agg(tid), max(seq + n - 1), sum(n), sum(bytes) INTO tids, last, events, total
        FROM (SELECT tid, seq, n, bytes FROM pgevents.entries(streams, done, upto) LIMIT max_events + 1) e;
        IF cardinality(tids) > max_events THEN
            after := (SELECT min(seq) - 1 FROM pgevents.entries(streams, done, upto));
        END IF;
    END IF;
    IF after > 0 THEN
        span := CASE WHEN cardinality(streams) = 1 THEN 1::bigint << 61 ELSE 1024::bigint * (max_events + 1) END;
        -- Where the last entry was packed, fewer entries will probably do.
        most := (SELECT least(max_events, max_events / coalesce(max(n), 1) + 2) FROM unnest(streams) s,
                     LATERAL (SELECT n FROM pgevents.outbox WHERE stream = s AND seq >= after - after % 1024 ORDER BY seq LIMIT 1) o);
        LOOP
            -- One stream needs no sort. With several, the range widens until it fills a page, so
            -- that none is read far ahead.
            SELECT array_agg(tid), max(seq + n - 1), sum(least(n, seq + n - 1 - after)), sum(bytes)
            INTO tids, last, events, total
            FROM (SELECT * FROM pgevents.entries_after(streams[1], done, upto, after, after + span, most)
                  WHERE cardinality(streams) = 1
                  UNION ALL
                  (SELECT o.* FROM unnest(streams) s, pgevents.entries_after(s, done, upto, after, after + span, most) o
                   WHERE cardinality(streams) > 1 ORDER BY o.seq LIMIT most)) e;
            EXIT WHEN events >= max_events;
            IF cardinality(tids) = most THEN
                most := least(most * 4, max_events);
            ELSE
                EXIT WHEN after + span >= (SELECT last_value FROM pgevents.seq);
                span := span * 4;
            END IF;
        END LOOP;
    END IF;

    complete := tids IS NULL OR (events < max_events AND total <= max_bytes);
    IF events > max_events OR total > max_bytes THEN
        SELECT array_agg(ctid), max(newest - greatest(through - max_events, 0)) INTO tids, last
        FROM (SELECT *, sum(n) OVER w AS through, sum(bytes) OVER w AS weight
              FROM (SELECT ctid, seq + n - 1 AS newest, least(n, seq + n - 1 - after)::integer AS n, octet_length(data) AS bytes
                    FROM pgevents.outbox WHERE ctid = ANY (tids)) e
              WINDOW w AS (ORDER BY newest ROWS UNBOUNDED PRECEDING)) e
        WHERE through - n < max_events AND weight - bytes < max_bytes;
    END IF;
END $$;

-- Text goes out as bytes, so that an invalid one in a SQL_ASCII database spoils only its event.
CREATE OR REPLACE FUNCTION pgevents.bytes(data text) RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT convert_to(data, CASE WHEN getdatabaseencoding() = 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)
$$;

CREATE OR REPLACE FUNCTION pgevents.head(
    seq bigint, xid xid8, at timestamptz, stream integer, shape integer, n integer, op "char") RETURNS bytea
LANGUAGE sql IMMUTABLE
RETURN int8send(seq) || xid8send(xid) || timestamptz_send(at) || int4send(stream) || int4send(shape) || int4send(n) || charsend(op);

-- The entries come in storage order; the client sorts them.
CREATE OR REPLACE FUNCTION pgevents.load(tids tid[]) RETURNS pgevents.page LANGUAGE plpgsql STABLE AS $$
DECLARE
    page pgevents.page;
BEGIN
    SELECT string_agg(pgevents.head(seq, xid, at, stream, shape, n, op), ''),
           pgevents.bytes(string_agg(CASE WHEN kind IS NULL AND origin IS NULL THEN '()' ELSE ROW(kind, origin)::text END, '')),
           pgevents.bytes(string_agg(data, ''))
    INTO page FROM pgevents.outbox WHERE ctid = ANY (tids);
    RETURN page;
END $$;

CREATE OR REPLACE FUNCTION pgevents.missed(w pgevents.sweeps, seen pg_snapshot) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN pg_snapshot_xmax(seen) <= w.last_xid
        OR EXISTS (SELECT FROM pg_snapshot_xip(seen) x WHERE x <= w.last_xid AND pg_visible_in_snapshot(x, w.removed));
END $$;

-- Those of the streams in which cleanup may have removed an event ahead of the cursor.
CREATE OR REPLACE FUNCTION pgevents.swept(streams integer[], done pg_snapshot, upto pg_snapshot, after bigint)
RETURNS SETOF pgevents.sweeps LANGUAGE sql STABLE AS $$
    -- Unqualified, the cursor's names would mean the table's columns.
    SELECT w.* FROM pgevents.sweeps w
    WHERE w.stream = ANY (streams) AND w.last_xid >= pg_snapshot_xmin(swept.done) AND pgevents.missed(w, swept.done)
      AND (swept.after = 0 OR w.last_seq > swept.after OR pgevents.missed(w, swept.upto))
$$;

-- A live reader's next page. Without `upto` it opens a window, and without `done` it starts
-- now. The streams in `lost` cannot go on from this cursor, and `resume` says why.
CREATE OR REPLACE FUNCTION pgevents.next_page(
    streams integer[], epoch text, done pg_snapshot, upto pg_snapshot, after bigint, max_events integer, max_bytes integer)
RETURNS pgevents.reading LANGUAGE plpgsql AS $$
DECLARE
    current text;
    located record;
    page pgevents.page;
    lost integer[];
    at timestamptz;
BEGIN
    -- A standby cannot even plan a query of an unlogged table; `epoch` says what is wrong.
    IF NOT pg_is_in_recovery() THEN
        SELECT b.epoch INTO current FROM pgevents.boot b;
    END IF;
    IF done IS NULL OR (epoch = current) IS NOT TRUE THEN
        current := pgevents.epoch();
        RETURN (current, pgevents.current_snapshot(), clock_timestamp(), NULL, true,
                CASE WHEN done IS NULL THEN '{}' ELSE streams END, NULL)::pgevents.reading;
    END IF;
    upto := coalesce(upto, pgevents.current_snapshot());
    at := clock_timestamp();

    located := pgevents.locate(streams, done, upto, after, max_events, max_bytes);
    IF located.tids IS NOT NULL THEN
        page := pgevents.load(located.tids);
    END IF;
    -- After the page, so that it sees any cleanup that the page did.
    lost := ARRAY(SELECT stream FROM pgevents.swept(streams, done, upto, after));
    -- Grants can change under a running reader. The owner could read the outbox in any case.
    IF located.tids IS NOT NULL AND NOT pg_has_role(pgevents.caller(), current_user, 'USAGE') THEN
        lost := lost || ARRAY(SELECT s FROM unnest(streams) s WHERE NOT pgevents.allowed(s, 'read')
                              UNION ALL SELECT * FROM pgevents.restricted(streams));
        IF lost <> '{}' THEN
            page := pgevents.load(ARRAY(SELECT ctid FROM pgevents.outbox WHERE ctid = ANY (located.tids) AND stream <> ALL (lost)));
        END IF;
    END IF;
    RETURN (epoch, upto, at, located.last, located.complete, lost, page)::pgevents.reading;
END $$;

CREATE OR REPLACE FUNCTION pgevents.read(
    streams integer[], epoch text, done pg_snapshot, upto pg_snapshot, after bigint, max_events integer, max_bytes integer)
RETURNS pgevents.reading LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    RETURN pgevents.next_page(streams, epoch, done, upto, after, max_events, max_bytes);
END $$;

-- The cursor from which a position goes on, and why events are missing if some are. A position
-- is "epoch_stream_time_witness_done_upto_after"; its witness is the newest transaction it read.
CREATE OR REPLACE FUNCTION pgevents.resume(streams integer[], "position" text,
    OUT epoch text, OUT done text, OUT upto text, OUT after bigint, OUT at timestamptz, OUT gap text)
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    part text[] := regexp_match("position",
        '^((\w+)\.(\d+)\.(\w+)\.\w+)_(\d{1,9})_(\d{1,17})_(\d{1,19})_([\d:,]+)_([\d:,]*)_(\d{1,18})$');
    taken timestamptz := timestamptz '2000-01-01 UTC' + part[6]::bigint * interval '1 microsecond';
    witness xid8 := part[7];
    bound pg_snapshot;
    w pgevents.sweeps;
BEGIN
    PERFORM pgevents.require(streams, 'read');
    epoch := pgevents.epoch();
    IF part IS NULL THEN
        PERFORM pgevents.fail('PE004', 'this is not the position of a change or a message', 'Pass what position() printed for one.');
    ELSIF part[2] <> split_part(epoch, '.', 1) OR part[5]::integer <> ALL (streams) THEN
        PERFORM pgevents.fail('PE004', 'the position belongs to another stream or database', 'Start without it.');
    END IF;
    bound := pgevents.current_snapshot();
    at := clock_timestamp();
    IF part[3] <> split_part(epoch, '.', 2) THEN
        -- Repair gave every event from before the restore the id 1.
        SELECT '2:2:', 0, 'the database was restored from a dump' INTO done, after, gap;
    ELSE
        SELECT part[8], nullif(part[9], ''), part[10]::bigint INTO done, upto, after;
    END IF;

    IF gap IS NULL AND part[1] <> epoch THEN
        -- Ids that the position counts as passed may have been given out again: those of the
        -- newest transactions, whose events were written after the position was taken.
        bound := pgevents.in_both(bound, pgevents.snapshot(coalesce((
            SELECT reused.xid FROM unnest(streams) s, LATERAL (
                SELECT o.xid FROM pgevents.outbox o
                WHERE o.stream = s AND o.xid < pg_snapshot_xmax(coalesce(upto, done)::pg_snapshot)
                  AND pg_visible_in_snapshot(o.xid, coalesce(upto, done)::pg_snapshot)
                  AND o.xid > coalesce((
                      SELECT p.xid FROM pgevents.outbox p
                      WHERE p.stream = s AND p.xid < pg_snapshot_xmax(coalesce(upto, done)::pg_snapshot) AND p.at <= taken
                      ORDER BY p.xid DESC LIMIT 1), '0')
                ORDER BY o.xid LIMIT 1) reused
            ORDER BY 1 LIMIT 1), pg_snapshot_xmax(bound)), '{}'));
        IF part[4] <> split_part(epoch, '.', 3) THEN
            gap := 'the database failed over, which can lose its last commits';
        ELSIF witness <> '0' AND NOT EXISTS (
            SELECT FROM pgevents.sweeps v WHERE v.last_xid >= witness
               OR (SELECT o.at FROM pgevents.outbox o WHERE o.stream = v.stream AND o.xid >= witness
                   ORDER BY o.xid LIMIT 1) <= taken)
            AND (SELECT relpersistence FROM pg_class WHERE oid = 'pgevents.outbox'::regclass) = 'p' THEN
            gap := 'the server crashed and lost commits that had been delivered';
        END IF;
    ELSIF pg_snapshot_xmax(coalesce(upto, done)::pg_snapshot) > pg_snapshot_xmax(bound) THEN
        PERFORM pgevents.fail('PE004', 'the position is ahead of this database', 'Start without it.');
    END IF;
    done := pgevents.in_both(done::pg_snapshot, bound);
    upto := pgevents.in_both(upto::pg_snapshot, bound);

    FOR w IN SELECT * FROM pgevents.swept(streams, done::pg_snapshot, upto::pg_snapshot, after) LOOP
        gap := coalesce(gap, 'events passed their retention before they were read');
        done := pgevents.in_either(done::pg_snapshot, w.removed);
        upto := pgevents.in_either(upto::pg_snapshot, w.removed);
    END LOOP;
END $$;

