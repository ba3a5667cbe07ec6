-- What the triggers of all streams share. Every writer must be able to execute a function that a
-- WHEN clause calls. What keeps them from calling it with invented rows is its first argument, a
-- `seal` that was made with the trigger.

-- The function of a trigger that does its work in its WHEN clause.
CREATE OR REPLACE FUNCTION pgevents.never_called() RETURNS trigger
LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';

CREATE OR REPLACE FUNCTION pgevents.append_gap(stream integer, reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgevents.outbox (stream, shape, op, data, origin)
    SELECT id, shape, 'G', ROW(reason)::text, NULL FROM pgevents.streams
    WHERE id = append_gap.stream AND shape IS NOT NULL;
    PERFORM pgevents.ring(stream);
END $$;

-- Its clause is evaluated after every BEFORE trigger has run, and before any AFTER trigger does.
CREATE OR REPLACE FUNCTION pgevents.capture_truncate(seal pgevents.seal[], stream integer, shape integer)
RETURNS boolean LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
BEGIN
    IF seal[1] IS NOT NULL AND NOT pgevents.skips_capture(stream) THEN
        INSERT INTO pgevents.outbox (stream, shape, op, data) VALUES (stream, shape, 'T', '');
        PERFORM pgevents.ring(stream);
    END IF;
    RETURN NULL;
END $$;

-- What a partition is known by in a copy of the database, whatever the session's settings.
CREATE OR REPLACE FUNCTION pgevents.partition_name(partition oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
BEGIN
    RETURN partition::regclass::text;
END $$;

-- Notes that a row entered or left a partition. An audit turns this off once it knows the partition.
CREATE OR REPLACE FUNCTION pgevents.count_row(seal pgevents.seal[], stream integer, partition oid)
RETURNS boolean LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
BEGIN
    IF seal[1] IS NULL OR (pgevents.in_replica_role() AND pgevents.applies_events_too()) THEN
        RETURN NULL;
    END IF;
    INSERT INTO pgevents.partition_writes (stream, home, seq, relid, name, change)
    VALUES (stream, pgevents.home(), pgevents.next_number(), partition, pgevents.partition_name(partition),
            CASE WHEN seal[1] = 'I' THEN 1 ELSE -1 END);
    RETURN NULL;
END $$;

-- On a partitioned table, whose own truncation is an event: tells the audit and the partitions'
-- guards, which fire next, that nothing was missed. Its argument is the stream.
CREATE OR REPLACE FUNCTION pgevents.parent_truncated() RETURNS trigger
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    stream_id integer := TG_ARGV[0];
BEGIN
    PERFORM set_config('pgevents.truncated_' || stream_id, string_agg(pgevents.list_item(relid::bigint), ''), true)
    FROM pg_partition_tree(TG_RELID) WHERE isleaf;
    UPDATE pgevents.partitions SET filenode = pg_relation_filenode(relid), counted_rows = 0 WHERE stream = stream_id;
    DELETE FROM pgevents.partition_writes WHERE stream = stream_id;
    RETURN NULL;
END $$;

-- A partition's guard: its truncation by itself removes rows with no event.
CREATE OR REPLACE FUNCTION pgevents.partition_truncated() RETURNS trigger
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    stream_id integer := TG_ARGV[0];
    with_parent text := 'pgevents.truncated_' || stream_id;
BEGIN
    IF pgevents.is_listed(with_parent, TG_RELID::bigint) THEN
        PERFORM pgevents.set_listed(with_parent, TG_RELID::bigint, false);
        RETURN NULL;
    END IF;
    -- A partition that is detached keeps its guard, but loses the triggers that it had from its parent.
    IF EXISTS (SELECT FROM pg_trigger
        WHERE tgrelid = TG_RELID AND tgname = format('pgevents_%s_count_insert', stream_id))
       AND (SELECT definition -> 'on' ?| '{delete,truncate}' FROM pgevents.streams WHERE id = stream_id)
       AND NOT pgevents.skips_capture(stream_id)
    THEN
        PERFORM pgevents.append_gap(stream_id, format('partition %s was truncated', TG_RELID::regclass));
    END IF;
    RETURN NULL;
END $$;

-- On the outbox itself.
CREATE OR REPLACE FUNCTION pgevents.events_removed() RETURNS trigger
LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
BEGIN
    IF current_setting('pgevents.cleaning', true) IS DISTINCT FROM 'on' THEN
        PERFORM pgevents.append_gap(id, 'events were removed from the outbox by hand') FROM pgevents.streams;
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER events_removed AFTER DELETE OR TRUNCATE ON pgevents.outbox
EXECUTE FUNCTION pgevents.events_removed();
