//! Retention, and what readers are told of it.

use std::time::Duration;

use anyhow::Result;
use pgevents::PgEvent;
use pgevents_testdb::Proxy;
use pgevents_tests::{Item, eventually};

use crate::support::*;

const KEPT: &str = "SELECT count(*) FROM pgevents.outbox";

#[tokio::test]
async fn a_listener_cleans_up_by_itself() -> Result<()> {
    let db = database().await?;
    let eager = settings()
        .retention(Duration::from_millis(100))
        .cleanup_interval(Duration::from_millis(50));
    let _listener = listen(&db, eager).await?;
    insert(&db, 1..=100).await?;
    eventually(async || Ok(scalar::<i64>(&db, KEPT).await? == 0)).await
}

#[tokio::test]
async fn retention_counts_from_the_commit() -> Result<()> {
    const CLEAN: &str = "SELECT pgevents.cleanup('1 hour')";
    const TWO_HOURS_PASS: &str =
        "UPDATE pgevents.retention_snapshots SET at = at - interval '2 hours'";
    let db = database().await?;
    let written_long_ago =
        "INSERT INTO items VALUES (1); UPDATE pgevents.outbox SET at = at - interval '2 hours'";
    let mut long = begin(&db, written_long_ago).await?;
    insert(&db, 2..=3).await?;
    assert_eq!(scalar::<i64>(&db, CLEAN).await?, 0);
    db.execute(TWO_HOURS_PASS).await?;
    run(&mut long, "COMMIT").await?;
    assert_eq!(scalar::<i64>(&db, CLEAN).await?, 2);
    assert_eq!(scalar::<i64>(&db, CLEAN).await?, 0);
    db.execute(TWO_HOURS_PASS).await?;
    assert_eq!(scalar::<i64>(&db, CLEAN).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_position_past_retention_gives_a_gap_and_then_what_is_kept() -> Result<()> {
    let db = database().await?;
    let (listener, mut live) = follow(&db, settings()).await?;
    insert(&db, 1..=2).await?;
    let amid = one(&mut live).await?.position();
    let between = one(&mut live).await?.position();
    insert(&db, 3..=3).await?;
    expect(&mut live, [3]).await?;
    assert_eq!(sweep(&db).await?, 3);
    insert(&db, 4..=5).await?;
    for position in [amid, between] {
        let mut items = Item::events(&listener).after(position).await?;
        expect_gap(&mut items, "retention").await?;
        expect(&mut items, 4..=5).await?;
    }
    expect(&mut live, 4..=5).await
}

#[tokio::test]
async fn a_late_commit_that_is_cleaned_up_unread_is_a_gap() -> Result<()> {
    let db = database().await?;
    let (listener, mut live) = follow(&db, settings()).await?;
    // More later transactions than cleanup remembers one by one, and fewer.
    for ids in [1..=1, 101..=400] {
        let mut late = begin(&db, &format!("INSERT INTO items VALUES (-{})", ids.end())).await?;
        commit_each(&db, ids.clone()).await?;
        expect(&mut live, *ids.start()..*ids.end()).await?;
        let position = one(&mut live).await?.position();
        run(&mut late, "COMMIT").await?;
        expect(&mut live, [-ids.end()]).await?;
        sweep(&db).await?;
        expect_gap(
            &mut Item::events(&listener).after(position).await?,
            "retention",
        )
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_quiet_stream_gets_no_gap_from_the_cleanup_of_what_it_read_or_of_others() -> Result<()> {
    let db = database().await?;
    let (listener, mut live) = follow(&db, settings()).await?;
    let mut unrelated = begin(&db, "INSERT INTO packs VALUES (1)").await?;
    insert(&db, 1..=1).await?;
    let position = one(&mut live).await?.position();
    run(&mut unrelated, "COMMIT; INSERT INTO packs VALUES (2)").await?;
    assert_eq!(sweep(&db).await?, 3);
    insert(&db, 2..=2).await?;
    expect(&mut Item::events(&listener).after(position).await?, [2]).await?;
    expect(&mut live, [2]).await
}

#[tokio::test]
async fn an_outage_longer_than_retention_is_a_gap() -> Result<()> {
    let db = database().await?;
    let proxy = Proxy::start(&db)?;
    let (listener, mut items) = follow(&proxy, settings()).await?;
    proxy.freeze();
    let fault = async {
        proxy.reset();
        Ok(())
    };
    knock_down(&listener, fault).await?;
    insert(&db, 1..=2).await?;
    assert_eq!(sweep(&db).await?, 2);
    insert(&db, 3..=3).await?;
    proxy.thaw();
    expect_gap(&mut items, "retention").await?;
    expect(&mut items, [3]).await
}

#[tokio::test]
async fn a_slow_reader_that_cleanup_overtakes_gets_a_gap() -> Result<()> {
    let db = database().await?;
    let (listener, mut items) = follow(&db, settings().buffer(5)).await?;
    insert(&db, 1..=20).await?;
    settle(&listener).await?;
    sweep(&db).await?;
    insert(&db, 21..=21).await?;
    expect(&mut items, 1..=5).await?;
    expect_gap(&mut items, "retention").await?;
    expect(&mut items, [21]).await
}
