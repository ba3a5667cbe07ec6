-- Between the tables' steps and the functions. Internal code is dropped and made anew. The rest
-- is replaced in place, so that what users built on it stays.

-- Callers read this table before they call internal code, or lock it as their first step.
LOCK TABLE pgevents.streams;
DROP SCHEMA IF EXISTS pgevents_internal CASCADE;
CREATE SCHEMA pgevents_internal;

EXECUTE format('CREATE OR REPLACE FUNCTION pgevents.version() RETURNS integer
                LANGUAGE sql STABLE RETURN %s', this_version);
EXECUTE format('CREATE OR REPLACE FUNCTION pgevents.oldest_client() RETURNS integer
                LANGUAGE sql STABLE RETURN %s', oldest_client);
