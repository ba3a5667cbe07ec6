//! `receive` and its transaction.

use std::time::Duration;

use anyhow::Result;
use pgevents::{Error, Listener, PgEvent, admin};
use pgevents_tests::{Fixture, Item, soon};

use crate::ledger;
use crate::support::{NEVER, Packed, consume, consumer, ids, insert, packed, stats};

#[tokio::test]
async fn an_ack_covers_only_its_batch_and_outlives_the_listener() -> Result<()> {
    let f = Fixture::items().await?;
    let mut first = consumer(&f.listener).batch_size(100).await?;
    insert(&f, 1, 105).await?;
    assert_eq!(ids(&consume(&mut first, 1).await?), Vec::from_iter(1..=100));
    f.listener.close().await;
    assert!(matches!(first.receive().await, Err(Error::Closed)));

    let mut second = consumer(&Listener::connect(&f.pool).await?).await?;
    assert_eq!(
        ids(&consume(&mut second, 1).await?),
        [101, 102, 103, 104, 105]
    );
    Ok(())
}

#[tokio::test]
async fn every_consumer_sees_every_commit_however_late_it_comes() -> Result<()> {
    let f = Fixture::items().await?;
    let mut consumers = [
        consumer(&f.listener).await?,
        Item::consumer(&f.listener, "other").await?,
    ];
    let mut late = f.pool.begin().await?;
    sqlx::query("INSERT INTO items VALUES (1)")
        .execute(&mut *late)
        .await?;
    f.sql("BEGIN; INSERT INTO items VALUES (2); ROLLBACK; INSERT INTO items VALUES (3)")
        .await?;
    for consumer in &mut consumers {
        assert_eq!(ids(&consume(consumer, 1).await?), [3]);
    }
    late.commit().await?;
    for consumer in &mut consumers {
        assert_eq!(ids(&consume(consumer, 1).await?), [1]);
    }
    Ok(())
}

#[tokio::test]
async fn a_batch_that_is_dropped_rolled_back_or_broken_comes_again_at_no_cost() -> Result<()> {
    let f = ledger::fixture().await?;
    let mut consumer = consumer(&f.listener).max_attempts(1).await?;
    insert(&f, 1, 3).await?;
    for ending in ["drop", "rollback", "broken", "commit"] {
        let (events, mut tx) = soon(consumer.receive()).await??;
        assert_eq!(ids(&events), [1, 2, 3]);
        for event in &events {
            assert_eq!(event.meta().attempt, 1);
            ledger::apply(&mut tx, event).await?;
        }
        match ending {
            "drop" => drop(tx),
            "rollback" => tx.rollback().await?,
            "broken" => {
                assert!(sqlx::query("SELECT 1 / 0").execute(&mut *tx).await.is_err());
                assert!(matches!(tx.commit().await, Err(Error::Database(_))));
            }
            _ => tx.commit().await?,
        }
    }
    ledger::assert_exact(&f).await
}

#[tokio::test]
async fn a_failed_event_holds_back_its_own_row_only() -> Result<()> {
    let f = Fixture::items().await?;
    let mut consumer = consumer(&f.listener).retry_delay(NEVER).await?;
    f.sql("INSERT INTO items VALUES (1), (2); UPDATE items SET value = 1 WHERE id = 1")
        .await?;
    let (events, tx) = soon(consumer.receive()).await??;
    tx.fail(events[0].meta(), "not now").await?;
    assert_eq!(ids(&consume(&mut consumer, 1).await?), [2]);

    f.sql("UPDATE items SET id = 7 WHERE id = 1; DELETE FROM items WHERE id = 7; INSERT INTO items VALUES (3)").await?;
    assert_eq!(ids(&consume(&mut consumer, 1).await?), [3]);
    let stats = stats(&f, "c").await?;
    assert_eq!((stats.pending, stats.retrying), (4, 1));
    Ok(())
}

#[tokio::test]
async fn an_event_keeps_its_id_through_its_attempts_and_then_frees_its_row() -> Result<()> {
    let f = Fixture::items().await?;
    let mut consumer = consumer(&f.listener).max_attempts(3).await?;
    f.sql("INSERT INTO items VALUES (1); UPDATE items SET value = 1")
        .await?;
    let mut id = None;
    for attempt in 1..=3 {
        let (events, tx) = soon(consumer.receive()).await??;
        let meta = events[0].meta();
        assert_eq!(
            (meta.attempt, meta.id),
            (attempt, *id.get_or_insert(meta.id))
        );
        tx.fail(meta, "a \0 byte").await?;
    }
    let rest = consume(&mut consumer, 1).await?;
    assert_eq!(
        (rest[0].row(), rest[0].meta().attempt),
        (Some(&Item { id: 1, value: 1 }), 1)
    );
    let letters = admin::dead_letters(&f.pool, "c", 0, 10).await?;
    assert_eq!(
        (letters[0].attempts, &*letters[0].error),
        (3, "a \u{fffd} byte")
    );
    Ok(())
}

#[tokio::test]
async fn a_panic_that_holds_a_batch_costs_an_attempt() -> Result<()> {
    let f = Fixture::items().await?;
    let mut doomed = consumer(&f.listener).await?;
    insert(&f, 1, 1).await?;
    let task = tokio::spawn(async move {
        let _batch = doomed.receive().await;
        panic!("on purpose");
    });
    assert!(soon(task).await?.is_err());
    let events = consume(&mut consumer(&f.listener).await?, 1).await?;
    assert_eq!(events[0].meta().attempt, 2);
    Ok(())
}

#[tokio::test]
async fn receive_cancelled_at_random_loses_nothing_and_costs_no_attempt() -> Result<()> {
    let f = Fixture::items().await?;
    let mut consumer = consumer(&f.listener).batch_size(5).await?;
    insert(&f, 1, 200).await?;
    let (mut rng, mut seen, mut cancelled) = (fastrand::Rng::with_seed(7), Vec::new(), 0);
    soon(async {
        while seen.len() < 200 {
            // No call lasts for a round trip to the database.
            if let Some(batch) = futures::FutureExt::now_or_never(consumer.receive()) {
                let (events, tx) = batch?;
                tx.commit().await?;
                seen.extend(events);
            } else {
                cancelled += 1;
                let pause = if rng.u8(..40) == 0 { 120 } else { rng.u64(..3) };
                tokio::time::sleep(Duration::from_millis(pause)).await;
            }
        }
        anyhow::Ok(())
    })
    .await??;
    assert!(cancelled >= 40);
    assert_eq!(ids(&seen), Vec::from_iter(1..=200));
    assert!(seen.iter().all(|event| event.meta().attempt == 1));
    Ok(())
}

#[tokio::test]
async fn a_batch_whose_receive_was_cancelled_goes_to_another_instance() -> Result<()> {
    let f = Fixture::items().await?;
    let (mut first, mut second) = (consumer(&f.listener).await?, consumer(&f.listener).await?);
    insert(&f, 1, 2).await?;
    assert!(futures::FutureExt::now_or_never(first.receive()).is_none());
    pgevents_tests::eventually(async || Ok(stats(&f, "c").await?.last_seen.is_some())).await?;
    let events = consume(&mut second, 2).await?;
    assert_eq!((ids(&events), events[0].meta().attempt), (vec![1, 2], 1));
    Ok(())
}

#[tokio::test]
async fn batches_that_split_packs_give_each_event_once() -> Result<()> {
    let f = packed().await?;
    let mut consumers = Vec::new();
    for (size, partitions) in [(7, 1), (63, 1), (64, 1), (65, 1), (1000, 1), (10, 3)] {
        let builder = Packed::consumer(&f.listener, format!("c{size}"));
        consumers.push((size, builder.batch_size(size).partitions(partitions).await?));
    }
    insert(&f, 1, 150).await?;
    f.sql("UPDATE items SET value = 1").await?;
    for (size, consumer) in &mut consumers {
        let mut seen = Vec::new();
        while seen.len() < 300 {
            let batch = consume(consumer, 1).await?;
            assert!(batch.len() <= *size);
            seen.extend(
                batch
                    .iter()
                    .filter_map(|event| event.row())
                    .map(|row| (row.id, row.value)),
            );
        }
        seen.sort_by_key(|(id, _)| *id);
        assert_eq!(
            seen,
            Vec::from_iter((1..=150).flat_map(|id| [(id, 0), (id, 1)]))
        );
        assert_eq!(stats(&f, consumer.name()).await?.pending, 0);
    }
    Ok(())
}

#[tokio::test]
async fn settings_out_of_range_are_refused() -> Result<()> {
    let f = Fixture::items().await?;
    let new = || consumer(&f.listener);
    for builder in [
        new().batch_size(0),
        new().batch_size(100_001),
        new().lease(Duration::ZERO),
        new().lease(Duration::MAX),
        new().timeout(Duration::ZERO),
        new().max_attempts(0),
        new().retry_delay(Duration::MAX),
        new().partitions(0),
        new().partitions(257),
        new().table::<Item>(|event| event),
        Item::consumer(&f.listener, ""),
        f.listener.consumer("no sources"),
    ] {
        let outcome = builder.await;
        assert!(matches!(outcome, Err(Error::Invalid { .. })), "{outcome:?}");
    }
    assert!(admin::consumers(&f.pool).await?.is_empty());
    Ok(())
}
