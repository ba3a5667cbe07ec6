CREATE TYPE status AS ENUM ('placed', 'paid', 'shipped');

CREATE TABLE orders (
    id     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    item   text NOT NULL,
    cents  integer NOT NULL,
    status status NOT NULL DEFAULT 'placed'
);

-- No unique key on order_id: the billing worker needs none to bill an order once.
CREATE TABLE invoices (
    order_id bigint NOT NULL,
    cents    integer NOT NULL
);
