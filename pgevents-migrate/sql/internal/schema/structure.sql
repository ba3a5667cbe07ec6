-- What the tables must have, and must not have, for reading to be right and quick.

-- Each index and key that the migrations make, and the statement that makes it again.
CREATE FUNCTION pgevents_internal.required_indexes() RETURNS TABLE (name text, statement text)
LANGUAGE sql IMMUTABLE AS $body$
    SELECT name, format('ALTER TABLE pgevents.%s ADD CONSTRAINT %s %s', table_name, name, definition)
    FROM (VALUES
        ('installation_pkey', 'installation', 'PRIMARY KEY (singleton)'),
        ('current_run_pkey', 'current_run', 'PRIMARY KEY (singleton)'),
        ('histories_pkey', 'histories', 'PRIMARY KEY (id)'),
        ('streams_pkey', 'streams', 'PRIMARY KEY (id)'),
        ('streams_name_key', 'streams', 'UNIQUE (name)'),
        ('shapes_pkey', 'shapes', 'PRIMARY KEY (id)'),
        ('grants_pkey', 'grants', 'PRIMARY KEY (stream, privilege, home, role_oid)'),
        ('partitions_pkey', 'partitions', 'PRIMARY KEY (stream, relid)'),
        ('partition_writes_pkey', 'partition_writes', 'PRIMARY KEY (stream, home, seq)'),
        ('outbox_by_number', 'outbox', 'PRIMARY KEY (stream, home, seq, at)'),
        ('retention_snapshots_pkey', 'retention_snapshots', 'PRIMARY KEY (history, at)'),
        ('cleanup_progress_pkey', 'cleanup_progress', 'PRIMARY KEY (stream, history)'),
        ('delayed_pkey', 'delayed', 'PRIMARY KEY (due, id)'),
        ('schedules_pkey', 'schedules', 'PRIMARY KEY (name)'),
        ('consumers_pkey', 'consumers', 'PRIMARY KEY (id)'),
        ('consumers_name_key', 'consumers', 'UNIQUE (name)'),
        ('cursors_pkey', 'cursors', 'PRIMARY KEY (consumer, version)'),
        ('queue_pkey', 'queue', 'PRIMARY KEY (consumer, id)'),
        ('dead_pkey', 'dead', 'PRIMARY KEY (consumer, id)')
    ) keys (name, table_name, definition)
    UNION ALL
    SELECT name, format('CREATE INDEX %s ON pgevents.%s', name, definition)
    FROM (VALUES
        ('shapes_stream', 'shapes (stream, id)'),
        ('outbox_by_transaction', 'outbox (stream, home, xid, seq)'),
        ('queue_ready', 'queue (consumer, partition_number, id) WHERE NOT waiting'),
        ('queue_due', 'queue (consumer, due) WHERE due IS NOT NULL'),
        ('queue_key', 'queue (consumer, key, id) WHERE key IS NOT NULL'),
        ('queue_old_key', 'queue (consumer, old_key, id) WHERE old_key IS NOT NULL'),
        ('queue_barrier', $$queue (consumer, id) WHERE op IN ('T', 'R')$$)
    ) indexes (name, definition)
$body$;

-- What is wrong with the tables and can be mended with no loss, and the statement that does so.
CREATE FUNCTION pgevents_internal.structure_faults() RETURNS TABLE (problem text, statement text)
LANGUAGE sql STABLE AS $$
    SELECT format('index pgevents.%s is %s', name, CASE WHEN indisvalid IS NULL THEN 'missing' ELSE 'invalid' END),
           CASE WHEN indisvalid IS NULL THEN statement ELSE 'REINDEX INDEX pgevents.' || name END
    FROM pgevents_internal.required_indexes() LEFT JOIN pg_index ON indexrelid = to_regclass('pgevents.' || name)
    WHERE indisvalid IS NOT TRUE
    UNION ALL
    SELECT format('the foreign key of table pgevents.%s is missing', name),
           format('ALTER TABLE pgevents.%s ADD FOREIGN KEY (consumer) REFERENCES pgevents.consumers ON DELETE CASCADE',
               name)
    FROM unnest('{cursors,dead}'::text[]) name
    WHERE NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = ('pgevents.' || name)::regclass AND contype = 'f')
    UNION ALL
    SELECT format('table %s has row security', oid::regclass),
           format('ALTER TABLE %s DISABLE ROW LEVEL SECURITY, NO FORCE ROW LEVEL SECURITY', oid::regclass)
    FROM pg_class WHERE relnamespace = 'pgevents'::regnamespace AND relrowsecurity
    UNION ALL
    SELECT 'the trigger of table pgevents.outbox is missing or disabled',
           'CREATE OR REPLACE TRIGGER events_removed AFTER DELETE OR TRUNCATE ON pgevents.outbox
            EXECUTE FUNCTION pgevents.events_removed()'
    WHERE NOT EXISTS (SELECT FROM pg_trigger
                      WHERE tgrelid = 'pgevents.outbox'::regclass AND tgname = 'events_removed' AND tgenabled <> 'D')
$$;

-- Users' triggers and rules on the tables, which can drop or change what is written there.
CREATE FUNCTION pgevents_internal.foreign_objects() RETURNS TABLE (kind text, name name, relid regclass)
LANGUAGE sql STABLE AS $$
    SELECT found.kind, found.name, class.oid::regclass
    FROM pg_class class, LATERAL (
        SELECT 'TRIGGER', tgname FROM pg_trigger other
        WHERE tgrelid = class.oid AND pgevents_internal.is_users_trigger(other) AND tgname <> 'events_removed'
        UNION ALL
        SELECT 'RULE', rulename FROM pg_rewrite WHERE ev_class = class.oid) found (kind, name)
    WHERE class.relnamespace = 'pgevents'::regnamespace AND class.relkind = 'r'
$$;
