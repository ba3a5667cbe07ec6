//! PgBouncer in transaction mode.

use anyhow::Result;
use pgevents::{Action, Listener, PgEvent};
use pgevents_testdb::{Database, PgBouncer};
use pgevents_tests::{Item, Log, eventually, take};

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
    let log = Log::capture()?;
    let db = database().await?;
    let Some(pooler) = PgBouncer::start(&db)? else {
        return Ok(());
    };
    let listener = listen(&pooler, settings().buffer(500)).await?;
    read_in_every_way(&db, &listener).await?;
    assert_eq!(lockers(&db).await?, 0);
    assert_eq!(log.count("PgBouncer")?, 1);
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

#[tokio::test]
async fn the_rings_of_writers_do_not_hide_a_pooler() -> Result<()> {
    const LISTENERS: usize = 12;
    let log = Log::capture()?;
    let db = database().await?;
    let Some(pooler) = PgBouncer::start(&db)? else {
        return Ok(());
    };
    let mut writer = db.connect().await?;
    run(&mut writer, "SET synchronous_commit = off").await?;
    let ringing = async {
        let burst =
            "DO $$ BEGIN FOR i IN 1..200 LOOP NOTIFY pgevents, '1'; COMMIT; END LOOP; END $$";
        loop {
            run(&mut writer, burst).await?;
        }
    };
    let connecting = (0..LISTENERS).map(|_| listen(&pooler, settings()));
    tokio::select! {
        failure = ringing => return failure,
        listeners = futures::future::try_join_all(connecting) => drop(listeners?),
    }
    assert_eq!(log.count("PgBouncer")?, LISTENERS);
    Ok(())
}
