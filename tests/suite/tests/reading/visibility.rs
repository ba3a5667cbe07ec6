//! Which events a stream gets when transactions overlap.

use anyhow::Result;
use pgevents::{Action, Error, PgEvent};
use pgevents_tests::{Item, Replay, next, take};

use crate::support::*;

#[tokio::test]
async fn a_transaction_that_writes_first_and_commits_last_is_not_skipped() -> Result<()> {
    let db = database().await?;
    let mut slow = begin(&db, "INSERT INTO items VALUES (1)").await?;
    let (_listener, mut items) = follow(&db, settings()).await?;
    insert(&db, 2..=2).await?;
    expect(&mut items, [2]).await?;
    run(&mut slow, "COMMIT").await?;
    insert(&db, 3..=3).await?;
    expect(&mut items, [1, 3]).await
}

#[tokio::test]
async fn a_row_keeps_its_order_when_the_older_transaction_changes_it_last() -> Result<()> {
    let db = database().await?;
    let (listener, mut live) = follow(&db, settings()).await?;
    insert(&db, 1..=1).await?;
    let first = one(&mut live).await?;
    let mut older = begin(&db, "SELECT pg_current_xact_id()").await?;
    db.execute("UPDATE items SET value = 1").await?;
    run(&mut older, "UPDATE items SET value = 2; COMMIT").await?;

    // The second stream reads both changes in one window.
    for mut items in [live, Item::events(&listener).after(first.position()).await?] {
        let mut replay = Replay::default();
        replay.apply(first.change())?;
        for event in take(&mut items, 2).await? {
            replay.apply(event.change())?;
        }
        assert_eq!(replay.0[&1], 2);
    }
    Ok(())
}

#[tokio::test]
async fn a_stream_begins_when_it_is_awaited() -> Result<()> {
    let db = database().await?;
    let (listener, _earlier) = follow(&db, settings()).await?;
    for id in 1..=10 {
        insert(&db, -id..=-id).await?;
        let mut items = Item::events(&listener).await?;
        insert(&db, id..=id).await?;
        expect(&mut items, [id]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn filters_combine_pass_errors_and_leave_other_streams_alone() -> Result<()> {
    let db = database().await?;
    let (listener, mut all) = follow(&db, settings()).await?;
    let mut some = Item::events(&listener)
        .filter(|event| event.action() == Action::Insert)
        .filter(|event| event.row().is_some_and(|row| row.id % 3 == 0))
        .await?;
    insert(&db, 1..=7).await?;
    db.execute("DELETE FROM items WHERE id = 3").await?;
    expect(&mut all, (1..=7).chain([3])).await?;
    db.execute("ALTER TABLE items DISABLE TRIGGER USER").await?;
    expect(&mut some, [3, 6]).await?;
    expect_gap(&mut some, "disabled").await
}

#[tokio::test]
async fn row_security_on_the_outbox_is_an_error_and_loses_nothing() -> Result<()> {
    let db = database().await?;
    let (_listener, mut items) = follow(&db, settings()).await?;
    db.execute(
        "INSERT INTO items VALUES (1);
         ALTER TABLE pgevents.outbox ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
    )
    .await?;
    let error = next(&mut items).await?.unwrap_err();
    assert!(error.to_string().contains("row-level security"), "{error}");

    db.execute("ALTER TABLE pgevents.outbox DISABLE ROW LEVEL SECURITY")
        .await?;
    let event = loop {
        match next(&mut items).await? {
            Err(Error::Database(_)) => {}
            item => break item?,
        }
    };
    assert_eq!(event.row().map(|row| row.id), Some(1));
    Ok(())
}
