-- pg_partman does not work under every setting that the database may have.
SET search_path = public;
SET quote_all_identifiers = off;
SET standard_conforming_strings = on;
SET array_nulls = on;

CREATE SCHEMA partman;
CREATE EXTENSION pg_partman SCHEMA partman;
CREATE TABLE partman.logs_template (LIKE logs);
INSERT INTO partman.part_config (
    parent_table, control, partition_type, partition_interval, premake, template_table,
    retention, retention_keep_table, jobmon)
VALUES ('public.logs', 'id', 'native', '10', 1, 'partman.logs_template', '5', false, false);

SELECT partman.run_maintenance(p_analyze => false, p_jobmon => false);

ALTER TABLE logs_p{from} OWNER TO {owner};
DROP SCHEMA partman CASCADE;
