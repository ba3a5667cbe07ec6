//! A consumer reads its next batch ahead, and uses it only if it is still the next.

use std::time::Duration;

use anyhow::Result;
use pgevents::{Consumer, Event, Listener, PgEvent, Start};
use pgevents_testdb::Database;
use pgevents_tests::{Item, consume, eventually, soon};
use sqlx::postgres::PgPoolOptions;

use crate::counts::{LOAD_PAGE, READ_PAGE, calls};
use crate::meter;
use crate::support::{Pack, insert, listen, settings};

async fn consumer(listener: &Listener) -> Result<Consumer<Event<Item>>> {
    let builder = Item::consumer(listener, "c").start(Start::Now);
    Ok(builder.batch_size(10).retry_delay(Duration::ZERO).await?)
}

/// A consumer with the items 1 to 95 before it, in one window.
async fn backlog() -> Result<(Database, Listener, Consumer<Event<Item>>)> {
    let db = meter::database().await?;
    let listener = listen(&db, settings()).await?;
    let consumer = consumer(&listener).await?;
    insert(&db, 1..=95).await?;
    Ok((db, listener, consumer))
}

fn ids(events: &[Event<Item>]) -> Vec<i64> {
    let rows = events.iter().filter_map(Event::row);
    rows.map(|row| row.id).collect()
}

async fn expect(
    consumer: &mut Consumer<Event<Item>>,
    expected: impl IntoIterator<Item = i64>,
) -> Result<()> {
    let expected = Vec::from_iter(expected);
    assert_eq!(ids(&consume(consumer, expected.len()).await?), expected);
    Ok(())
}

#[tokio::test]
async fn each_page_is_loaded_once_and_the_next_while_this_one_is_handled() -> Result<()> {
    let (db, _listener, mut consumer) = backlog().await?;
    let pool = db.pool().await?;
    let (first, tx) = soon(consumer.receive()).await??;
    eventually(async || Ok(calls(&pool, READ_PAGE).await? == 2)).await?;
    tx.commit().await?;
    assert_eq!(ids(&first), Vec::from_iter(1..=10));
    expect(&mut consumer, 11..=95).await?;
    insert(&db, 96..=96).await?;
    expect(&mut consumer, [96]).await?;
    assert_eq!(calls(&pool, READ_PAGE).await?, 9);
    assert_eq!(calls(&pool, LOAD_PAGE).await?, 11);
    Ok(())
}

#[tokio::test]
async fn a_page_that_is_no_longer_next_is_thrown_away() -> Result<()> {
    let (db, listener, mut first) = backlog().await?;
    let mut second = consumer(&listener).await?;
    expect(&mut first, 1..=10).await?;
    soon(first.receive()).await??.1.rollback().await?;
    expect(&mut first, 11..=20).await?;
    expect(&mut second, 21..=40).await?;
    expect(&mut first, 41..=50).await?;
    db.execute("SELECT pgevents.seek('c', 'now')").await?;
    insert(&db, 96..=96).await?;
    expect(&mut first, [96]).await
}

#[tokio::test]
async fn an_event_of_a_batch_that_was_read_ahead_can_fail() -> Result<()> {
    let (_db, _listener, mut consumer) = backlog().await?;
    expect(&mut consumer, 1..=10).await?;
    let (events, tx) = soon(consumer.receive()).await??;
    tx.fail(events[2].meta(), "not yet").await?;
    let rest = consume(&mut consumer, 85).await?;
    let retried = rest.iter().position(|event| event.meta().attempt == 2);
    assert_eq!(retried.map(|index| ids(&rest)[index]), Some(13));
    // The queue comes before the page that was held.
    let mut queued = ids(&rest[..10]);
    queued.sort_unstable();
    assert_eq!(queued, Vec::from_iter(11..=20));
    assert_eq!(ids(&rest[10..]), Vec::from_iter(21..=95));
    Ok(())
}

#[tokio::test]
async fn a_source_that_this_instance_lacks_is_not_skipped() -> Result<()> {
    let db = meter::database().await?;
    let listener = listen(&db, settings()).await?;
    let mut old = consumer(&listener).await?;
    db.execute(
        r#"SELECT pgevents.set_sources('c', '["public.items", "public.packs"]');
           INSERT INTO items SELECT generate_series(1, 15);
           INSERT INTO packs VALUES (1);
           INSERT INTO items SELECT generate_series(16, 25)"#,
    )
    .await?;
    expect(&mut old, 1..=25).await?;
    let new = listener.consumer("c").table::<Item>(|_| "item");
    let mut new = new.table::<Pack>(|_| "pack").await?;
    assert_eq!(consume(&mut new, 1).await?, ["pack"]);
    Ok(())
}

#[tokio::test]
async fn a_pool_of_one_is_enough() -> Result<()> {
    let db = meter::database().await?;
    let pool = PgPoolOptions::new().max_connections(1);
    let pool = pool.connect_with(db.options()).await?;
    let mut consumer = consumer(&settings().connect(&pool).await?).await?;
    insert(&db, 1..=95).await?;
    expect(&mut consumer, 1..=95).await?;
    assert_eq!(calls(&pool, LOAD_PAGE).await?, 10);
    Ok(())
}
