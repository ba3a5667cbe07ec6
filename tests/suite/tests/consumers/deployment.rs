//! Small pools, poolers, restarts and idleness.

use std::time::Duration;

use anyhow::{Result, ensure};
use pgevents::{Error, Listener};
use pgevents_testdb::{PgBouncer, Server};
use pgevents_tests::{Fixture, eventually, soon};
use sqlx::postgres::PgPoolOptions;

use crate::ledger;
use crate::support::{Watched, consume, consumer, finish, id, ids, insert, keep_ledger, settled};

/// Takes a consumer through a failure, a drop, a commit, an error and a timeout.
async fn works_through(f: &Fixture, listener: &Listener, first: i64) -> Result<()> {
    let mut consumer = consumer(listener).timeout(Duration::from_secs(1)).await?;
    insert(f, first, first).await?;
    let (events, tx) = soon(consumer.receive()).await??;
    tx.fail(events[0].meta(), "no good").await?;
    drop(soon(consumer.receive()).await??);
    let (events, mut tx) = soon(consumer.receive()).await??;
    ledger::apply(&mut tx, &events[0]).await?;
    tx.commit().await?;

    insert(f, first + 1, first + 99).await?;
    let running = consumer.run(async |event, tx| {
        ledger::apply(tx, &event).await?;
        if event.meta().attempt == 1 && id(&event) == first + 50 {
            sqlx::raw_sql("SELECT pg_sleep(3600)").execute(tx).await?;
        }
        ensure!(event.meta().attempt > 1 || id(&event) % 30 != 0);
        Ok(())
    });
    finish(f, running).await?;
    soon(listener.close()).await?;
    ledger::assert_exact(f).await
}

#[tokio::test]
async fn a_pool_of_one_is_enough() -> Result<()> {
    let f = ledger::fixture().await?;
    let pool = PgPoolOptions::new()
        .max_connections(1)
        .connect_with(f.db.options())
        .await?;
    works_through(&f, &Listener::connect(&pool).await?, 1).await
}

#[tokio::test]
async fn consumers_work_through_pgbouncer_with_and_without_a_direct_connection() -> Result<()> {
    let f = ledger::fixture().await?;
    let Some(pooler) = PgBouncer::start(&f.db)? else {
        return Ok(());
    };
    let pool = pooler.pool().await?;
    works_through(&f, &Listener::connect(&pool).await?, 1).await?;
    let direct = Listener::builder().direct_connection(f.db.options());
    works_through(&f, &direct.connect(&pool).await?, 101).await
}

#[tokio::test]
async fn closing_the_pool_ends_receive_and_run() -> Result<()> {
    let f = ledger::fixture().await?;
    let pool = f.db.pool().await?;
    let listener = Listener::connect(&pool).await?;
    let running = keep_ledger(consumer(&listener).await?);
    let mut waiting = consumer(&listener).await?;
    insert(&f, 1, 3).await?;
    settled(&f, "c").await?;
    let (received, ()) = soon(async { tokio::join!(waiting.receive(), pool.close()) }).await?;
    assert!(matches!(received, Err(Error::Closed)));
    soon(running).await???;
    ledger::assert_exact(&f).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_restart_and_a_crash_amid_a_backlog_leave_an_exact_ledger() -> Result<()> {
    let mut server = Server::builder().start()?;
    let f = Fixture::on(server.database().await?).await?;
    let f = ledger::added(f.with_items().await?).await?;
    let builder =
        Listener::builder().backoff(Duration::from_millis(20), Duration::from_millis(200));
    let listener = builder.connect(&f.pool).await?;
    let _running = keep_ledger(consumer(&listener).batch_size(20).await?);
    for (round, crash) in [(0, false), (1, true)] {
        insert(&f, round * 500 + 1, round * 500 + 500).await?;
        let begun = format!("SELECT count(*) > {} FROM applied", round * 500);
        eventually(async || f.scalar(&begun).await).await?;
        if crash { server.crash() } else { server.stop() }?;
        server.start()?;
        settled(&f, "c").await?;
    }
    ledger::assert_exact(&f).await
}

#[tokio::test]
async fn an_idle_consumer_makes_no_queries_and_no_wal() -> Result<()> {
    let server = Server::builder().setting("autovacuum", "off").start()?;
    let f = Fixture::on(server.database().await?)
        .await?
        .with_items()
        .await?;
    f.listener.close().await;
    let watched = Watched::connect(&f.db).await?;
    let mut consumer = consumer(&watched.listener).await?;
    insert(&f, 1, 1).await?;
    consume(&mut consumer, 1).await?;
    let waiting = tokio::spawn(async move { consume(&mut consumer, 1).await });

    let wal = async || {
        f.scalar::<String>("SELECT pg_current_wal_insert_lsn()::text")
            .await
    };
    eventually(async || {
        let before = wal().await?;
        Ok(watched.rests().await? && wal().await? == before)
    })
    .await?;
    insert(&f, 2, 2).await?;
    assert_eq!(ids(&soon(waiting).await???), [2]);
    Ok(())
}
