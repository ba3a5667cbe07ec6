//! Keeping leases and giving batches back, whatever else is going on.

use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use pgevents::{Event, Listener, PgEvent};
use pgevents_tests::{Fixture, Item, Log, eventually, soon};
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgConnection, PgPool};
use tokio::sync::Notify;

use crate::support::{NEVER, consume, consumer, finish, insert, settled, stats};

const SHORT_LEASE: Duration = Duration::from_millis(300);

/// Takes the consumer's lock until the transaction ends.
async fn lock_consumer(tx: &mut PgConnection, name: &str) -> Result<()> {
    sqlx::query("SELECT pgevents.replay($1)")
        .bind(name)
        .execute(tx)
        .await?;
    Ok(())
}

async fn someone_waits_for_a_lock(f: &Fixture) -> Result<bool> {
    f.scalar(
        "SELECT count(*) > 0 FROM pg_stat_activity
         WHERE datname = current_database() AND wait_event = 'advisory'",
    )
    .await
}

/// Returns once the consumer's lease has been renewed twice.
async fn renewed(f: &Fixture, name: &str) -> Result<()> {
    for _ in 0..2 {
        let before = stats(f, name).await?.last_seen;
        eventually(async || Ok(stats(f, name).await?.last_seen > before)).await?;
    }
    Ok(())
}

/// Starts a consumer whose handler never returns, and waits until it has an event.
async fn keep_busy(
    listener: &Listener,
    name: &str,
) -> Result<tokio::task::JoinHandle<pgevents::Result<()>>> {
    let mut consumer = Item::consumer(listener, name)
        .start(pgevents::Start::Oldest)
        .lease(SHORT_LEASE)
        .timeout(NEVER)
        .await?;
    let (called, mut calls) = tokio::sync::mpsc::unbounded_channel();
    let handler = async move |_: Event<Item>| {
        called.send(())?;
        std::future::pending::<Result<()>>().await
    };
    let running = tokio::spawn(async move { consumer.run_at_least_once(handler).await });
    soon(calls.recv()).await?;
    Ok(running)
}

#[tokio::test]
async fn closing_during_a_fetch_costs_no_attempt() -> Result<()> {
    let f = Fixture::items().await?;
    let mut first = consumer(&f.listener).await?;
    insert(&f, 1, 2).await?;
    let mut holder = f.pool.begin().await?;
    lock_consumer(&mut holder, "c").await?;
    // The call is left waiting, and never polled again.
    let mut receiving = Box::pin(first.receive());
    assert!((&mut receiving).now_or_never().is_none());
    eventually(async || someone_waits_for_a_lock(&f).await).await?;

    assert!(f.listener.close().now_or_never().is_none());
    holder.rollback().await?;
    soon(f.listener.close()).await?;
    let listener = Listener::connect(&f.pool).await?;
    let events = consume(&mut consumer(&listener).await?, 2).await?;
    assert_eq!(events[0].meta().attempt, 1);
    Ok(())
}

#[tokio::test]
async fn renewals_follow_the_pools_new_connect_options() -> Result<()> {
    let f = Fixture::items().await?;
    let pool = f.db.pool().await?;
    let listener = Listener::connect(&pool).await?;
    insert(&f, 1, 1).await?;
    f.sql("ALTER ROLE CURRENT_USER PASSWORD 'rotated'").await?;
    for pool in [&pool, &f.pool] {
        pool.set_connect_options(f.db.options().password("rotated"));
    }
    let _busy = keep_busy(&listener, "c").await?;
    renewed(&f, "c").await
}

#[tokio::test]
async fn a_lock_on_one_consumer_holds_up_no_renewal_of_another() -> Result<()> {
    let f = Fixture::items().await?;
    insert(&f, 1, 1).await?;
    let _busy = [
        keep_busy(&f.listener, "locked").await?,
        keep_busy(&f.listener, "c").await?,
    ];
    let mut holder = f.pool.begin().await?;
    lock_consumer(&mut holder, "locked").await?;
    eventually(async || someone_waits_for_a_lock(&f).await).await?;
    renewed(&f, "c").await?;

    // Had the renewals waited, they would have come only after the blocked one was given up.
    let blocked = "SELECT count(*) FROM pg_stat_activity
                   WHERE datname = current_database() AND wait_event = 'advisory'";
    assert_eq!(f.scalar::<i64>(blocked).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_renewal_that_meets_the_end_of_its_batch_logs_no_warning() -> Result<()> {
    let log = Log::capture()?;
    let f = Fixture::items().await?;
    let mut consumer = consumer(&f.listener).lease(SHORT_LEASE).await?;
    insert(&f, 1, 1).await?;
    let running = consumer.run(async |_, tx| {
        lock_consumer(tx, "c").await?;
        eventually(async || someone_waits_for_a_lock(&f).await).await
    });
    finish(&f, running).await?;
    soon(f.listener.close()).await?;
    assert_eq!(
        log.count("the batch is settled")? + log.count("on-release")?,
        0
    );
    Ok(())
}

/// As under `#[sqlx::test]`, whose pools draw on the permits of one that all tests share.
#[tokio::test]
async fn a_listener_takes_no_permit_from_its_pools_parent() -> Result<()> {
    let f = Fixture::items().await?;
    let small = || {
        PgPoolOptions::new()
            .max_connections(2)
            .acquire_timeout(Duration::from_secs(5))
    };
    let parent = small().connect_lazy_with(f.db.options());
    let pool: PgPool = small()
        .max_connections(1)
        .parent(parent.clone())
        .connect_lazy_with(f.db.options());
    let listener = Listener::connect(&pool).await?;
    let mut consumer = consumer(&listener).lease(SHORT_LEASE).await?;
    insert(&f, 1, 1).await?;
    let done = Notify::new();
    let running = consumer.run(async |_, _| {
        done.notified().await;
        anyhow::Ok(())
    });
    let check = async {
        renewed(&f, "c").await?;
        parent.acquire().await?;
        done.notify_one();
        settled(&f, "c").await
    };
    tokio::select! {
        outcome = running => anyhow::bail!("the loop ended with {outcome:?}"),
        outcome = check => outcome,
    }
}
