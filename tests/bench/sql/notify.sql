-- The payload is [old, new].
CREATE FUNCTION notify_row() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('orders', json_build_array(OLD, NEW)::text);
    RETURN NULL;
END $$;

CREATE TRIGGER capture AFTER INSERT OR UPDATE OR DELETE ON orders
FOR EACH ROW EXECUTE FUNCTION notify_row();
