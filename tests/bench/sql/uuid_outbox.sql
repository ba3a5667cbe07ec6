-- The payload is [old, new].
CREATE UNLOGGED TABLE outbox (
    id uuid PRIMARY KEY,
    payload json NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE FUNCTION store_and_notify() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    event_id uuid := gen_random_uuid();
BEGIN
    INSERT INTO outbox (id, payload) VALUES (event_id, json_build_array(OLD, NEW));
    PERFORM pg_notify('orders', event_id::text);
    RETURN NULL;
END $$;

CREATE TRIGGER capture AFTER INSERT OR UPDATE OR DELETE ON orders
FOR EACH ROW EXECUTE FUNCTION store_and_notify();
