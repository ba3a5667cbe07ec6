CREATE TABLE ledger (id bigint PRIMARY KEY, value bigint NOT NULL);
CREATE TABLE applied (event uuid NOT NULL);
CREATE TABLE faults (event jsonb NOT NULL);
CREATE SEQUENCE fresh;

-- Takes an event as Rust serializes it or as pgevents.receive gives it. A change that does not
-- follow from the ledger is noted, not raised, since a retry could hide it.
CREATE FUNCTION apply(event jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO applied VALUES (coalesce(event ->> 'id', event #>> '{meta,id}')::uuid);
    IF 'truncate' IN (event ->> 'action', event ->> 'operation') THEN
        DELETE FROM ledger;
    END IF;
    IF event -> 'old' <> 'null' THEN
        DELETE FROM ledger WHERE id = (event #> '{old,id}')::bigint AND value = (event #> '{old,value}')::bigint;
        INSERT INTO faults SELECT event WHERE NOT FOUND;
    END IF;
    IF event -> 'new' <> 'null' THEN
        INSERT INTO ledger VALUES ((event #> '{new,id}')::bigint, (event #> '{new,value}')::bigint) ON CONFLICT DO NOTHING;
        INSERT INTO faults SELECT event WHERE NOT FOUND;
    END IF;
END $$;
