//! A bulk write to one table does not hold up the listener's other streams.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use pgevents::{Overflow, PgEvent};
use pgevents_tests::{Item, next, soon};

use crate::counts::{LOAD_PAGE, calls};
use crate::meter;
use crate::support::*;

/// A page is then 10 events, and a stream can get events only from the listener's own reads.
fn small_pages() -> pgevents::ListenerBuilder {
    settings().buffer(10).overflow(Overflow::DropOldest)
}

#[tokio::test]
async fn other_streams_go_on_while_a_bulk_write_is_read() -> Result<()> {
    let db = database().await?;
    let (listener, mut items) = follow(&db, small_pages()).await?;
    let mut packs = Pack::events(&listener).await?;
    db.execute("INSERT INTO items SELECT generate_series(1, 100000); INSERT INTO packs VALUES (1)")
        .await?;
    next(&mut packs).await??;
    let mut late = soon(Pack::events(&listener)).await??;
    db.execute("INSERT INTO packs VALUES (2)").await?;
    for stream in [&mut packs, &mut late] {
        assert_eq!(next(stream).await??.row().map(|row| row.id), Some(2));
    }

    // The buffer has the newest items that were read, after the count of those it dropped.
    let newest = match next(&mut items).await? {
        Ok(event) => event,
        Err(_) => one(&mut items).await?,
    };
    assert!(newest.row().is_some_and(|row| row.id < 90_000));
    Ok(())
}

#[tokio::test]
async fn a_stream_that_opens_amid_a_backlog_gets_what_follows() -> Result<()> {
    let db = database().await?;
    let (listener, mut early) = follow(&db, settings().buffer(20)).await?;
    insert(&db, 1..=3000).await?;
    expect(&mut early, [1]).await?;
    let open = async {
        insert(&db, 3001..=3100).await?;
        let mut late = soon(Item::events(&listener)).await??;
        insert(&db, 3101..=3200).await?;
        expect(&mut late, 3101..=3200).await
    };
    tokio::try_join!(open, expect(&mut early, 2..=3200)).map(drop)
}

#[tokio::test]
async fn a_thousand_streams_share_the_reading_of_a_bulk_write() -> Result<()> {
    let db = meter::database().await?;
    let listener = listen(&db, settings()).await?;
    let opening = futures::stream::iter(0..1000).map(|_| Item::events(&listener).into_future());
    let mut streams: Vec<_> = opening.buffer_unordered(8).try_collect().await?;
    insert(&db, 1..=7000).await?;
    for items in streams.iter_mut().step_by(100) {
        expect(items, 1..=7000).await?;
    }
    assert_eq!(calls(&db.pool().await?, LOAD_PAGE).await?, 4);
    Ok(())
}
