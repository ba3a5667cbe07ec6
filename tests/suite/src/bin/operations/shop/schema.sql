CREATE TYPE mood AS ENUM ('calm', 'cross');

-- A dump leaves dropped columns out, so in a copy the others have new numbers.
CREATE TABLE orders (
    dropped integer,
    id      bigint PRIMARY KEY,
    value   bigint NOT NULL,
    mood    mood NOT NULL DEFAULT 'calm',
    size    integer NOT NULL DEFAULT 1
);
ALTER TABLE orders DROP dropped;

CREATE TABLE lines (dropped integer, id bigint PRIMARY KEY, value bigint NOT NULL);
ALTER TABLE lines DROP dropped;

-- The keys are the partitions' own, since `pg_restore --clean` cannot drop an inherited one.
CREATE TABLE visits (id bigint NOT NULL, value bigint NOT NULL, uncaptured integer)
    PARTITION BY LIST ((id % 2));
CREATE TABLE visits_even PARTITION OF visits (PRIMARY KEY (id)) FOR VALUES IN (0);
CREATE TABLE visits_odd PARTITION OF visits (PRIMARY KEY (id)) FOR VALUES IN (1);

-- Its partitions come and go, and are named as pg_partman names them.
CREATE TABLE logs (id bigint NOT NULL DEFAULT 0, value bigint NOT NULL DEFAULT 0) PARTITION BY RANGE (id);
CREATE TABLE logs_p0 PARTITION OF logs FOR VALUES FROM (0) TO (10);

-- A subscriber that has a row of this table has all that was committed before it.
CREATE TABLE milestones (id uuid PRIMARY KEY);
