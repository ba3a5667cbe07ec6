//! Streams that are read too slowly.

use anyhow::Result;
use futures::StreamExt;
use pgevents::{Error, Overflow, PgEvent};
use pgevents_tests::{Item, next, soon};

use crate::support::*;

#[tokio::test]
async fn an_unread_stream_holds_up_no_other_and_catches_up() -> Result<()> {
    let db = database().await?;
    let (listener, mut unread) = follow(&db, settings().buffer(1000)).await?;
    let mut read = Item::events(&listener).await?;
    tokio::try_join!(commit_each(&db, 1..=10_000), expect(&mut read, 1..=10_000))?;
    tokio::try_join!(
        commit_each(&db, 10_001..=12_000),
        expect(&mut unread, 1..=12_000)
    )?;
    insert(&db, 0..=0).await?;
    expect(&mut unread, [0]).await
}

#[tokio::test]
async fn drop_oldest_keeps_the_newest_and_counts_the_rest() -> Result<()> {
    let db = database().await?;
    let policy = settings().buffer(10).overflow(Overflow::DropOldest);
    let (listener, mut items) = follow(&db, policy).await?;
    insert(&db, 1..=47).await?;
    settle(&listener).await?;
    let lag = next(&mut items).await?;
    assert!(
        matches!(lag, Err(Error::Lagged { missed: 37, .. })),
        "{lag:?}"
    );
    expect(&mut items, 38..=47).await?;
    insert(&db, 48..=48).await?;
    expect(&mut items, [48]).await
}

#[tokio::test]
async fn disconnect_yields_the_buffer_then_an_error_and_ends() -> Result<()> {
    let db = database().await?;
    let policy = settings().buffer(10).overflow(Overflow::Disconnect);
    let (listener, mut items) = follow(&db, policy).await?;
    for ids in [1..=7, 8..=14] {
        insert(&db, ids).await?;
        settle(&listener).await?;
    }
    expect(&mut items, 1..=10).await?;
    let lag = next(&mut items).await?;
    assert!(
        matches!(lag, Err(Error::Lagged { missed: 4, .. })),
        "{lag:?}"
    );
    assert!(soon(items.next()).await?.is_none());
    assert!(listener.health().borrow().is_up());
    Ok(())
}

#[derive(Debug, sqlx::FromRow, PgEvent)]
struct Blobs {
    id: i32,
    body: String,
}

#[tokio::test]
async fn a_buffer_is_bounded_in_bytes_and_large_rows_are_caught_up() -> Result<()> {
    let db = database().await?;
    db.execute(&format!(
        "CREATE TABLE blobs (id int, body text); {}",
        Blobs::TRIGGER_SQL
    ))
    .await?;
    let dropping = listen(&db, settings().overflow(Overflow::DropOldest)).await?;
    let keeping = listen(&db, settings()).await?;
    let (mut newest, mut all) = (
        Blobs::events(&dropping).await?,
        Blobs::events(&keeping).await?,
    );
    db.execute("INSERT INTO blobs SELECT generate_series(1, 9), repeat('x', 5 << 20)")
        .await?;
    // A new stream of the table opens only once the others have been handed its backlog.
    for listener in [&dropping, &keeping] {
        drop(soon(Blobs::events(listener)).await??);
    }

    // Six rows of 5 MiB fit in 32.
    let lag = next(&mut newest).await?.map(drop);
    assert!(
        matches!(lag, Err(Error::Lagged { missed: 3, .. })),
        "{lag:?}"
    );
    for id in 1..=9 {
        let event = next(&mut all).await??;
        assert_eq!(
            event.row().map(|row| (row.id, row.body.len())),
            Some((id, 5 << 20))
        );
    }
    Ok(())
}
