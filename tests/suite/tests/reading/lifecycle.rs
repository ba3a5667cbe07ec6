//! Starting and stopping a listener, and sharing its pool.

use std::time::Duration;

use anyhow::Result;
use futures::{FutureExt, StreamExt};
use pgevents::{Error, Health, Listener, PgEvent};
use pgevents_testdb::{Login, Proxy};
use pgevents_tests::{Item, eventually, soon, take};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

use crate::support::*;

async fn pool_of_one(login: &Login) -> Result<PgPool> {
    let options = PgPoolOptions::new().max_connections(1);
    Ok(options.connect_with(login.options()).await?)
}

#[tokio::test]
async fn close_ends_every_stream_and_frees_the_locks() -> Result<()> {
    fn movable<T: Send + Unpin + 'static>(stream: T) -> T {
        stream
    }
    let db = database().await?;
    let (listener, items) = follow(&db, settings()).await?;
    let waiting = tokio::spawn(movable(items).count());
    let mut unread = Item::events(&listener).with_current_rows().await?;
    soon(listener.close()).await?;
    assert_eq!(soon(waiting).await??, 0);
    assert!(soon(unread.next()).await?.is_none());
    assert!(matches!(*listener.health().borrow(), Health::Closed));
    assert!(matches!(Item::events(&listener).await, Err(Error::Closed)));
    soon(listener.close()).await?;
    eventually(async || Ok(lockers(&db).await? == 0)).await
}

#[tokio::test]
async fn close_returns_while_the_socket_is_frozen() -> Result<()> {
    let db = database().await?;
    let proxy = Proxy::start(&db)?;
    let (listener, mut items) = follow(&proxy, settings()).await?;
    proxy.freeze();
    soon(listener.close()).await?;
    assert!(soon(items.next()).await?.is_none());
    Ok(())
}

#[tokio::test]
async fn closing_the_pool_closes_the_listener_even_amid_unread_backlogs() -> Result<()> {
    let db = database().await?;
    let pool = db.pool().await?;
    let listener = settings().buffer(1000).connect(&pool).await?;
    let mut behind = Item::events(&listener).await?;
    insert(&db, 1..=12_000).await?;
    settle(&listener).await?;
    expect(&mut behind, 1..=1001).await?;
    let rows = Item::events(&listener).with_current_rows().await?;

    soon(pool.close()).await?;
    soon(
        listener
            .health()
            .wait_for(|health| matches!(health, Health::Closed)),
    )
    .await??;
    for items in [behind, rows] {
        assert!(
            soon(items.collect::<Vec<_>>())
                .await?
                .iter()
                .all(Result::is_ok)
        );
    }
    assert!(matches!(Listener::connect(&pool).await, Err(Error::Closed)));
    Ok(())
}

#[tokio::test]
async fn a_listener_lives_as_long_as_its_last_stream() -> Result<()> {
    let db = database().await?;
    let (listener, mut items) = follow(&db, settings()).await?;
    let mut health = listener.health();
    drop(listener);
    insert(&db, 1..=1).await?;
    expect(&mut items, [1]).await?;
    drop(items);
    soon(health.wait_for(|health| matches!(health, Health::Closed))).await??;
    eventually(async || Ok(lockers(&db).await? == 0)).await
}

#[tokio::test]
async fn a_pool_of_one_is_enough_even_while_the_reader_holds_it() -> Result<()> {
    let db = database().await?;
    let pool = pool_of_one(&db).await?;
    let listener = Listener::builder().buffer(100).connect(&pool).await?;
    let mut items = Item::events(&listener).await?;
    run(&pool, "INSERT INTO items SELECT generate_series(1, 5000)").await?;
    let mut rows = Item::events(&listener).with_current_rows().await?;
    run(&pool, "INSERT INTO items VALUES (5001)").await?;
    take(&mut rows, 5001).await?;
    expect(&mut rows, [5001]).await?;

    let _held = pool.acquire().await?;
    expect(&mut items, 1..=5001).await
}

#[tokio::test]
async fn cancelling_next_at_any_point_loses_nothing_and_holds_no_connection() -> Result<()> {
    let db = database().await?;
    let pool = pool_of_one(&db).await?;
    let listener = settings().buffer(5).connect(&pool).await?;
    let mut items = Item::events(&listener).await?;
    insert(&db, 1..=20).await?;
    settle(&listener).await?;
    sweep(&db).await?;
    insert(&db, 21..=60).await?;

    // Through an overflow, a gap and catching up, the stream is left after each single poll.
    let mut seen = Vec::new();
    soon(async {
        while seen.last() != Some(&Some(60)) {
            if let Some(Some(item)) = items.next().now_or_never() {
                seen.push(item.ok().and_then(|event| Some(event.row()?.id)));
            }
            run(&pool, "SELECT 1").await?;
        }
        anyhow::Ok(())
    })
    .await??;
    let expected = (1..=5).map(Some).chain([None]).chain((21..=60).map(Some));
    assert_eq!(seen, Vec::from_iter(expected));
    Ok(())
}

#[tokio::test]
async fn bad_settings_are_refused_by_name_and_huge_ones_work() -> Result<()> {
    const SECOND: Duration = Duration::from_secs(1);
    let db = database().await?;
    let pool = db.pool().await?;
    for (name, builder) in [
        ("buffer", settings().buffer(0)),
        ("poll_interval", settings().poll_interval(Duration::ZERO)),
        (
            "cleanup_interval",
            settings().cleanup_interval(Duration::ZERO),
        ),
        ("backoff", settings().backoff(Duration::ZERO, SECOND)),
        ("backoff", settings().backoff(SECOND * 2, SECOND)),
    ] {
        let error = builder.connect(&pool).await.unwrap_err();
        assert!(
            matches!(&error, Error::Invalid { cause, .. } if cause.contains(name)),
            "{error}"
        );
    }

    let huge = settings()
        .buffer(usize::MAX)
        .backoff(SECOND, Duration::MAX)
        .retention(Duration::MAX)
        .cleanup_interval(Duration::MAX)
        .poll_interval(Duration::MAX);
    let (_listener, mut items) = follow(&db, huge).await?;
    insert(&db, 1..=1).await?;
    expect(&mut items, [1]).await
}
