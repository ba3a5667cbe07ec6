-- Orders $1 to $2, with the values that Order::new gives them.
INSERT INTO orders
SELECT id,
       id % 9 + 1,
       'customer' || id % 50000 || '@example.com',
       'placed',
       (id % 100000)::numeric / 100,
       now(),
       id % 10 = 0,
       CASE WHEN id % 2 = 0 THEN 'Leave the parcel with a neighbour' END
FROM generate_series($1::bigint, $2::bigint) AS id
