//! Each `#[pg_event]` option, from the struct to its events.

use anyhow::Result;
use pgevents::PgEvent;
use pgevents_tests::{Fixture, Item, take};

use crate::mirror::{ITEMS, Mirror, Row, drain, letters};

both_ways! {
    some(table = "items", on(insert, delete)) { id: i64, value: i64 }
    on_picks_operations,
}

both_ways! {
    of_value(table = "items", update_of(value)) { id: i64, value: Option<i64> }
    update_of_picks_updates,
}

both_ways! {
    big(table = "items", when = "100 / items.value < 10 AND label < 'B' -- large") { id: i64, value: i64 }
    when_picks_rows,
    when_compares_in_the_columns_collation,
}

async fn on_picks_operations<T: Row>() -> Result<()> {
    let mut m = Mirror::<T>::new(ITEMS).await?;
    let all = "INSERT INTO items VALUES (1); UPDATE items SET value = 1; DELETE FROM items; TRUNCATE items";
    assert_eq!(m.events(all).await?, "ID");
    Ok(())
}

async fn update_of_picks_updates<T: Row>() -> Result<()> {
    let mut m = Mirror::<T>::new(&format!("{ITEMS}; INSERT INTO items VALUES (1)")).await?;
    for (change, expected) in [
        ("id = 2, value = value", ""),
        ("value = NULL", "U"),
        ("id = 3", ""),
        ("id = 4, value = 1", "U"),
    ] {
        assert_eq!(
            m.events(&format!("UPDATE items SET {change}")).await?,
            expected,
            "{change}"
        );
    }
    Ok(())
}

async fn when_picks_rows<T: Row>() -> Result<()> {
    let ddl = format!("{ITEMS}; ALTER TABLE items ADD label text DEFAULT 'A'");
    let mut m = Mirror::<T>::new(&ddl).await?;
    m.query.push_str(" WHERE value > 10 AND label < 'B'");
    m.expect(&[
        ("INSERT INTO items VALUES (1, 1), (2, 20), (3, NULL)", "I"),
        ("UPDATE items SET value = 30 WHERE id = 1", "I"),
        ("UPDATE items SET label = 'c' WHERE id = 2", "D"),
        ("UPDATE items SET value = value + 1", "U"),
    ])
    .await?;
    let mut current = T::events(&m.listener).with_current_rows().await?;
    let items = take(&mut current, 2).await?;
    assert_eq!((items[0].row(), items[1].row()), (m.rows().first(), None));
    m.expect(&[("DELETE FROM items", "D")]).await?;

    // A condition that fails hides nothing, and the write goes through.
    assert_eq!(m.events("INSERT INTO items VALUES (4, 0)").await?, "I");
    Ok(())
}

async fn when_compares_in_the_columns_collation<T: Row>() -> Result<()> {
    let fixture = Fixture::new().await?;
    if fixture
        .scalar(r#"SELECT to_regcollation('"und-x-icu"') IS NULL"#)
        .await?
    {
        eprintln!("skipped: this server has no ICU");
        return Ok(());
    }
    // In this collation 'a' sorts before 'B', and in "C" it does not.
    let ddl = format!(r#"{ITEMS}; ALTER TABLE items ADD label text COLLATE "und-x-icu""#);
    let mut m = Mirror::<T>::on(fixture, &ddl).await?;
    m.expect(&[("INSERT INTO items VALUES (1, 20, 'a')", "I")])
        .await
}

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, PgEvent)]
#[pg_event(schema = "shop", key(sku))]
struct OrderLines {
    count: i32,
}

#[tokio::test]
async fn schema_and_key_bind_a_table_with_no_primary_key() -> Result<()> {
    let mut m = Mirror::<OrderLines>::new(
        "CREATE SCHEMA shop; CREATE TABLE shop.order_lines (sku text, count integer)",
    )
    .await?;
    m.expect(&[(
        "INSERT INTO shop.order_lines VALUES ('a', 1), ('a', 2), ('b', 2)",
        "III",
    )])
    .await?;
    let meta = m.items[0].as_ref().map_err(Clone::clone)?.meta();
    assert_eq!((&*meta.schema, &*meta.table), ("shop", "order_lines"));
    let keys: Vec<i64> = m
        .scalar("SELECT array_agg(keys[1] ORDER BY seq) FROM pgevents.outbox WHERE op = 'I'")
        .await?;
    assert!(keys[0] == keys[1] && keys[1] != keys[2], "{keys:?}");
    Ok(())
}

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, PgEvent)]
#[pg_event(table = "items", name = "ids", packed)]
struct Ids {
    id: i64,
}

#[tokio::test]
async fn name_lets_two_structs_watch_one_table() -> Result<()> {
    let mut m = Mirror::<Ids>::on(Fixture::items().await?, "").await?;
    let mut whole = Item::events(&m.listener).await?;
    m.expect(&[
        (
            "INSERT INTO items VALUES (1); UPDATE items SET value = 1",
            "I",
        ),
        ("SELECT pgevents.unwatch('ids'); DELETE FROM items", "G"),
    ])
    .await?;
    assert_eq!(letters(&drain(&m, Item::STREAM, &mut whole).await?), "IUD");
    Ok(())
}
