//! A partitioned table is one stream.

use anyhow::Result;
use pgevents_tests::Item;

use crate::mirror::Mirror;

/// One partition has its columns in another order, and a foreign key refers to the parent.
async fn partitioned() -> Result<Mirror<Item>> {
    Mirror::new(
        "CREATE TABLE items (id bigint PRIMARY KEY, value bigint DEFAULT 0) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10);
         CREATE TABLE next PARTITION OF items FOR VALUES FROM (100) TO (200);
         CREATE TABLE high (value bigint DEFAULT 0, id bigint NOT NULL);
         ALTER TABLE items ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
         CREATE TABLE notes (item bigint REFERENCES items ON UPDATE CASCADE)",
    )
    .await
}

#[tokio::test]
async fn each_change_arrives_once_whichever_partition_has_it() -> Result<()> {
    let mut m = partitioned().await?;
    m.expect(&[
        ("INSERT INTO items VALUES (1), (11)", "II"),
        ("INSERT INTO high (id) VALUES (12); UPDATE low SET value = 1", "IU"),
        ("UPDATE items SET value = value + 1", "UUU"),
        ("UPDATE items SET id = 101 WHERE id = 1", "DI"),
        ("UPDATE items SET id = 13 WHERE id = 101", "DI"),
        ("UPDATE items SET id = CASE id WHEN 11 THEN 14 ELSE 2 END WHERE id < 13", "UDI"),
        ("CREATE TABLE later PARTITION OF items FOR VALUES FROM (20) TO (30); INSERT INTO later VALUES (21)", "I"),
        (
            "CREATE TABLE nested PARTITION OF items FOR VALUES FROM (30) TO (50) PARTITION BY RANGE (id);
             CREATE TABLE thirties PARTITION OF nested FOR VALUES FROM (30) TO (40);
             CREATE TABLE forties PARTITION OF nested FOR VALUES FROM (40) TO (50);
             INSERT INTO nested VALUES (31); UPDATE items SET id = 41 WHERE id = 31",
            "IDI",
        ),
        ("TRUNCATE items CASCADE; INSERT INTO items VALUES (1)", "TI"),
    ])
    .await?;
    let retype = "SELECT pgevents.alter_table('items', 'ALTER value TYPE integer'); UPDATE items SET id = 15";
    assert_eq!(m.events(retype).await?, "DI");
    Ok(())
}

#[tokio::test]
async fn rows_that_come_or_go_with_a_partition_are_a_gap() -> Result<()> {
    let mut m = partitioned().await?;
    m.expect(&[
        ("DROP TABLE notes; INSERT INTO items VALUES (1), (11), (101)", "III"),
        ("TRUNCATE low", "G"),
        ("ALTER TABLE items DETACH PARTITION high", "G"),
        ("UPDATE high SET value = 1", ""),
        ("ALTER TABLE items ATTACH PARTITION high FOR VALUES FROM (10) TO (20)", "G"),
        ("UPDATE high SET value = 2", "U"),
        (
            "ALTER TABLE items DETACH PARTITION high; DELETE FROM high;
             ALTER TABLE items ATTACH PARTITION high FOR VALUES FROM (10) TO (20)",
            "G",
        ),
        (
            "CREATE TABLE filled (LIKE items); INSERT INTO filled VALUES (21, 0);
             ALTER TABLE items ATTACH PARTITION filled FOR VALUES FROM (20) TO (30)",
            "G",
        ),
        (
            "CREATE TABLE copied AS SELECT 31::bigint AS id, 0::bigint AS value; ALTER TABLE copied ALTER id SET NOT NULL;
             ALTER TABLE items ATTACH PARTITION copied FOR VALUES FROM (30) TO (40)",
            "G",
        ),
        (
            "CREATE TABLE quiet PARTITION OF items FOR VALUES FROM (40) TO (50); ALTER TABLE quiet DISABLE TRIGGER USER;
             INSERT INTO quiet VALUES (41); ALTER TABLE quiet ENABLE TRIGGER USER",
            "G",
        ),
        ("DROP TABLE next", "G"),
        ("INSERT INTO items VALUES (2)", "I"),
    ])
    .await
}
