//! A consumer process for tests to kill: `worker [FATAL_ID]`, with `DATABASE_URL` set.
//!
//! It passes each event of the consumer `ledger` to the SQL function `apply`, fails some first
//! attempts, and dies on meeting the row `FATAL_ID`. It ends when its standard input does.

use std::time::Duration;
use std::{env, io, process, thread};

use anyhow::{Result, ensure};
use pgevents::{Listener, PgEvent};
use pgevents_tests::Item;
use sqlx::PgPool;
use sqlx::types::Json;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(0);
    });
    let fatal: Option<i64> = env::args().nth(1).map(|id| id.parse()).transpose()?;
    let pool = PgPool::connect(&env::var("DATABASE_URL")?).await?;
    let listener = Listener::builder()
        .poll_interval(Duration::from_millis(100))
        .connect(&pool)
        .await?;
    let mut consumer = Item::consumer(&listener, "ledger").batch_size(16).await?;
    consumer
        .run(async move |event, tx| {
            sqlx::query("SELECT apply($1)")
                .bind(Json(&event))
                .execute(tx)
                .await?;
            // Most kills should fall between a write and its commit.
            tokio::time::sleep(Duration::from_millis(1)).await;
            let Some(row) = event.row() else {
                return Ok(());
            };
            if Some(row.id) == fatal {
                process::exit(3);
            }
            ensure!(row.value % 23 != 22 || event.meta().attempt > 1, "bad luck");
            Ok(())
        })
        .await?;
    Ok(())
}
