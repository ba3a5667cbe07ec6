//! Streams that begin with the table's rows.

use anyhow::Result;
use pgevents::{Action, Error, Overflow, PgEvent};
use pgevents_tests::{Item, Replay, next, take};

use crate::support::*;

async fn actions(items: &mut Items, count: usize) -> Result<Vec<Action>> {
    Ok(take(items, count)
        .await?
        .iter()
        .map(|event| event.action())
        .collect())
}

/// Replays events through the insert of item 0.
async fn replay(mut items: Items) -> Result<Replay> {
    let (mut replay, mut ready) = (Replay::default(), false);
    while !(ready && replay.0.contains_key(&0)) {
        let event = one(&mut items).await?;
        assert_eq!(
            ready,
            !matches!(event.action(), Action::Current | Action::Ready)
        );
        ready |= event.action() == Action::Ready;
        replay.apply(event.change())?;
    }
    Ok(replay)
}

#[tokio::test]
async fn rows_and_changes_meet_exactly_under_concurrent_writes() -> Result<()> {
    let db = database().await?;
    insert(&db, 1..=7000).await?;
    let listener = listen(&db, settings().buffer(100)).await?;
    let mut spanning = begin(&db, "UPDATE items SET value = -1 WHERE id = 7000").await?;
    let churn = |parity: i64| {
        format!(
            "DO $$ BEGIN FOR i IN 1..600 LOOP
                 UPDATE items SET value = value + 1 WHERE id = i * 14 % 1000 + {parity};
                 DELETE FROM items WHERE id = 2000 + i * 2 + {parity};
                 INSERT INTO items VALUES (10000 + i * 2 + {parity});
                 COMMIT; PERFORM pg_sleep(0.001);
             END LOOP; END $$"
        )
    };
    let (even, odd) = (churn(0), churn(1));
    let open = async {
        let mut streams = Vec::new();
        for _ in 0..4 {
            streams.push(Item::events(&listener).with_current_rows().await?);
        }
        Ok(streams)
    };
    let ((), (), streams) = tokio::try_join!(db.execute(&even), db.execute(&odd), open)?;
    run(&mut spanning, "COMMIT; INSERT INTO items VALUES (0)").await?;
    let table = Replay::of_table(&db.pool().await?).await?;
    for items in streams {
        assert!(replay(items).await? == table);
    }
    Ok(())
}

#[tokio::test]
async fn an_empty_table_is_ready_at_once() -> Result<()> {
    let db = database().await?;
    let listener = listen(&db, settings()).await?;
    let mut items = Item::events(&listener).with_current_rows().await?;
    insert(&db, 1..=1).await?;
    assert_eq!(
        actions(&mut items, 2).await?,
        [Action::Ready, Action::Insert]
    );
    Ok(())
}

#[tokio::test]
async fn a_gap_is_followed_by_a_reset_and_the_rows() -> Result<()> {
    use Action::{Current, Insert, Ready, Reset};
    let db = database().await?;
    insert(&db, 1..=1).await?;
    let listener = listen(&db, settings()).await?;
    let mut items = Item::events(&listener).with_current_rows().await?;
    assert_eq!(actions(&mut items, 2).await?, [Current, Ready]);
    db.execute(
        "ALTER TABLE items DISABLE TRIGGER USER; INSERT INTO items VALUES (2);
         ALTER TABLE items ENABLE TRIGGER USER",
    )
    .await?;
    expect_gap(&mut items, "trigger").await?;
    assert_eq!(
        actions(&mut items, 4).await?,
        [Reset, Current, Current, Ready]
    );
    insert(&db, 3..=3).await?;
    assert_eq!(actions(&mut items, 1).await?, [Insert]);
    Ok(())
}

#[tokio::test]
async fn a_lag_is_followed_by_a_reset_and_the_rows() -> Result<()> {
    let db = database().await?;
    let listener = listen(&db, settings().buffer(2).overflow(Overflow::DropOldest)).await?;
    let mut items = Item::events(&listener).with_current_rows().await?;
    insert(&db, 1..=1).await?;
    assert_eq!(
        actions(&mut items, 2).await?,
        [Action::Ready, Action::Insert]
    );
    insert(&db, 2..=9).await?;
    settle(&listener).await?;
    assert!(matches!(next(&mut items).await?, Err(Error::Lagged { .. })));
    assert_eq!(actions(&mut items, 1).await?, [Action::Reset]);
    expect(&mut items, 1..=9).await?;
    assert_eq!(actions(&mut items, 1).await?, [Action::Ready]);
    Ok(())
}

#[tokio::test]
async fn a_position_amid_the_rows_restarts_them_and_that_of_ready_does_not() -> Result<()> {
    use Action::{Current, Insert, Ready, Reset};
    let db = database().await?;
    insert(&db, 1..=2).await?;
    let listener = listen(&db, settings()).await?;
    let events = take(&mut Item::events(&listener).with_current_rows().await?, 3).await?;
    insert(&db, 3..=3).await?;
    let again = [Reset, Current, Current, Current, Ready];
    for (event, expected) in events.iter().zip([&again[..], &again, &[Insert]]) {
        for builder in [
            Item::events(&listener),
            Item::events(&listener).with_current_rows(),
        ] {
            let mut items = builder.after(event.position().to_string().parse()?).await?;
            assert_eq!(actions(&mut items, expected.len()).await?, expected);
        }
    }
    Ok(())
}

#[tokio::test]
async fn many_streams_read_a_small_table_on_the_pools_own_connection() -> Result<()> {
    let db = database().await?;
    insert(&db, 1..=3).await?;
    let pool = sqlx::postgres::PgPoolOptions::new()
        .max_connections(1)
        .connect_with(db.options())
        .await?;
    let listener = settings().connect(&pool).await?;
    let backend = || sqlx::query_scalar::<_, i32>("SELECT pg_backend_pid()").fetch_one(&pool);
    let before = backend().await?;
    for _ in 0..20 {
        let mut items = Item::events(&listener).with_current_rows().await?;
        assert_eq!(actions(&mut items, 4).await?[3], Action::Ready);
    }
    assert_eq!(backend().await?, before);
    Ok(())
}
