-- Snapshots as sets of finished transactions. "100:105:100,102" shows every id below 105 but for
-- 100 and 102, which were running.

CREATE FUNCTION pgevents_internal.empty_snapshot() RETURNS pg_snapshot
LANGUAGE sql IMMUTABLE RETURN '1:1:'::pg_snapshot;

CREATE FUNCTION pgevents_internal.full_snapshot() RETURNS pg_snapshot
LANGUAGE sql IMMUTABLE RETURN '9223372036854775807:9223372036854775807:'::pg_snapshot;

CREATE FUNCTION pgevents_internal.make_snapshot(xmax xid8, running xid8[]) RETURNS pg_snapshot
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    running := ARRAY(SELECT DISTINCT id FROM unnest(running) id WHERE id < xmax ORDER BY id);
    RETURN format('%s:%s:%s', coalesce(running[1], xmax), xmax, array_to_string(running, ','));
END $$;

-- The id after `id`. No transaction has one that is a multiple of 2^32, and no snapshot ends at one.
CREATE FUNCTION pgevents_internal.next_xid(id bigint) RETURNS xid8
LANGUAGE sql IMMUTABLE
RETURN (id + CASE WHEN (id + 1) % 4294967296 = 0 THEN 2 ELSE 1 END)::text::xid8;

CREATE FUNCTION pgevents_internal.in_both(a pg_snapshot, b pg_snapshot) RETURNS pg_snapshot
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN pgevents_internal.make_snapshot(
        least(pg_snapshot_xmax(a), pg_snapshot_xmax(b)),
        ARRAY(SELECT pg_snapshot_xip(a) UNION ALL SELECT pg_snapshot_xip(b)));
END $$;

CREATE FUNCTION pgevents_internal.in_either(a pg_snapshot, b pg_snapshot) RETURNS pg_snapshot
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN pgevents_internal.make_snapshot(
        greatest(pg_snapshot_xmax(a), pg_snapshot_xmax(b)),
        ARRAY(SELECT id FROM (SELECT pg_snapshot_xip(a) UNION ALL SELECT pg_snapshot_xip(b)) running (id)
              WHERE NOT pg_visible_in_snapshot(id, a) AND NOT pg_visible_in_snapshot(id, b)));
END $$;

-- PostgreSQL leaves the calling transaction out of the running ones, which would hide from a
-- cursor whatever that transaction writes later.
CREATE FUNCTION pgevents_internal.current_snapshot() RETURNS pg_snapshot
LANGUAGE plpgsql STABLE AS $$
DECLARE
    taken pg_snapshot := pg_current_snapshot();
    own xid8 := pg_current_xact_id_if_assigned();
BEGIN
    IF own IS NULL THEN
        RETURN taken;
    END IF;
    RETURN pgevents_internal.make_snapshot(pg_snapshot_xmax(taken), ARRAY(SELECT pg_snapshot_xip(taken)) || own);
END $$;

CREATE FUNCTION pgevents_internal.running_ids(snapshot pg_snapshot) RETURNS bigint[]
LANGUAGE sql STABLE
RETURN string_to_array(split_part(snapshot::text, ':', 3), ',')::bigint[];

-- The transactions that `target` shows and `seen` does not, as ranges in rising order. Running
-- ones fall between the ranges, so a scan never meets their rows, however many they have written.
-- Seen 102:105:102, target 107:110:107 gives 102 to 102, 105 to 106, and 108 to 109.
CREATE FUNCTION pgevents_internal.new_transactions(seen pg_snapshot, target pg_snapshot)
RETURNS TABLE (first_xid xid8, last_xid xid8) LANGUAGE plpgsql STABLE STRICT ROWS 2 AS $$
DECLARE
    range_start bigint := pg_snapshot_xmax(seen)::text;
    id bigint;
BEGIN
    FOREACH id IN ARRAY pgevents_internal.running_ids(seen) LOOP
        first_xid := id::text;
        last_xid := first_xid;
        IF pg_visible_in_snapshot(first_xid, target) THEN
            RETURN NEXT;
        END IF;
    END LOOP;

    FOREACH id IN ARRAY pgevents_internal.running_ids(target) || pg_snapshot_xmax(target)::text::bigint LOOP
        IF id > range_start THEN
            first_xid := range_start::text;
            last_xid := (id - 1)::text;
            RETURN NEXT;
        END IF;
        range_start := greatest(range_start, id + 1);
    END LOOP;
END $$;
