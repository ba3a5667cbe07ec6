//! The oracle for exactly once: a copy of the table that only events write.

use anyhow::Result;
use pgevents_tests::Fixture;
use serde::Serialize;
use sqlx::PgConnection;
use sqlx::types::Json;

pub async fn added(f: Fixture) -> Result<Fixture> {
    f.sql(include_str!("ledger.sql")).await?;
    Ok(f)
}

pub async fn fixture() -> Result<Fixture> {
    added(Fixture::items().await?).await
}

pub async fn apply(tx: &mut PgConnection, event: &impl Serialize) -> Result<()> {
    sqlx::query("SELECT apply($1)")
        .bind(Json(event))
        .persistent(false)
        .execute(tx)
        .await?;
    Ok(())
}

pub async fn ids(f: &Fixture) -> Result<Vec<i64>> {
    f.scalar("SELECT ARRAY(SELECT id FROM ledger ORDER BY id)")
        .await
}

/// Asserts that every event was applied once and in order, and that the ledger is the table.
pub async fn assert_exact(f: &Fixture) -> Result<()> {
    let faults: Vec<String> = f
        .scalar("SELECT ARRAY(SELECT event::text FROM faults LIMIT 3)")
        .await?;
    assert_eq!(faults, [""; 0], "out of order");
    let events: i64 = f
        .scalar("SELECT events FROM pgevents.stream_stats() WHERE NOT is_topic")
        .await?;
    let applied: Vec<i64> = f
        .scalar("SELECT ARRAY[count(*), count(DISTINCT event)] FROM applied")
        .await?;
    assert_eq!(applied, [events, events]);
    let differences = "SELECT count(*) FROM ((TABLE items EXCEPT TABLE ledger) UNION ALL (TABLE ledger EXCEPT TABLE items)) d";
    assert_eq!(f.scalar::<i64>(differences).await?, 0);
    Ok(())
}

/// A statement that changes a few of 12 rows. No value is used twice.
pub fn random_write(rng: &mut fastrand::Rng) -> String {
    let (id, other) = (rng.u8(1..=12), rng.u8(1..=12));
    match rng.u8(..40) {
        0 => "TRUNCATE items".to_owned(),
        1..6 => format!("DELETE FROM items WHERE id = {id}"),
        6..16 => format!(
            "UPDATE items SET id = {other}, value = nextval('fresh') WHERE id = {id} AND NOT EXISTS (SELECT FROM items WHERE id = {other})"
        ),
        16..20 => {
            format!("UPDATE items SET value = nextval('fresh') WHERE id BETWEEN {id} AND {id} + 4")
        }
        _ => format!(
            "INSERT INTO items VALUES ({id}, nextval('fresh')) ON CONFLICT (id) DO UPDATE SET value = excluded.value"
        ),
    }
}
