//! Sending messages.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use pgevents::{Error, PgMessage, admin};
use pgevents_tests::{Fixture, soon, take};

use crate::support::{NEVER, Note, Shipped, consume, stats};

#[tokio::test]
async fn messages_follow_their_transaction_to_the_readers_of_their_kind() -> Result<()> {
    let f = Fixture::new().await?;
    let mut live = Shipped::messages(&f.listener).await?;
    let mut consumer = Shipped::consumer(&f.listener, "c").await?;
    let mut tx = f.pool.begin().await?;
    Shipped { order: 1 }.send(&mut *tx).await?;
    tx.rollback().await?;
    let mut tx = f.pool.begin().await?;
    pgevents::set_origin(&mut *tx, "shop").await?;
    Note {
        text: "other".into(),
    }
    .send(&mut *tx)
    .await?;
    Shipped { order: 2 }.send(&mut *tx).await?;
    tx.commit().await?;

    let (live, durable) = (take(&mut live, 1).await?, consume(&mut consumer, 1).await?);
    for message in live.iter().chain(&durable) {
        assert_eq!(
            (
                message.order,
                message.key(),
                message.meta().origin.as_deref()
            ),
            (2, Some("2"), Some("shop"))
        );
        assert_eq!(message.meta().id, live[0].meta().id);
    }
    Ok(())
}

#[tokio::test]
async fn a_batch_keeps_its_order_and_its_text() -> Result<()> {
    let f = Fixture::new().await?;
    let mut direct = Note::consumer(&f.listener, "direct").batch_size(50).await?;
    let mut queued = Note::consumer(&f.listener, "queued").partitions(2).await?;
    let texts = [
        "",
        "(a,\"b\")",
        "\\",
        ")(",
        "\0 é 🦀\n",
        &"x".repeat(20_000),
    ];
    let notes = Vec::from_iter((0..200).map(|n| Note {
        text: format!("{n:03}{}", texts[n % 6]),
    }));
    Note::send_batch(&f.pool, &[]).await?;
    Note::send_batch(&f.pool, &notes).await?;

    let payloads = |messages: Vec<pgevents::Message<Note>>| {
        Vec::from_iter(messages.iter().map(|message| message.payload().clone()))
    };
    assert!(payloads(consume(&mut direct, 200).await?) == notes);
    let mut spread = payloads(consume(&mut queued, 200).await?);
    spread.sort_by(|a, b| a.text.cmp(&b.text));
    assert!(spread == notes);
    Ok(())
}

#[tokio::test]
async fn a_retry_holds_back_the_messages_of_its_key() -> Result<()> {
    let f = Fixture::new().await?;
    let mut consumer = Shipped::consumer(&f.listener, "c")
        .retry_delay(NEVER)
        .await?;
    Shipped::send_batch(&f.pool, &[1, 1, 2].map(|order| Shipped { order })).await?;
    let (messages, tx) = soon(consumer.receive()).await??;
    tx.fail(messages[0].meta(), "no good").await?;
    Shipped { order: 1 }.send(&f.pool).await?;
    Shipped { order: 3 }.send(&f.pool).await?;
    let orders = Vec::from_iter(
        consume(&mut consumer, 2)
            .await?
            .iter()
            .map(|message| message.order),
    );
    assert_eq!((orders, stats(&f, "c").await?.pending), (vec![2, 3], 3));
    Ok(())
}

#[tokio::test]
async fn a_delayed_message_comes_once_and_not_before_its_time() -> Result<()> {
    let f = Fixture::new().await?;
    let other = pgevents::Listener::connect(&f.pool).await?;
    let _live = Shipped::messages(&other).await?;
    let mut consumer = Shipped::consumer(&f.listener, "c").await?;
    let sent: f64 = f.scalar("SELECT date_part('epoch', now())").await?;
    let delay = Duration::from_millis(300);
    Shipped { order: 1 }.send_after(&f.pool, NEVER).await?;
    Shipped { order: 2 }.send_after(&f.pool, delay).await?;

    let message = consume(&mut consumer, 1).await?.remove(0);
    assert_eq!((message.order, message.key()), (2, Some("2")));
    assert!(message.meta().time >= SystemTime::UNIX_EPOCH + Duration::from_secs_f64(sent) + delay);
    let topic = admin::streams(&f.pool).await?.remove(0);
    assert_eq!((topic.events, topic.delayed), (1, 1));
    Ok(())
}

#[tokio::test]
async fn the_largest_message_arrives_and_a_larger_one_leaves_the_transaction_usable() -> Result<()>
{
    let f = Fixture::new().await?;
    let mut consumer = Note::consumer(&f.listener, "c").await?;
    let mut note = Note {
        text: "x".repeat((8 << 20) - r#"{"text":""}"#.len() + 1),
    };
    let mut tx = f.pool.begin().await?;
    assert!(matches!(
        note.send(&mut *tx).await,
        Err(Error::Invalid { .. })
    ));
    note.text.pop();
    note.send(&mut *tx).await?;
    tx.commit().await?;
    assert!(consume(&mut consumer, 1).await?[0].text == note.text);
    Ok(())
}

#[tokio::test]
async fn a_kind_and_an_origin_keep_their_punctuation() -> Result<()> {
    #[derive(serde::Serialize, serde::Deserialize, PgMessage)]
    #[pg_message(topic = "odd", kind = r#"a "b"), \é"#)]
    struct Odd;

    let f = Fixture::new().await?;
    let mut live = Odd::messages(&f.listener).await?;
    // Partitions read through the queue.
    let mut queued = Odd::consumer(&f.listener, "c").partitions(2).await?;
    let mut tx = f.pool.begin().await?;
    pgevents::set_origin(&mut *tx, Odd::KIND).await?;
    Odd.send(&mut *tx).await?;
    tx.commit().await?;

    let (live, queued) = (take(&mut live, 1).await?, consume(&mut queued, 1).await?);
    for meta in [live[0].meta(), queued[0].meta()] {
        assert_eq!((meta.origin.as_deref(), meta.attempt), (Some(Odd::KIND), 1));
    }
    Ok(())
}
