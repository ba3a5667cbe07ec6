//! A listener in a process of its own. It prints `ready`, then the id of each changed item, and
//! ends with its standard input.

use anyhow::{Context, Result};
use futures::TryStreamExt;
use pgevents::{Listener, PgEvent};
use pgevents_tests::Item;
use sqlx::PgPool;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    std::thread::spawn(|| {
        std::io::stdin().lines().for_each(drop);
        std::process::exit(0)
    });
    let pool = PgPool::connect(&std::env::var("DATABASE_URL")?).await?;
    let listener = Listener::connect(&pool).await?;
    let mut items = Item::events(&listener).await?;
    println!("ready");
    while let Some(event) = items.try_next().await? {
        println!("{}", event.row().context("no row")?.id);
    }
    Ok(())
}
