//! The `run` loops.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use pgevents::{Error, PgEvent, admin};
use pgevents_tests::{Fixture, eventually, soon};
use sqlx::PgConnection;
use tokio::sync::mpsc;

use crate::ledger;
use crate::support::{
    NEVER, Packed, consume, consumer, finish, id, ids, insert, keep_ledger, packed, stats,
};

/// Runs over the rows 1 to 5, of which 3 always meets `fault`. Returns its dead letter's error.
async fn fails_alone(
    mut fault: impl AsyncFnMut(&mut PgConnection) -> Result<()>,
    timeout: Duration,
) -> Result<String> {
    let f = ledger::fixture().await?;
    f.sql("CREATE TABLE lines (item bigint REFERENCES ledger DEFERRABLE INITIALLY DEFERRED)")
        .await?;
    let mut consumer = consumer(&f.listener)
        .max_attempts(2)
        .timeout(timeout)
        .await?;
    insert(&f, 1, 5).await?;
    let running = consumer.run(async |event, tx| {
        ledger::apply(tx, &event).await?;
        if id(&event) == 3 {
            fault(tx).await
        } else {
            Ok(())
        }
    });
    finish(&f, running).await?;

    assert_eq!(ledger::ids(&f).await?, [1, 2, 4, 5]);
    assert_eq!(f.scalar::<i64>("SELECT count(*) FROM applied").await?, 4);
    let mut letters = admin::dead_letters(&f.pool, "c", 0, 10).await?;
    assert_eq!((letters.len(), letters[0].attempts), (1, 2));
    Ok(letters.remove(0).error)
}

async fn execute(tx: &mut PgConnection, sql: &'static str) -> Result<()> {
    sqlx::query(sql).execute(tx).await?;
    Ok(())
}

#[tokio::test]
async fn an_error_rolls_back_its_event_alone() -> Result<()> {
    assert_eq!(
        fails_alone(async |_| bail!("no good"), NEVER).await?,
        "no good"
    );
    Ok(())
}

#[tokio::test]
async fn failed_sql_rolls_back_its_event_alone() -> Result<()> {
    let error = fails_alone(async |tx| execute(tx, "SELECT 1 / 0").await, NEVER).await?;
    assert!(error.contains("division by zero"), "{error}");
    Ok(())
}

#[tokio::test]
async fn failed_sql_counts_even_if_the_handler_swallows_it() -> Result<()> {
    let error = fails_alone(
        async |tx| execute(tx, "SELECT 1 / 0").await.or(Ok(())),
        NEVER,
    )
    .await?;
    assert!(error.contains("returned Ok"), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_panic_rolls_back_its_event_alone() -> Result<()> {
    let error = fails_alone(async |_| panic!("on purpose"), NEVER).await?;
    assert_eq!(error, "the handler panicked: on purpose");
    Ok(())
}

#[tokio::test]
async fn a_timeout_amid_a_query_rolls_back_its_event_alone() -> Result<()> {
    let error = fails_alone(
        async |tx| execute(tx, "SELECT pg_sleep(3600)").await,
        Duration::from_secs(1),
    )
    .await?;
    assert!(error.contains("timed out"), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_deferred_constraint_fails_only_the_event_that_broke_it() -> Result<()> {
    let error = fails_alone(
        async |tx| execute(tx, "INSERT INTO lines VALUES (99)").await,
        NEVER,
    )
    .await?;
    assert!(error.contains("lines_item_fkey"), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_commit_that_always_fails_with_a_passing_kind_of_error_still_uses_up_attempts()
-> Result<()> {
    let refuse = "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE serialization_failure; END';
        CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON lines INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION refuse();
        INSERT INTO lines VALUES (NULL)";
    let error = fails_alone(
        async |tx| Ok(sqlx::raw_sql(refuse).execute(tx).await.map(drop)?),
        NEVER,
    )
    .await?;
    assert!(error.contains("serialization_failure"), "{error}");
    Ok(())
}

#[tokio::test]
async fn an_event_that_ends_its_connection_fails_alone() -> Result<()> {
    let error = fails_alone(
        async |tx| execute(tx, "SELECT pg_terminate_backend(pg_backend_pid())").await,
        NEVER,
    )
    .await?;
    assert!(error.contains("terminating connection"), "{error}");
    Ok(())
}

#[tokio::test]
async fn retries_amid_packs_keep_each_rows_order() -> Result<()> {
    let f = ledger::added(packed().await?).await?;
    let builder = Packed::consumer(&f.listener, "c").batch_size(150);
    let mut consumer = builder.retry_delay(Duration::from_millis(20)).await?;
    insert(&f, 1, 100).await?;
    f.sql("UPDATE items SET value = 1; UPDATE items SET id = id + 100; DELETE FROM items WHERE id % 2 = 0").await?;
    let running = consumer.run(async |event, tx| {
        ledger::apply(tx, &event).await?;
        ensure!(event.meta().attempt > 1 || event.row().is_some_and(|row| row.id % 70 != 0));
        Ok(())
    });
    finish(&f, running).await?;
    ledger::assert_exact(&f).await
}

#[tokio::test]
async fn a_retry_and_a_gap_in_one_batch_double_no_effect() -> Result<()> {
    let f = ledger::fixture().await?;
    let mut consumer = consumer(&f.listener).await?;
    f.sql(
        "INSERT INTO items VALUES (1), (2); UPDATE items SET value = 1 WHERE id = 1;
         SELECT pgevents.append_gap(id, 'a test') FROM pgevents.streams",
    )
    .await?;
    let running = consumer.run(async |event, tx| {
        ensure!(id(&event) == 2 || event.meta().attempt > 1);
        ledger::apply(tx, &event).await
    });
    finish(&f, running).await?;
    assert_eq!(f.scalar::<i64>("SELECT count(*) FROM applied").await?, 3);
    assert_eq!(stats(&f, "c").await?.dead_letters, 1);
    Ok(())
}

#[tokio::test]
async fn closing_lets_the_event_in_hand_commit_and_gives_back_the_rest() -> Result<()> {
    let f = ledger::fixture().await?;
    let mut first = consumer(&f.listener).await?;
    insert(&f, 1, 5).await?;
    let listener = f.listener.clone();
    let running = first.run(async |event, tx| {
        if id(&event) == 2 {
            assert!(futures::FutureExt::now_or_never(listener.close()).is_none());
        }
        ledger::apply(tx, &event).await
    });
    soon(running).await??;
    soon(f.listener.close()).await?;
    assert_eq!(ledger::ids(&f).await?, [1, 2]);

    let listener = pgevents::Listener::connect(&f.pool).await?;
    let rest = consume(&mut consumer(&listener).await?, 1).await?;
    assert_eq!((ids(&rest), rest[0].meta().attempt), (vec![3, 4, 5], 1));
    Ok(())
}

#[tokio::test]
async fn a_slow_handler_keeps_its_lease() -> Result<()> {
    let f = ledger::fixture().await?;
    f.sql("CREATE TABLE slow ()").await?;
    let mut slow = consumer(&f.listener).lease(Duration::from_secs(2)).await?;
    insert(&f, 1, 1).await?;
    let mut calls = 0;
    let running = slow.run(async |event, tx| {
        calls += 1;
        let rival = keep_ledger(consumer(&f.listener).await?);
        let first_end = std::time::SystemTime::now() + Duration::from_secs(2);
        // Until a renewal comes after the first lease would have ended, or the rival takes over.
        eventually(async || {
            let outlived = stats(&f, "c").await?.last_seen > Some(first_end);
            Ok(outlived || ledger::ids(&f).await? == [1])
        })
        .await?;
        rival.abort();
        ledger::apply(tx, &event).await?;
        execute(tx, "INSERT INTO slow DEFAULT VALUES").await
    });
    finish(&f, running).await?;
    assert_eq!(
        (calls, f.scalar::<i64>("SELECT count(*) FROM slow").await?),
        (1, 1)
    );
    ledger::assert_exact(&f).await
}

#[tokio::test]
async fn a_loop_ends_with_an_error_when_its_consumer_is_removed() -> Result<()> {
    let f = ledger::fixture().await?;
    let running = keep_ledger(consumer(&f.listener).await?);
    admin::remove_consumer(&f.pool, "c").await?;
    assert!(matches!(soon(running).await??, Err(Error::Setup { .. })));
    Ok(())
}

#[tokio::test]
async fn at_least_once_holds_no_connection_and_retries_in_order() -> Result<()> {
    let f = Fixture::items().await?;
    let pool = sqlx::postgres::PgPoolOptions::new()
        .max_connections(1)
        .connect_with(f.db.options())
        .await?;
    let listener = pgevents::Listener::connect(&pool).await?;
    let mut consumer = consumer(&listener).await?;
    f.sql("INSERT INTO items VALUES (1), (2), (3); UPDATE items SET value = 1 WHERE id = 1")
        .await?;
    let (handled, mut log) = mpsc::unbounded_channel();
    let running = tokio::spawn(async move {
        let handler = async move |event: pgevents::Event<pgevents_tests::Item>| {
            drop(pool.acquire().await?);
            let row = event.row().map(|row| (row.id, row.value));
            match (row, event.meta().attempt) {
                (Some((1, 0)), 1) => bail!("no good"),
                (Some((3, 0)), 1) => panic!("on purpose"),
                _ => Ok(handled.send(row)?),
            }
        };
        consumer.run_at_least_once(handler).await
    });
    crate::support::settled(&f, "c").await?;
    listener.close().await;
    soon(running).await???;

    let mut rows = Vec::new();
    log.recv_many(&mut rows, 10).await;
    assert_eq!(rows[0], Some((2, 0)));
    rows.sort_by_key(|row| row.map(|(id, _)| id));
    assert_eq!(rows, [(1, 0), (1, 1), (2, 0), (3, 0)].map(Some));
    Ok(())
}
