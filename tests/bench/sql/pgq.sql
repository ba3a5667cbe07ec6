SELECT pgq.create_queue('orders');
-- Shorter than the ticker's period, so that every call with new events makes a tick.
SELECT pgq.set_queue_config('orders', 'ticker_max_lag', '50 ms');
SELECT pgq.register_consumer('orders', 'bench');

-- 'backup' adds an update's old row, which the other systems deliver too.
CREATE TRIGGER capture AFTER INSERT OR UPDATE OR DELETE ON orders
FOR EACH ROW EXECUTE FUNCTION pgq.jsontriga('orders', 'backup');
