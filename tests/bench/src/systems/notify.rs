//! The two designs that NOTIFY for every row.

use std::sync::Arc;

use anyhow::Result;
use sqlx::postgres::PgListener;
use sqlx::types::Json;
use sqlx::{Connection, PgConnection};
use uuid::Uuid;

use super::Reading;
use crate::tally::Tally;

/// Reads rows from the notifications themselves.
pub async fn rows(url: &str, tally: Arc<Tally>) -> Result<Reading> {
    let mut listener = listen(url).await?;
    Ok(Box::pin(async move {
        loop {
            let (old, new) = serde_json::from_str(listener.recv().await?.payload())?;
            tally.change(old, new);
        }
    }))
}

/// Fetches each notified id from the outbox, with a prepared statement on a dedicated connection.
pub async fn ids(url: &str, tally: Arc<Tally>) -> Result<Reading> {
    let mut listener = listen(url).await?;
    let mut connection = PgConnection::connect(url).await?;
    Ok(Box::pin(async move {
        loop {
            let id: Uuid = listener.recv().await?.payload().parse()?;
            let Json((old, new)) = sqlx::query_scalar("SELECT payload FROM outbox WHERE id = $1")
                .bind(id)
                .fetch_one(&mut connection)
                .await?;
            tally.change(old, new);
        }
    }))
}

async fn listen(url: &str) -> Result<PgListener> {
    let mut listener = PgListener::connect(url).await?;
    listener.listen("orders").await?;
    Ok(listener)
}
