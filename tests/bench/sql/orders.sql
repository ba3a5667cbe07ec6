CREATE TYPE order_status AS ENUM ('placed', 'paid', 'shipped');

CREATE TABLE orders (
    id bigint PRIMARY KEY,
    quantity integer NOT NULL,
    email text NOT NULL,
    status order_status NOT NULL,
    total numeric(12, 2) NOT NULL,
    created_at timestamptz NOT NULL,
    gift boolean NOT NULL,
    note text
);
