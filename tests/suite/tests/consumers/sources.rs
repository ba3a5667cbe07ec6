//! What a consumer reads, and from where.

use anyhow::Result;
use pgevents::{Action, Error, Event, Message, PgEvent, PgMessage, Start, admin};
use pgevents_tests::{Fixture, Item, Replay, soon, take};

use crate::support::{NEVER, Note, Shipped, consume, consumer, id, ids, insert, stats};

#[tokio::test]
async fn each_start_begins_where_it_says_and_only_for_a_new_consumer() -> Result<()> {
    let f = Fixture::items().await?;
    let mut live = Item::events(&f.listener).await?;
    insert(&f, 1, 3).await?;
    let position = take(&mut live, 1).await?[0].position();
    let starts = [
        (Start::Now, vec![4]),
        (Start::Oldest, vec![1, 2, 3, 4]),
        (Start::After(position), vec![2, 3, 4]),
    ];
    for (name, (start, _)) in starts.iter().enumerate() {
        Item::consumer(&f.listener, name.to_string())
            .start(start.clone())
            .await?;
    }
    insert(&f, 4, 4).await?;
    for (name, (_, expected)) in starts.iter().enumerate() {
        let mut again = Item::consumer(&f.listener, name.to_string())
            .start(Start::CurrentRows)
            .await?;
        assert_eq!(&ids(&consume(&mut again, expected.len()).await?), expected);
    }
    Ok(())
}

#[tokio::test]
async fn current_rows_come_before_ready_and_changes_after_it() -> Result<()> {
    let f = Fixture::items().await?;
    insert(&f, 1, 30).await?;
    for partitions in [1, 3] {
        let mut late = f.pool.begin().await?;
        sqlx::query("UPDATE items SET value = value + 1")
            .execute(&mut *late)
            .await?;
        let builder = Item::consumer(&f.listener, partitions.to_string()).start(Start::CurrentRows);
        let mut consumer = builder.partitions(partitions).batch_size(7).await?;
        late.commit().await?;

        let events = consume(&mut consumer, 61).await?;
        let actions: Vec<_> = events.iter().map(Event::action).collect();
        assert_eq!(
            actions,
            [
                &[Action::Current; 30][..],
                &[Action::Ready],
                &[Action::Update; 30]
            ]
            .concat()
        );
        let mut replay = Replay::default();
        events
            .iter()
            .try_for_each(|event| replay.apply(event.change()))?;
        assert_eq!(replay, Replay::of_table(&f.pool).await?);
    }
    Ok(())
}

#[tokio::test]
async fn seek_voids_the_batch_that_is_out_and_forgets_retries() -> Result<()> {
    let f = Fixture::items().await?;
    let mut consumer = consumer(&f.listener).retry_delay(NEVER).await?;
    insert(&f, 1, 3).await?;
    let (events, tx) = soon(consumer.receive()).await??;
    tx.fail(events[0].meta(), "no good").await?;
    let (queued, tx) = soon(consumer.receive()).await??;
    admin::seek(&f.pool, "c", Start::Oldest).await?;
    assert!(matches!(tx.commit().await, Err(Error::LeaseLost)));
    assert_eq!(ids(&consume(&mut consumer, 3).await?), [1, 2, 3]);

    for position in [events[1].position(), queued[0].position()] {
        admin::seek(&f.pool, "c", Start::After(position)).await?;
        assert_eq!(ids(&consume(&mut consumer, 1).await?), [3]);
    }
    admin::seek(&f.pool, "c", Start::CurrentRows).await?;
    assert_eq!(stats(&f, "c").await?.pending, 4);
    admin::seek(&f.pool, "c", Start::Now).await?;
    assert_eq!(stats(&f, "c").await?.pending, 0);
    Ok(())
}

#[tokio::test]
async fn cleanup_spares_unacknowledged_events_until_their_consumer_is_removed() -> Result<()> {
    let f = Fixture::items().await?;
    let mut consumer = consumer(&f.listener).await?;
    insert(&f, 1, 2).await?;
    let position = consume(&mut consumer, 2).await?[0].position();
    insert(&f, 3, 3).await?;
    crate::dead_letters::clean_down_to(&f, 1).await?;
    let refused = admin::seek(&f.pool, "c", Start::After(position)).await;
    assert!(matches!(refused, Err(Error::Invalid { .. })), "{refused:?}");
    assert_eq!(ids(&soon(consumer.receive()).await??.0), [3]);

    admin::remove_consumer(&f.pool, "c").await?;
    crate::dead_letters::clean_down_to(&f, 0).await?;
    assert!(matches!(
        soon(consumer.receive()).await?,
        Err(Error::Setup { .. })
    ));
    Ok(())
}

#[derive(sqlx::FromRow, PgEvent)]
struct Tags {
    name: String,
}

#[tokio::test]
async fn tables_and_kinds_arrive_in_one_order() -> Result<()> {
    let f = Fixture::items().await?;
    f.watch::<Tags>("CREATE TABLE tags (name text PRIMARY KEY)")
        .await?;
    let mut consumer = (f.listener.consumer("c").batch_size(3))
        .table(|item| format!("item {}", id(&item)))
        .table(|tag: Event<Tags>| format!("tag {}", tag.row().map_or("", |tag| &tag.name)))
        .messages(|shipped: Message<Shipped>| format!("shipped {}", shipped.order))
        .messages(|note: Message<Note>| format!("note {}", note.text))
        .await?;
    let mut expected = Vec::new();
    for n in 1..=5 {
        f.sql(&format!(
            "INSERT INTO tags VALUES ('{n}'); SELECT pgevents.send('orders', 'unread', '1')"
        ))
        .await?;
        Shipped { order: n }.send(&f.pool).await?;
        insert(&f, n, n).await?;
        Note {
            text: n.to_string(),
        }
        .send(&f.pool)
        .await?;
        expected.extend(["tag", "shipped", "item", "note"].map(|source| format!("{source} {n}")));
    }
    assert_eq!(stats(&f, "c").await?.pending, 20);
    assert_eq!(consume(&mut consumer, 20).await?, expected);
    Ok(())
}

#[tokio::test]
async fn set_sources_keeps_the_consumers_place_and_the_batch_that_is_out() -> Result<()> {
    let f = Fixture::items().await?;
    let mut old = consumer(&f.listener).await?;
    let wider = || {
        (f.listener.consumer("c").table(|item| id(&item)))
            .messages(|shipped: Message<Shipped>| shipped.order)
    };
    let Err(Error::Setup { fix, .. }) = wider().await else {
        anyhow::bail!("other sources were accepted");
    };
    insert(&f, 1, 2).await?;
    let (_, tx) = soon(old.receive()).await??;
    Shipped { order: 3 }.send(&f.pool).await?;
    f.sql(&fix[fix.find("SELECT").unwrap_or(0)..]).await?;
    tx.commit().await?;
    insert(&f, 4, 4).await?;
    assert_eq!(consume(&mut wider().await?, 2).await?, [3, 4]);
    Ok(())
}

#[tokio::test]
async fn an_old_instance_uses_no_attempt_of_a_new_sources_event() -> Result<()> {
    let f = Fixture::items().await?;
    let delay = std::time::Duration::from_millis(500);
    let mut old = consumer(&f.listener)
        .max_attempts(1)
        .retry_delay(delay)
        .await?;
    let sources = r#"["public.items", {"topic": "orders", "kinds": ["shipped"]}]"#;
    f.sql(&format!("SELECT pgevents.set_sources('c', '{sources}')"))
        .await?;
    Shipped::send_batch(&f.pool, &[Shipped { order: 7 }, Shipped { order: 7 }]).await?;
    insert(&f, 1, 1).await?;
    assert_eq!(ids(&consume(&mut old, 1).await?), [1]);
    let left = stats(&f, "c").await?;
    assert_eq!((left.pending, left.dead_letters), (2, 0));

    let mut new = (f
        .listener
        .consumer("c")
        .table(|item: Event<Item>| item.meta().attempt))
    .messages(|shipped: Message<Shipped>| shipped.meta().attempt)
    .await?;
    assert_eq!(consume(&mut new, 2).await?, [1, 1]);
    Ok(())
}
