//! PgBouncer in transaction mode.

use std::fs;

use anyhow::Result;
use pgevents::{Action, Listener, PgEvent};
use pgevents_testdb::{Database, PgBouncer};
use pgevents_tests::{Item, eventually, take};

use crate::support::*;

/// Reads live, from a position, after an overflow and from the current rows.
async fn read_in_every_way(db: &Database, listener: &Listener) -> Result<()> {
    let mut live = Item::events(listener).await?;
    insert(db, 1..=1).await?;
    let position = one(&mut live).await?.position();
    insert(db, 2..=5000).await?;
    settle(listener).await?;
    expect(&mut live, 2..=5000).await?;
    expect(&mut Item::events(listener).after(position).await?, 2..=5000).await?;
    let mut rows = Item::events(listener).with_current_rows().await?;
    assert_eq!(take(&mut rows, 5001).await?[5000].action(), Action::Ready);
    Ok(())
}

async fn nothing_is_left_behind(db: &Database) -> Result<()> {
    let open = "SELECT count(*) FROM pg_stat_activity
                WHERE datname = current_database() AND state LIKE 'idle in%'";
    eventually(async || Ok(lockers(db).await? == 0 && scalar::<i64>(db, open).await? == 0)).await
}

#[tokio::test]
async fn behind_a_pooler_the_listener_polls_says_so_once_and_takes_no_lock() -> Result<()> {
    let log = tempfile::NamedTempFile::new()?;
    let logger = tracing_subscriber::fmt()
        .with_writer(log.reopen()?)
        .finish();
    let _logging = tracing::subscriber::set_default(logger);
    let db = database().await?;
    let Some(pooler) = PgBouncer::start(&db)? else {
        return Ok(());
    };
    let listener = listen(&pooler, settings().buffer(500)).await?;
    read_in_every_way(&db, &listener).await?;
    assert_eq!(lockers(&db).await?, 0);
    assert_eq!(fs::read_to_string(&log)?.matches("PgBouncer").count(), 1);
    listener.close().await;
    nothing_is_left_behind(&db).await
}

#[tokio::test]
async fn a_direct_connection_has_the_bell_beside_a_pooler() -> Result<()> {
    let db = database().await?;
    let Some(pooler) = PgBouncer::start(&db)? else {
        return Ok(());
    };
    let direct = settings().buffer(500).direct_connection(db.options());
    let listener = listen(&pooler, direct).await?;
    read_in_every_way(&db, &listener).await?;
    assert_eq!(lockers(&db).await?, 1);
    listener.close().await;
    nothing_is_left_behind(&db).await
}
