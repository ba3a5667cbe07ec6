CREATE TABLE items (id bigint PRIMARY KEY, value bigint NOT NULL);

-- Each write takes a new value, so that no change can stand in for another.
CREATE SEQUENCE fresh;

-- The changes that each consumer handled, and, under the name 'trigger', those that were made.
CREATE TABLE ledger (
    reader    text,
    seq       bigint GENERATED ALWAYS AS IDENTITY,
    old_id    bigint,
    old_value bigint,
    new_id    bigint,
    new_value bigint,
    PRIMARY KEY (reader, seq)
);

CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO ledger (reader, old_id, old_value, new_id, new_value)
    VALUES ('trigger', OLD.id, OLD.value, NEW.id, NEW.value);
    RETURN NULL;
END $$;
CREATE TRIGGER record_row AFTER INSERT OR UPDATE OR DELETE ON items FOR EACH ROW EXECUTE FUNCTION record();
CREATE TRIGGER record_truncate AFTER TRUNCATE ON items EXECUTE FUNCTION record();
