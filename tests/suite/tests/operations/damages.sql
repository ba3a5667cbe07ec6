-- Helpers with which the tests name what they damage, whatever pgevents calls it.

-- Runs the statements that a query gives, of which there must be some.
CREATE PROCEDURE pg_temp.run_each(query text) LANGUAGE plpgsql AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN EXECUTE query LOOP
        EXECUTE statement;
    END LOOP;
    ASSERT FOUND, 'there is nothing to damage';
END $$;

-- Runs a statement in which %1$I is the trigger that captures inserts into the orders, and %2$s
-- is its CREATE TRIGGER.
CREATE PROCEDURE pg_temp.on_insert_trigger(template text) LANGUAGE sql AS $$
    CALL pg_temp.run_each(format(
        'SELECT format(%L, tgname, pg_get_triggerdef(oid)) FROM pg_trigger
         WHERE tgrelid = ''orders''::regclass AND tgtype & 4 <> 0', template))
$$;

CREATE TEMPORARY VIEW our_functions AS
SELECT oid::regprocedure AS signature, * FROM pg_proc
WHERE pronamespace::regnamespace::text ~ '^pgevents';

CREATE TEMPORARY VIEW our_indexes AS
SELECT i.* FROM pg_index i JOIN pg_class c ON c.oid = i.indrelid
WHERE c.relnamespace = 'pgevents'::regnamespace;

CREATE TEMPORARY VIEW our_seal AS
SELECT oid::regtype AS name FROM pg_type WHERE typname = 'seal';

CREATE FUNCTION public.do_nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
