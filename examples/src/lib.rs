//! The shop that the examples share: one watched table, in a scratch database.

use std::time::Duration;

use pgevents::{Listener, PgEvent, admin};
use pgevents_testdb::Database;
use serde::Serialize;
use sqlx::PgPool;

/// A row of `orders`. Only the examples that send JSON need `Serialize`.
#[derive(Clone, Debug, Serialize, sqlx::FromRow, PgEvent)]
#[pg_event(table = "orders")]
pub struct Order {
    /// The primary key.
    pub id: i64,
    /// What was ordered.
    pub item: String,
    /// Its price.
    pub cents: i32,
    /// How far the order has come.
    pub status: Status,
}

/// The PostgreSQL enum `status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, sqlx::Type)]
#[sqlx(type_name = "status", rename_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Waiting for payment.
    Placed,
    /// Waiting to be shipped.
    Paid,
    /// Done.
    Shipped,
}

/// A new, migrated database, which is removed when the first value is dropped. It is on the server
/// that `DATABASE_URL` names, or else on a throwaway one.
pub async fn scratch_shop() -> anyhow::Result<(Database, PgPool)> {
    let database = Database::fresh().await?;
    let pool = database.pool().await?;
    sqlx::migrate!().run(&pool).await?;
    Ok((database, pool))
}

/// Inserts an order.
pub async fn place_order(pool: &PgPool, item: &str, cents: i32) -> sqlx::Result<()> {
    sqlx::query("INSERT INTO orders (item, cents) VALUES ($1, $2)")
        .bind(item)
        .bind(cents)
        .execute(pool)
        .await?;
    Ok(())
}

/// Closes the listener once no consumer has work left, so that `run` returns. A service would run on.
pub async fn close_when_idle(listener: &Listener, pool: &PgPool) -> pgevents::Result<()> {
    while admin::consumers(pool)
        .await?
        .iter()
        .any(|consumer| consumer.pending > 0)
    {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    listener.close().await;
    Ok(())
}
