-- A stream of each kind, numbered 1 to 6, and the consumer `c` of them all.

CREATE TABLE items (id bigint PRIMARY KEY, value bigint NOT NULL DEFAULT 0);
CREATE TABLE packs (LIKE items INCLUDING ALL);
CREATE TABLE picks (LIKE items INCLUDING ALL, code text NOT NULL DEFAULT 'a');
CREATE TABLE picked_packs (LIKE picks INCLUDING ALL);
CREATE TABLE parts (LIKE items INCLUDING ALL) PARTITION BY HASH (id);
CREATE TABLE parts_0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE parts_1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);

SELECT pgevents.watch(
    jsonb_build_object('stream', 'public.' || name, 'schema', 'public', 'table', name)
    || '{"columns": ["id", "value"], "on": ["insert", "update", "delete", "truncate"]}'
    || options::jsonb)
FROM (VALUES
    ('items', '{}'),
    ('packs', '{"packed": true}'),
    ('picks', '{"when": "value >= 0", "update_of": ["value"], "key": ["code"]}'),
    ('picked_packs', '{"when": "value >= 0", "update_of": ["value"], "key": ["code"], "packed": true}'),
    ('parts', '{}')
) tables (name, options);

SELECT pgevents.create_topic('notes');

SELECT pgevents.subscribe('c', array_agg(stream), retry_delay => '0') FROM pgevents.stream_stats();
