//! Several instances of one consumer.

use std::time::Duration;

use anyhow::Result;
use pgevents::{Error, Listener, PgEvent};
use pgevents_testdb::Proxy;
use pgevents_tests::{Fixture, eventually, soon};

use crate::ledger;
use crate::support::{
    NEVER, Watched, consume, consumer, finish, ids, insert, keep_ledger, settled,
};

const BRIEF: Duration = Duration::from_millis(300);

#[tokio::test]
async fn the_late_ack_of_an_owner_that_was_cut_off_is_refused() -> Result<()> {
    let f = ledger::fixture().await?;
    let proxy = Proxy::start(&f.db)?;
    let far = Listener::connect(&f.db.via(proxy.port())?.pool().await?).await?;
    let mut owner = consumer(&far).lease(BRIEF).await?;
    insert(&f, 1, 3).await?;
    let (_, mut tx) = soon(owner.receive()).await??;
    sqlx::query("INSERT INTO applied VALUES (gen_random_uuid())")
        .execute(&mut *tx)
        .await?;
    proxy.freeze();

    let _heir = keep_ledger(consumer(&f.listener).await?);
    settled(&f, "c").await?;
    proxy.thaw();
    assert!(matches!(tx.commit().await, Err(Error::LeaseLost)));
    ledger::assert_exact(&f).await
}

#[tokio::test]
async fn a_paused_owner_whose_transaction_blocks_the_new_one_is_evicted() -> Result<()> {
    let f = ledger::fixture().await?;
    let mut owner = consumer(&f.listener).lease(BRIEF).await?;
    insert(&f, 1, 3).await?;
    let (events, mut tx) = soon(owner.receive()).await??;
    ledger::apply(&mut tx, &events[0]).await?;

    let mut heir = consumer(&f.listener).await?;
    finish(
        &f,
        heir.run(async |event, tx| ledger::apply(tx, &event).await),
    )
    .await?;
    assert!(tx.commit().await.is_err());
    ledger::assert_exact(&f).await
}

#[tokio::test]
async fn an_owner_that_outstays_its_lease_commits_if_no_one_took_over() -> Result<()> {
    let f = Fixture::items().await?;
    let mut owner = consumer(&f.listener)
        .lease(Duration::from_millis(1))
        .await?;
    insert(&f, 1, 1).await?;
    let (_, tx) = soon(owner.receive()).await??;
    eventually(async || {
        f.scalar("SELECT (leases[1]).expires_at < now() FROM pgevents.cursors")
            .await
    })
    .await?;
    tx.commit().await?;
    settled(&f, "c").await
}

#[tokio::test]
async fn partitions_are_worked_on_at_once_and_share_no_key() -> Result<()> {
    let f = Fixture::items().await?;
    consumer(&f.listener).partitions(3).await?;
    insert(&f, 1, 60).await?;
    f.sql("UPDATE items SET value = 1").await?;
    let (mut open, mut all) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let (events, tx) = soon(consumer(&f.listener).await?.receive()).await??;
        let ids = ids(&events);
        let (inserted, updated) = ids.split_at(ids.len() / 2);
        assert_eq!(inserted, updated);
        all.extend_from_slice(inserted);
        open.push(tx);
    }
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(1..=60));
    futures::future::try_join_all(open.into_iter().map(|tx| tx.commit())).await?;
    settled(&f, "c").await
}

#[tokio::test]
async fn an_instance_rests_while_a_batch_from_before_new_partitions_is_out() -> Result<()> {
    let f = Fixture::items().await?;
    let mut old = consumer(&f.listener).await?;
    insert(&f, 1, 2).await?;
    let (events, tx) = soon(old.receive()).await??;
    tx.fail(events[0].meta(), "no good").await?;
    // The retry falls due while the other event is out.
    f.sql("UPDATE pgevents.queue SET due = now() + '1 day' WHERE due IS NOT NULL")
        .await?;
    let (_, tx) = soon(old.receive()).await??;
    f.sql("UPDATE pgevents.queue SET due = now() WHERE due IS NOT NULL")
        .await?;

    let watched = Watched::connect(&f.db).await?;
    let mut new = consumer(&watched.listener).partitions(4).await?;
    let waiting = tokio::spawn(async move { consume(&mut new, 1).await });
    eventually(async || watched.rests().await).await?;
    tx.commit().await?;
    assert_eq!(ids(&soon(waiting).await???), [1]);
    Ok(())
}

#[tokio::test]
async fn a_waiting_instance_is_woken_without_a_heartbeat() -> Result<()> {
    let f = Fixture::items().await?;
    let mut owner = consumer(&f.listener).await?;
    let listener = Listener::builder()
        .poll_interval(NEVER)
        .connect(&f.pool)
        .await?;
    let mut other = consumer(&listener).retry_delay(BRIEF).await?;
    insert(&f, 1, 1).await?;
    let (events, tx) = soon(owner.receive()).await??;
    let (retried, ()) = tokio::try_join!(consume(&mut other, 1), async {
        tokio::time::sleep(BRIEF).await;
        Ok(tx.fail(events[0].meta(), "no good").await?)
    })?;
    assert_eq!(retried[0].meta().attempt, 2);
    Ok(())
}

#[tokio::test]
async fn partitions_need_a_key() -> Result<()> {
    let f = Fixture::new().await?;
    f.watch::<pgevents_tests::Item>("CREATE TABLE items (id bigint, value bigint)")
        .await?;
    let error = pgevents_tests::Item::consumer(&f.listener, "c")
        .partitions(2)
        .await
        .unwrap_err();
    assert!(error.to_string().contains("no primary key"), "{error}");

    f.sql(
        "SELECT pgevents.create_topic('t'); SELECT pgevents.subscribe('c', 't', partitions => 2)",
    )
    .await?;
    let call = r#"set_sources('c', '["public.items"]')"#;
    assert_eq!(crate::support::outcome(&f.pool, call).await?, "PE002");
    Ok(())
}
