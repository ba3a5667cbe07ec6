//! Events that a consumer gives up on.

use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use pgevents::{Error, PgEvent, PgMessage, Start, admin};
use pgevents_tests::{Fixture, Item, eventually, soon};
use serde_json::{Value, json};

use crate::support::{NEVER, Shipped, ack, consume, consumer, ids, insert, nack, receive, stats};

/// Cleans up with no retention until the outbox holds `events`.
pub async fn clean_down_to(f: &Fixture, events: i64) -> Result<()> {
    eventually(async || {
        let removed: i64 = f.scalar("SELECT pgevents.cleanup('0')").await?;
        let kept: i64 = f
            .scalar("SELECT sum(events)::bigint FROM pgevents.stream_stats()")
            .await?;
        assert!(kept >= events);
        Ok(removed == 0 && kept == events)
    })
    .await
}

#[tokio::test]
async fn a_dead_letter_outlives_cleanup_and_is_replayed_to_its_consumer_only() -> Result<()> {
    let f = Fixture::items().await?;
    let mut consumer = consumer(&f.listener).max_attempts(1).await?;
    let mut other = Item::consumer(&f.listener, "other").await?;
    f.sql("INSERT INTO items VALUES (1, 42)").await?;
    let (events, tx) = soon(consumer.receive()).await??;
    tx.fail(events[0].meta(), "no good").await?;
    consume(&mut other, 1).await?;
    clean_down_to(&f, 0).await?;

    let letter = admin::dead_letters(&f.pool, "c", 0, 10).await?.remove(0);
    assert_eq!(
        serde_json::from_str::<Value>(&letter.event)?["new"],
        json!({"id": 1, "value": 42})
    );
    assert!(admin::dead_letter(&f.pool, "c", letter.id).await?.is_some());
    assert!(
        admin::dead_letter(&f.pool, "other", letter.id)
            .await?
            .is_none()
    );
    assert!(!admin::replay(&f.pool, "other", letter.id).await?);
    assert!(admin::replay(&f.pool, "c", letter.id).await?);
    assert!(!admin::replay(&f.pool, "c", letter.id).await?);

    assert_eq!(stats(&f, "other").await?.pending, 0);
    let again = consume(&mut consumer, 1).await?.remove(0);
    assert_eq!(again.change(), events[0].change());
    assert_eq!(
        (again.meta().id, again.meta().attempt),
        (events[0].meta().id, 1)
    );
    Ok(())
}

#[tokio::test]
async fn dead_letters_are_paged_replayed_in_order_and_purged_by_age() -> Result<()> {
    let f = Fixture::items().await?;
    consumer(&f.listener).await?;
    insert(&f, 1, 5).await?;
    let give_up = async || {
        let batch = receive(&f.pool, 10).await?;
        for event in &batch {
            nack(&f.pool, event, false).await?;
        }
        ack(&f.pool, &batch).await?;
        anyhow::Ok(Vec::from_iter(batch.iter().map(|event| event.id)))
    };
    let first = give_up().await?;
    let page = admin::dead_letters(&f.pool, "c", 0, 3).await?;
    let rest = admin::dead_letters(&f.pool, "c", page[2].id, 3).await?;
    assert_eq!((page.len(), rest.len()), (3, 2));

    assert_eq!(admin::replay_all(&f.pool, "c").await?, 5);
    assert_eq!(give_up().await?, first);
    assert_eq!(admin::purge(&f.pool, "c", NEVER).await?, 0);
    assert_eq!(admin::purge(&f.pool, "c", Duration::MAX).await?, 0);
    assert_eq!(admin::purge(&f.pool, "c", Duration::ZERO).await?, 5);
    Ok(())
}

#[tokio::test]
async fn an_event_that_is_both_replayed_and_sought_comes_in_two_batches() -> Result<()> {
    let f = Fixture::items().await?;
    let mut consumer = consumer(&f.listener).max_attempts(1).await?;
    insert(&f, 1, 1).await?;
    for _ in 0..2 {
        admin::seek(&f.pool, "c", Start::Oldest).await?;
        let (events, tx) = soon(consumer.receive()).await??;
        tx.fail(events[0].meta(), "no good").await?;
    }
    assert_eq!(admin::replay_all(&f.pool, "c").await?, 2);
    for _ in 0..2 {
        assert_eq!(ids(&consume(&mut consumer, 1).await?), [1]);
    }
    Ok(())
}

#[tokio::test]
async fn what_cannot_be_decoded_is_a_dead_letter_with_its_values() -> Result<()> {
    let f = Fixture::new().await?;
    f.watch::<Item>("CREATE TABLE items (id bigint PRIMARY KEY, value bigint)")
        .await?;
    let mut rows = consumer(&f.listener).await?;
    let mut messages = Shipped::consumer(&f.listener, "messages").await?;
    f.sql("INSERT INTO items VALUES (1, 0), (2, NULL), (3, 0); SELECT pgevents.send('orders', 'shipped', 'not JSON')").await?;
    assert_eq!(ids(&consume(&mut rows, 2).await?), [1, 3]);
    Shipped { order: 1 }.send(&f.pool).await?;
    assert_eq!(consume(&mut messages, 1).await?[0].order, 1);

    for (name, field, value) in [
        ("c", "new", json!({"id": 2, "value": null})),
        ("messages", "payload", json!("not JSON")),
    ] {
        let letters = admin::dead_letters(&f.pool, name, 0, 10).await?;
        assert_eq!((letters.len(), letters[0].attempts), (1, 1));
        assert!(letters[0].error.contains("cannot decode"), "{letters:?}");
        assert_eq!(
            serde_json::from_str::<Value>(&letters[0].event)?[field],
            value
        );
    }
    Ok(())
}

async fn row_then_gap(f: &Fixture) -> Result<()> {
    insert(f, 1, 1).await?;
    f.sql("ALTER TABLE items DISABLE TRIGGER USER; INSERT INTO items VALUES (2)")
        .await?;
    let gaps = "SELECT count(*) FROM pgevents.outbox WHERE op = 'G'";
    eventually(async || Ok(f.scalar::<i64>(gaps).await? == 1)).await
}

#[tokio::test]
async fn a_gap_is_one_error_in_its_place_and_a_dead_letter() -> Result<()> {
    let f = Fixture::items().await?;
    let mut consumer = consumer(&f.listener).await?;
    row_then_gap(&f).await?;
    assert_eq!(ids(&consume(&mut consumer, 1).await?), [1]);
    assert!(matches!(
        soon(consumer.receive()).await?,
        Err(Error::Gap { .. })
    ));
    let letters = admin::dead_letters(&f.pool, "c", 0, 10).await?;
    assert_eq!(
        serde_json::from_str::<Value>(&letters[0].event)?["operation"],
        "gap"
    );
    assert_eq!((letters.len(), stats(&f, "c").await?.pending), (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_gap_met_by_a_cancelled_receive_goes_to_the_next_call() -> Result<()> {
    let f = Fixture::items().await?;
    let other = || Item::consumer(&f.listener, "other");
    let (mut consumer, mut leaver, mut heir) =
        (consumer(&f.listener).await?, other().await?, other().await?);
    row_then_gap(&f).await?;
    consume(&mut consumer, 1).await?;
    assert!(consumer.receive().now_or_never().is_none());
    eventually(async || Ok(stats(&f, "c").await?.dead_letters == 1)).await?;

    // Once a later cancelled call's batch has passed on, the first call's result is gone too.
    assert!(leaver.receive().now_or_never().is_none());
    eventually(async || Ok(stats(&f, "other").await?.last_seen.is_some())).await?;
    consume(&mut heir, 1).await?;
    assert!(matches!(
        soon(consumer.receive()).await?,
        Err(Error::Gap { .. })
    ));
    Ok(())
}
