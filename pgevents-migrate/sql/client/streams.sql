-- The Rust client's protocol for opening and reading live streams.

-- Raises unless the caller can read the stream, with the struct `definition` if there is one.
-- Returns what a reader needs: the captured columns as the table has them now.
CREATE OR REPLACE FUNCTION pgevents.open(stream text, definition jsonb, OUT id integer, OUT schema_name text,
    OUT table_name text, OUT columns text[], OUT column_ids integer[], OUT types text[])
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    known pgevents.streams;
    captured smallint[];
    mismatch text;
BEGIN
    PERFORM pgevents_internal.epoch();
    IF definition IS NULL OR EXISTS (SELECT FROM pgevents.streams WHERE name = stream) THEN
        known := pgevents_internal.stream_named(stream);
        PERFORM pgevents_internal.require(ARRAY[known.id], 'read'), pgevents_internal.audit(ARRAY[known.id]);
    END IF;
    IF definition IS NOT NULL THEN
        known.name := stream;
        mismatch := pgevents_internal.definition_mismatch(known, definition);
    END IF;
    IF mismatch IS NOT NULL THEN
        PERFORM pgevents_internal.fail('triggers_unfit', mismatch, 'Run `pgevents generate` and `sqlx migrate run`.');
    END IF;

    id := known.id;
    schema_name := known.definition ->> 'schema';
    table_name := known.definition ->> 'table';
    captured := (pgevents_internal.binding_of(known)).captured;
    SELECT array_agg(coalesce(present_name, stored_name) ORDER BY place),
           array_agg(column_id ORDER BY place),
           array_agg(coalesce(pgevents_internal.column_type_name(known.relid, attnum), stored_type) ORDER BY place)
    INTO columns, column_ids, types
    FROM pgevents.shapes shape,
        unnest(shape.columns, shape.column_ids, shape.types, captured,
            pgevents_internal.column_names(known.relid, captured))
            WITH ORDINALITY listed (stored_name, column_id, stored_type, attnum, present_name, place)
    WHERE shape.id = known.shape;
END $$;

CREATE OR REPLACE FUNCTION pgevents.describe(shape integer, OUT columns text[], OUT column_ids integer[])
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    known pgevents.shapes;
BEGIN
    SELECT * INTO known FROM pgevents.shapes WHERE id = shape;
    PERFORM pgevents_internal.require(ARRAY[known.stream], 'read');
    columns := known.columns;
    column_ids := known.column_ids;
END $$;

-- One page, for a stream that is catching up by itself: see `next_reading`.
CREATE OR REPLACE FUNCTION pgevents.read_page(streams integer[], epoch text, seen_snapshot pg_snapshot,
    target_snapshot pg_snapshot, after_seq bigint, max_events integer, max_bytes integer)
RETURNS pgevents.reading LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
BEGIN
    PERFORM pgevents_internal.require_read_committed();
    RETURN pgevents_internal.next_reading(streams, pgevents_internal.epoch(), epoch,
                          ROW(NULL, seen_snapshot, target_snapshot, after_seq),
                          max_events, max_bytes);
END $$;

-- The cursor from which a position goes on, and why events are missing if some are. If its history is
-- closed, read the window that it has open, and then resume from the end of that.
CREATE OR REPLACE FUNCTION pgevents.resume(streams integer[], printed text, OUT epoch text, OUT seen_snapshot text,
    OUT target_snapshot text, OUT after_seq bigint, OUT taken_at timestamptz, OUT newest_transaction bigint,
    OUT gap text)
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    place pgevents_internal.position;
    resumed pgevents_internal.resumption;
BEGIN
    PERFORM pgevents_internal.require_read_committed(), pgevents_internal.epoch(),
        pgevents_internal.require(streams, 'read');
    place := pgevents_internal.parse_position(printed);
    resumed := pgevents_internal.resume(streams, place);

    epoch := pgevents_internal.epoch_of(resumed.history);
    seen_snapshot := (resumed.span).seen;
    target_snapshot := (resumed.span).target;
    after_seq := (resumed.span).after_seq;
    taken_at := clock_timestamp();
    gap := resumed.gap;
    newest_transaction := 0;
    IF gap IS NULL AND to_hex((resumed.history).id) = place.history THEN
        newest_transaction :=
            least(place.newest_xid, pg_snapshot_xmax(pgevents_internal.end_of(resumed.history)))::text;
    END IF;
END $$;

-- A table's rows in runs of bounded size. The first result holds none, but says where changes begin.
CREATE OR REPLACE FUNCTION pgevents.current_rows(stream integer, max_events integer, max_bytes integer)
RETURNS TABLE (epoch text, seen_snapshot text, taken_at timestamptz, newest_transaction bigint,
               shape integer, n integer, data bytea)
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off
SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC
SET extra_float_digits = 1 SET lc_monetary = "C" SET bytea_output = hex AS $$
DECLARE
    known pgevents.streams;
    records text[] := '{}';
    bytes bigint := 0;
    printed text;
BEGIN
    PERFORM pgevents_internal.require_read_committed();
    epoch := pgevents_internal.epoch();
    PERFORM pgevents_internal.require(ARRAY[stream], 'read');
    known := pgevents_internal.lock_rows(stream);
    shape := known.shape;

    -- One query, so that the snapshot is that of the rows.
    FOR printed IN EXECUTE format(
        'SELECT pgevents_internal.current_snapshot()::text UNION ALL SELECT data FROM (%s) present',
            pgevents_internal.rows_sql(known))
    LOOP
        IF seen_snapshot IS NULL THEN
            seen_snapshot := printed;
            taken_at := clock_timestamp();
            newest_transaction := pgevents_internal.newest_transaction(ARRAY[stream], printed::pg_snapshot)::text;
        ELSE
            records := array_append(records, printed);
            bytes := bytes + octet_length(printed);
            CONTINUE WHEN cardinality(records) < max_events AND bytes < max_bytes;
        END IF;
        n := cardinality(records);
        data := pgevents_internal.utf8_bytes(array_to_string(records, ''));
        RETURN NEXT;
        records := '{}';
        bytes := 0;
    END LOOP;
    n := cardinality(records);
    data := pgevents_internal.utf8_bytes(array_to_string(records, ''));
    RETURN NEXT;
END $$;
