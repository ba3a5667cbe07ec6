//! PgQ, with its ticker in the reading process so that each tick wakes the reader at once.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use pgevents_testdb::Login;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};
use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, interval};

use super::Reading;
use crate::tally::Tally;

const TICK: Duration = Duration::from_millis(100);

pub async fn install(login: &Login) -> Result<()> {
    login.execute("CREATE EXTENSION pgq").await.context(
        "PgQ is missing; run `sudo apt-get install -y postgresql-15-pgq3`, or leave it out with --system",
    )?;
    login.execute(include_str!("../../sql/pgq.sql")).await
}

pub async fn subscribe(url: &str, tally: Arc<Tally>) -> Result<Reading> {
    let ticked = Arc::new(Notify::new());
    // The ticker runs from now on, so that a backlog is cut into batches as it is written.
    let ticker = tokio::spawn(tick(PgConnection::connect(url).await?, ticked.clone()));
    let mut connection = PgConnection::connect(url).await?;
    // Every batch has a query of its own, which should neither be compiled nor sort on disk.
    connection
        .execute("SET jit = off; SET work_mem = '64MB'")
        .await?;
    Ok(Box::pin(async move {
        tokio::select! {
            result = ticker => result?,
            result = consume(connection, &ticked, &tally) => result,
        }
    }))
}

async fn tick(mut connection: PgConnection, ticked: Arc<Notify>) -> Result<()> {
    let mut period = interval(TICK);
    period.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        period.tick().await;
        let tick: Option<i64> = sqlx::query_scalar("SELECT pgq.ticker('orders')")
            .fetch_one(&mut connection)
            .await?;
        if tick.is_some() {
            ticked.notify_one();
        }
    }
}

async fn consume(mut connection: PgConnection, ticked: &Notify, tally: &Tally) -> Result<()> {
    const NEXT: &str = "SELECT batch, pgq.batch_event_sql(batch)
                        FROM pgq.next_batch('orders', 'bench') AS batch WHERE batch IS NOT NULL";
    loop {
        match sqlx::query_as::<_, (i64, String)>(NEXT)
            .fetch_optional(&mut connection)
            .await?
        {
            Some((batch, events)) => {
                read_batch(&mut connection, &events, tally).await?;
                sqlx::query("SELECT pgq.finish_batch($1)")
                    .bind(batch)
                    .execute(&mut connection)
                    .await?;
            }
            None => ticked.notified().await,
        }
    }
}

/// Runs the batch's own query. `pgq.get_batch_events` would first copy every row through PL/pgSQL,
/// whereas these rows are decoded while the server is still sending.
async fn read_batch(connection: &mut PgConnection, events: &str, tally: &Tally) -> Result<()> {
    let sql = format!("SELECT ev_extra2, ev_data FROM ({events}) AS batch");
    let mut rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch(connection);
    while let Some(row) = rows.try_next().await? {
        let order = |column| -> Result<_> {
            let json: Option<&str> = row.try_get_unchecked(column)?;
            Ok(json.map(serde_json::from_str).transpose()?)
        };
        tally.change(order(0)?, order(1)?);
    }
    Ok(())
}
