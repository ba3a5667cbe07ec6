//! Maintenance gives a gap where rows changed unseen, and none where they did not.

use anyhow::Result;
use pgevents::{PgEvent, admin};
use pgevents_testdb::Server;
use pgevents_tests::{Fixture, Item, install, major_version, receive_all, summaries};

use crate::mirror::{ITEMS, Mirror, Row};

both_ways! {
    items(table = "items") { id: i64, value: i64 }
    a_table_that_takes_the_name_is_a_gap_until_repair_moves_capture,
    a_plain_rename_is_no_gap_and_no_problem,
}

async fn a_table_that_takes_the_name_is_a_gap_until_repair_moves_capture<T: Row>() -> Result<()> {
    let mut m = Mirror::<T>::new(&format!("{ITEMS}; INSERT INTO items VALUES (1)")).await?;
    let swap = "CREATE TABLE copy (LIKE items INCLUDING ALL); INSERT INTO copy TABLE items;
                ALTER TABLE items RENAME TO former; ALTER TABLE copy RENAME TO items;
                INSERT INTO items VALUES (2)";
    m.expect(&[(swap, "G")]).await?;
    let problems = admin::status(&m.pool).await?;
    assert_eq!(problems.len(), 1, "{problems:?}");
    assert!(problems[0].fix.contains("repair"), "{problems:?}");

    m.sql("INSERT INTO items VALUES (3)").await?;
    admin::repair(&m.pool).await?;
    assert_eq!(admin::status(&m.pool).await?, []);
    m.expect(&[
        ("", "G"),
        (
            "INSERT INTO items VALUES (4); INSERT INTO former VALUES (5)",
            "I",
        ),
    ])
    .await
}

async fn a_plain_rename_is_no_gap_and_no_problem<T: Row>() -> Result<()> {
    let mut m = Mirror::<T>::new(ITEMS).await?;
    m.query = "TABLE things".to_owned();
    m.expect(&[("ALTER TABLE items RENAME TO things", "")])
        .await?;
    assert_eq!(admin::status(&m.pool).await?, []);
    assert!(admin::repair(&m.pool).await?.is_empty());
    m.expect(&[("INSERT INTO things VALUES (1)", "I")]).await
}

#[tokio::test]
async fn a_new_expression_for_a_captured_column_is_a_gap() -> Result<()> {
    let fixture = Fixture::new().await?;
    if major_version(&fixture.pool).await? < 17 {
        eprintln!("skipped: this server has no SET EXPRESSION");
        return Ok(());
    }
    let table = "CREATE TABLE items (
        id bigint PRIMARY KEY,
        value bigint GENERATED ALWAYS AS (id * 2) STORED,
        uncaptured bigint GENERATED ALWAYS AS (id * 2) STORED)";
    let mut m = Mirror::<Item>::on(fixture, table).await?;
    m.expect(&[
        ("INSERT INTO items VALUES (1)", "I"),
        (
            "ALTER TABLE items ALTER uncaptured SET EXPRESSION AS (id * 3)",
            "",
        ),
        (
            "ALTER TABLE items ALTER value SET EXPRESSION AS (id * 3)",
            "G",
        ),
        ("INSERT INTO items VALUES (2)", "I"),
    ])
    .await
}

/// Triggers fire in the order of their names, so the user's come on both sides of ours.
#[tokio::test]
async fn rows_that_truncate_triggers_insert_come_on_the_right_side_of_the_truncation() -> Result<()>
{
    let mut m = Mirror::<Item>::new(&format!(
        "{ITEMS};
         CREATE FUNCTION add_row() RETURNS trigger LANGUAGE plpgsql
         AS 'BEGIN INSERT INTO items VALUES (TG_ARGV[0]::bigint); RETURN NULL; END';
         CREATE TRIGGER a_before BEFORE TRUNCATE ON items EXECUTE FUNCTION add_row(1);
         CREATE TRIGGER z_before BEFORE TRUNCATE ON items EXECUTE FUNCTION add_row(2);
         CREATE TRIGGER a_after AFTER TRUNCATE ON items EXECUTE FUNCTION add_row(3);
         CREATE TRIGGER z_after AFTER TRUNCATE ON items EXECUTE FUNCTION add_row(4)"
    ))
    .await?;
    m.expect(&[("TRUNCATE items", "IITII"), ("TRUNCATE items", "IITII")])
        .await
}

const PARTITIONED: &str = "
    CREATE TABLE items (id bigint PRIMARY KEY DEFAULT 0, value bigint DEFAULT 0, note integer DEFAULT 0)
        PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10);
    INSERT INTO items VALUES (1)";

const ADD_HIGH: &str = "CREATE TABLE high PARTITION OF items FOR VALUES FROM (10) TO (20)";
const ATTACH_HIGH: &str = "ALTER TABLE items ATTACH PARTITION high FOR VALUES FROM (10) TO (20)";

async fn on_partitions(steps: &[(&str, &str)]) -> Result<()> {
    Mirror::<Item>::new(PARTITIONED).await?.expect(steps).await
}

#[tokio::test]
async fn a_partition_made_filled_and_dropped_between_checks_is_a_gap() -> Result<()> {
    let passing = format!("{ADD_HIGH}; INSERT INTO items VALUES (11); DROP TABLE high");
    on_partitions(&[(&passing, "IG"), ("INSERT INTO items VALUES (2)", "I")]).await
}

#[tokio::test]
async fn a_new_partition_is_no_gap_where_every_column_has_a_default() -> Result<()> {
    on_partitions(&[
        (ADD_HIGH, ""),
        ("INSERT INTO items VALUES (11)", "I"),
        ("TRUNCATE high", "G"),
    ])
    .await
}

#[tokio::test]
async fn an_empty_table_that_is_attached_is_no_gap() -> Result<()> {
    on_partitions(&[
        ("CREATE TABLE high (LIKE items INCLUDING ALL)", ""),
        (ATTACH_HIGH, ""),
        ("INSERT INTO items VALUES (11)", "I"),
    ])
    .await
}

#[tokio::test]
async fn a_filled_table_that_is_attached_is_a_gap_even_once_captured_rows_follow() -> Result<()> {
    let mut m = Mirror::<Item>::new(PARTITIONED).await?;
    m.sql("CREATE TABLE high (LIKE items INCLUDING ALL); INSERT INTO high VALUES (11)")
        .await?;
    let attach = format!("{ATTACH_HIGH}; INSERT INTO items VALUES (12)");
    let letters = m.replay(&attach).await?;
    assert!(letters.contains('G'), "{letters}");
    Ok(())
}

#[tokio::test]
async fn rewriting_a_partition_is_no_gap_but_truncating_it_is() -> Result<()> {
    on_partitions(&[
        ("ALTER TABLE items ALTER note TYPE text", ""),
        ("VACUUM FULL low", ""),
        ("CLUSTER low USING low_pkey", ""),
        ("UPDATE items SET value = 1", "U"),
        ("TRUNCATE low", "G"),
    ])
    .await
}

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, PgEvent)]
#[pg_event(table = "items", on(insert, update))]
struct Arrivals {
    id: i64,
}

#[tokio::test]
async fn a_dropped_partition_is_no_gap_where_the_struct_takes_no_deletes() -> Result<()> {
    let mut m = Mirror::<Arrivals>::new(&format!("{PARTITIONED}; {ADD_HIGH}")).await?;
    assert_eq!(m.events("DROP TABLE low").await?, "");
    assert_eq!(m.events("INSERT INTO items VALUES (11)").await?, "I");
    Ok(())
}

#[tokio::test]
async fn a_crash_that_empties_an_unlogged_partition_is_a_gap() -> Result<()> {
    let mut server = Server::builder().start()?;
    let db = server.database().await?;
    install(&db).await?;
    db.execute(&format!(
        "{PARTITIONED}; {}; {} SELECT pgevents.subscribe('c', 'public.items')",
        ADD_HIGH.replace("TABLE", "UNLOGGED TABLE"),
        Item::TRIGGER_SQL
    ))
    .await?;
    db.execute("INSERT INTO items VALUES (11)").await?;
    server.crash()?;
    server.start()?;

    // A gap that one call records is delivered by the next.
    let pool = db.pool().await?;
    let mut events = receive_all(&pool, "c").await?;
    events.extend(receive_all(&pool, "c").await?);
    assert_eq!(summaries(&events), ["insert 11", "gap"]);
    Ok(())
}
