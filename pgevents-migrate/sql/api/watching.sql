-- What migrations call. These run with the rights of the migration, and only the owner may call them.

-- What a struct's TRIGGER_SQL calls. It runs no DDL when the triggers are as they should be.
CREATE OR REPLACE FUNCTION pgevents.watch(definition jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgevents_internal.watch(definition, pg_catalog.current_schemas(false));
END $$;

-- Runs ALTER TABLE with the triggers out of its way, for changes that they make PostgreSQL refuse.
-- Readers get a gap only if a captured value changed.
CREATE OR REPLACE FUNCTION pgevents.alter_table(target regclass, action text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgevents_internal.alter_table(target, action, pg_catalog.current_schemas(false));
END $$;

-- Stops capture. The stream's events, consumers and dead letters stay.
CREATE OR REPLACE FUNCTION pgevents.unwatch(stream text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    watched pgevents.streams;
BEGIN
    PERFORM pgevents_internal.take_lock('schema'), pgevents_internal.epoch();
    SELECT * INTO watched FROM pgevents.streams WHERE name = unwatch.stream AND relid IS NOT NULL;
    IF watched.id IS NULL THEN
        RETURN;
    END IF;
    PERFORM pgevents_internal.drop_triggers(watched.id),
        pgevents.append_gap(watched.id, 'the table is no longer watched');
    UPDATE pgevents.streams SET relid = NULL, fingerprint = NULL WHERE id = watched.id RETURNING * INTO watched;
    PERFORM pgevents_internal.trust_partitions(watched);
END $$;

CREATE OR REPLACE FUNCTION pgevents.set_unlogged(unlogged boolean) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A crash that has emptied the outbox must be reported while it is still unlogged.
    PERFORM pgevents_internal.epoch();
    EXECUTE 'ALTER TABLE pgevents.outbox SET ' || CASE WHEN unlogged THEN 'UNLOGGED' ELSE 'LOGGED' END;
END $$;
