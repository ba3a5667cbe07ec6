-- What each fixture holds. To make the one for a new format, run INSTALL_SQL and this file with
-- psql on PostgreSQL 14, then: pg_dump --no-owner > vN.dump
-- A fixture is never changed once its format is released.

CREATE TABLE items (id bigint PRIMARY KEY, value bigint NOT NULL DEFAULT 0);
SELECT pgevents.watch('{"stream": "public.items", "schema": "public", "table": "items",
    "columns": ["id", "value"], "on": ["insert", "update", "delete", "truncate"]}');
SELECT pgevents.create_topic('notes');
SELECT pgevents.subscribe('rows', 'public.items', retry_delay => '0');
SELECT pgevents.subscribe('notes', 'notes', kinds => '{note}');

-- Row 1 is acknowledged, row 2 is a dead letter, row 3 awaits a retry, and the rest is unread.
INSERT INTO items SELECT generate_series(1, 3);
CREATE TEMPORARY TABLE batch AS SELECT *, event #>> '{new,id}' AS item FROM pgevents.receive('rows');
SELECT pgevents.nack('rows', batch, id, 'failed ' || item, retry => item = '3') FROM batch WHERE item <> '1';
SELECT pgevents.ack('rows', batch) FROM batch LIMIT 1;
UPDATE items SET value = 30 WHERE id = 3;
DELETE FROM items WHERE id = 1;

SELECT pgevents.send_batch('notes', 'note', ARRAY['{"text": "a \"b\" (é)"}', '{"text": "second"}'], ARRAY['k', NULL]);
SELECT pgevents.send('notes', 'note', '{"text": "delayed"}', delay => '1 ms');
SELECT pgevents.put_schedule('yearly', '0 0 1 1 *', 'UTC', 'notes', 'tick', NULL, '{}', '2200-01-01 UTC');
