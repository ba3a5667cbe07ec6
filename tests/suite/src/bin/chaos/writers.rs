//! Random transactions on few enough keys that they often meet.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, PgPool};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::count;

const KEYS: i64 = 1000;
/// A duplicate key, a deadlock and a lock timeout: what writers do to one another.
const COLLISIONS: [&str; 3] = ["23505", "40P01", "55P03"];

/// Writes until `stop` changes. Capture must never be what fails a write.
pub async fn run(pool: PgPool, mut seeds: Rng, stop: watch::Receiver<()>) -> Result<()> {
    while !stop.has_changed()? {
        match transaction(&pool, seeds.fork()).await {
            Ok(()) => {}
            Err(error) if is_collision(&error) => count("transactions that collided", 1),
            Err(error) if crate::faults::explain(&error) => count("transactions cut off", 1),
            Err(error) => return Err(error.into()),
        }
        sleep(Duration::from_millis(seeds.u64(..40))).await;
    }
    Ok(())
}

fn is_collision(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    code.is_some_and(|code| COLLISIONS.contains(&&*code))
}

async fn transaction(pool: &PgPool, mut rng: Rng) -> sqlx::Result<()> {
    let mut tx = pool.begin().await?;
    tx.execute("SET LOCAL lock_timeout = '300ms'").await?;
    for _ in 0..rng.u8(1..=4) {
        step(&mut tx, &mut rng).await?;
    }
    if rng.u8(..40) == 0 {
        count("transactions held open", 1);
        sleep(Duration::from_millis(rng.u64(200..3000))).await;
        step(&mut tx, &mut rng).await?;
    }
    if rng.u8(..8) == 0 {
        tx.rollback().await?;
        count("transactions rolled back", 1);
    } else {
        tx.commit().await?;
        count("transactions committed", 1);
    }
    Ok(())
}

/// One statement, sometimes under a savepoint.
async fn step(tx: &mut PgConnection, rng: &mut Rng) -> sqlx::Result<()> {
    let sql = AssertSqlSafe(statement(rng));
    if rng.u8(..4) > 0 {
        return tx.execute(sql).await.map(drop);
    }
    let mut savepoint = tx.begin().await?;
    savepoint.execute(sql).await?;
    if rng.bool() {
        return savepoint.commit().await;
    }
    count("savepoints rolled back", 1);
    savepoint.rollback().await
}

fn statement(rng: &mut Rng) -> String {
    let first = rng.i64(0..KEYS);
    let last = first + if rng.u8(..12) == 0 { rng.i64(1..60) } else { 0 };
    let rows = format!("id BETWEEN {first} AND {last}");
    match rng.u16(..1000) {
        0 => "TRUNCATE items".to_owned(),
        1..150 => format!("DELETE FROM items WHERE {rows}"),
        150..300 => {
            let to = rng.i64(0..KEYS);
            format!(
                "UPDATE items SET id = {to}, value = nextval('fresh')
                 WHERE id = {first} AND NOT EXISTS (SELECT FROM items WHERE id = {to})"
            )
        }
        300..550 => format!("UPDATE items SET value = nextval('fresh') WHERE {rows}"),
        _ => format!(
            "INSERT INTO items SELECT id, nextval('fresh') FROM generate_series({first}, {last}) id
             ON CONFLICT (id) DO UPDATE SET value = excluded.value"
        ),
    }
}
