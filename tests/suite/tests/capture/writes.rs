//! Every way to change a row gives one event, in the order of the changes.

use anyhow::Result;
use pgevents::PgEvent;
use pgevents_tests::{Fixture, assert_refused, major_version};
use sqlx::postgres::PgPoolCopyExt;

use crate::mirror::{ITEMS, Mirror, Row};

both_ways! {
    items(table = "items") { id: i64, value: i64 }
    each_row_that_really_changed_is_one_event,
    only_what_commits_arrives_and_in_order,
    foreign_key_actions_are_captured,
}

both_ways! {
    documents(table = "documents") { id: i64, body: String }
    large_rows_arrive_whole,
}

async fn each_row_that_really_changed_is_one_event<T: Row>() -> Result<()> {
    let mut m = Mirror::<T>::new(ITEMS).await?;
    let mut copy = m.pool.copy_in_raw("COPY items FROM STDIN").await?;
    copy.send(&b"1\t10\n2\t20\n"[..]).await?;
    copy.finish().await?;
    m.expect(&[
        ("", "II"),
        ("INSERT INTO items VALUES (2, 21), (3, 30) ON CONFLICT (id) DO UPDATE SET value = excluded.value", "UI"),
        ("INSERT INTO items VALUES (3, 0), (4, 40) ON CONFLICT DO NOTHING", "I"),
        ("UPDATE items SET id = id + 100", "UUUU"),
        ("UPDATE items SET value = greatest(value, 30)", "UU"),
        ("UPDATE items SET value = 1 WHERE false", ""),
        ("WITH gone AS (DELETE FROM items WHERE id = 104 RETURNING *) INSERT INTO items SELECT * FROM gone", "DI"),
    ])
    .await?;
    if major_version(&m.pool).await? >= 15 {
        let merge = "MERGE INTO items USING (VALUES (101), (102), (5)) s (id) ON items.id = s.id
                     WHEN MATCHED AND s.id = 101 THEN DELETE WHEN MATCHED THEN UPDATE SET value = 7
                     WHEN NOT MATCHED THEN INSERT VALUES (s.id, 5)";
        let mut letters = m.replay(merge).await?.into_bytes();
        letters.sort_unstable();
        assert_eq!(letters, b"DIU");
    }
    m.expect(&[
        ("DELETE FROM items", "DDDD"),
        (
            "INSERT INTO items SELECT generate_series(1, 2000)",
            &"I".repeat(2000),
        ),
        // With so little memory, a statement's old and new rows spill to disk.
        (
            "SET LOCAL work_mem = '64kB'; UPDATE items SET value = id % 2",
            &"U".repeat(1000),
        ),
        ("DELETE FROM items", &"D".repeat(2000)),
    ])
    .await
}

async fn only_what_commits_arrives_and_in_order<T: Row>() -> Result<()> {
    let mut m = Mirror::<T>::new(ITEMS).await?;
    m.expect(&[
        ("BEGIN; INSERT INTO items VALUES (1); ROLLBACK", ""),
        (
            "BEGIN; INSERT INTO items VALUES (1); SAVEPOINT s; INSERT INTO items VALUES (2); TRUNCATE items;
             ROLLBACK TO s; INSERT INTO items VALUES (3); COMMIT",
            "II",
        ),
        (&"UPDATE items SET value = value + 1 WHERE id = 1;".repeat(3), "UUU"),
        ("INSERT INTO items VALUES (4); TRUNCATE items; INSERT INTO items VALUES (5)", "ITI"),
    ])
    .await
}

async fn foreign_key_actions_are_captured<T: Row>() -> Result<()> {
    let mut m = Mirror::<T>::new(
        "CREATE TABLE parents (id bigint PRIMARY KEY); INSERT INTO parents VALUES (1), (2);
         CREATE TABLE items (id bigint PRIMARY KEY, value bigint REFERENCES parents ON UPDATE CASCADE ON DELETE CASCADE)",
    )
    .await?;
    m.expect(&[
        ("INSERT INTO items VALUES (1, 1), (2, 1), (3, 2)", "III"),
        ("UPDATE parents SET id = id + 10", "UUU"),
        ("DELETE FROM parents WHERE id = 11", "DD"),
        ("TRUNCATE parents CASCADE", "T"),
    ])
    .await
}

async fn large_rows_arrive_whole<T: Row>() -> Result<()> {
    let mut m =
        Mirror::<T>::new("CREATE TABLE documents (id bigint PRIMARY KEY, body text)").await?;
    m.expect(&[
        ("INSERT INTO documents SELECT 1, string_agg(md5(i::text), '') FROM generate_series(1, 640) i", "I"),
        // The stored value is out of line, and this update does not touch it.
        ("UPDATE documents SET id = 2", "U"),
        ("INSERT INTO documents VALUES (3, repeat('0123456789', 2000000))", "I"),
    ])
    .await
}

#[tokio::test]
async fn changes_made_by_other_triggers_keep_their_true_order() -> Result<()> {
    let mut m = Mirror::<items::Plain>::new(&format!(
        "{ITEMS};
         CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql
         AS 'BEGIN UPDATE items SET value = value + 1 WHERE id >= NEW.id; RETURN NULL; END';
         CREATE TRIGGER a_first AFTER INSERT ON items FOR EACH ROW EXECUTE FUNCTION bump();
         CREATE TRIGGER z_last AFTER UPDATE OF id ON items FOR EACH ROW EXECUTE FUNCTION bump()"
    ))
    .await?;
    m.expect(&[
        ("INSERT INTO items VALUES (1), (2)", "IIUUU"),
        ("UPDATE items SET id = id + 10", "UUUUU"),
    ])
    .await
}

#[tokio::test]
async fn packed_is_refused_where_it_would_miss_or_misorder_changes() -> Result<()> {
    const TRIGGER: &str = "CREATE TRIGGER own BEFORE UPDATE ON items FOR EACH ROW
                           EXECUTE FUNCTION suppress_redundant_updates_trigger()";
    let fixture = Fixture::new().await?;
    for (ddl, reason) in [
        (format!("{ITEMS} PARTITION BY HASH (id)"), "to a partition"),
        (
            format!("CREATE TABLE base (); {ITEMS} INHERITS (base)"),
            "through a parent",
        ),
        (
            format!("{ITEMS}; CREATE TABLE child () INHERITS (items)"),
            "inherit from it",
        ),
        (format!("{ITEMS}; {TRIGGER}"), "other triggers"),
        (
            format!("{ITEMS}; ALTER TABLE items ADD FOREIGN KEY (value) REFERENCES items"),
            "to itself",
        ),
        // One DELETE of both parents would give the row's update after its deletion.
        (
            format!(
                "CREATE TABLE parents (id bigint PRIMARY KEY); {ITEMS};
                 ALTER TABLE items ADD FOREIGN KEY (id) REFERENCES parents ON DELETE CASCADE,
                                   ADD FOREIGN KEY (value) REFERENCES parents ON DELETE SET NULL"
            ),
            "foreign key",
        ),
    ] {
        assert_refused(fixture.watch::<items::Packed>(&ddl).await, reason);
    }

    let mut m = Mirror::<items::Packed>::on(fixture, ITEMS).await?;
    assert_eq!(m.events(TRIGGER).await?, "G");
    assert_refused(m.sql(items::Packed::TRIGGER_SQL).await, "other triggers");
    m.expect(&[
        (items::Plain::TRIGGER_SQL, "G"),
        ("INSERT INTO items VALUES (1)", "I"),
    ])
    .await
}

#[tokio::test]
async fn generated_columns_are_captured() -> Result<()> {
    let table = |kind| {
        format!(
            "CREATE TABLE items (id bigint PRIMARY KEY, value bigint GENERATED ALWAYS AS (id * 2) {kind})"
        )
    };
    let steps = [
        ("INSERT INTO items VALUES (1)", "I"),
        ("UPDATE items SET id = 2", "U"),
    ];
    let mut m = Mirror::<items::Packed>::new(&table("STORED")).await?;
    m.expect(&steps).await?;

    let (fixture, mut kind) = (Fixture::new().await?, "STORED");
    if major_version(&fixture.pool).await? >= 18 {
        kind = "VIRTUAL";
        assert_refused(
            fixture.watch::<items::Packed>(&table(kind)).await,
            "virtual",
        );
    }
    let mut m = Mirror::<items::Plain>::on(fixture, &table(kind)).await?;
    m.expect(&steps).await
}
