//! What reading costs the database, in queries, buffers and WAL.

use std::time::Instant;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use pgevents::{Listener, PgEvent};
use pgevents_tests::{Item, eventually};

use crate::meter::{self, POLL};
use crate::support::*;

#[tokio::test]
async fn an_idle_listener_makes_a_query_a_second_and_writes_no_wal() -> Result<()> {
    let server = meter::settings()
        .setting("wal_level", "minimal")
        .setting("max_wal_senders", 0)
        .start()?;
    let db = meter::database_on(&server).await?;
    let (_listener, mut items) = follow(&db, settings()).await?;
    insert(&db, 1..=1).await?;
    expect(&mut items, [1]).await?;
    // Otherwise any reader would prune the catalog's pages, which is logged.
    db.execute("VACUUM").await?;
    let polls = async |count| {
        let target = meter::calls(&db, POLL).await? + count;
        eventually(async || Ok(meter::calls(&db, POLL).await? >= target)).await
    };
    let wal = || {
        scalar::<String>(
            server.superuser(),
            "SELECT pg_current_wal_insert_lsn()::text",
        )
    };
    wal().await?;
    polls(1).await?;

    let (position, start, before) = (wal().await?, Instant::now(), meter::queries(&db).await?);
    polls(3).await?;
    let queries = meter::queries(&db).await? - before;
    assert!(
        queries <= i64::try_from(start.elapsed().as_secs())? + 1,
        "{queries} queries"
    );
    assert_eq!(wal().await?, position);
    Ok(())
}

#[tokio::test]
async fn a_thousand_streams_cost_the_queries_of_one() -> Result<()> {
    let db = meter::database().await?;
    let listener = listen(&db, settings()).await?;
    let mut costs = Vec::new();
    for count in [1, 1000] {
        let opening =
            futures::stream::iter(0..count).map(|_| Item::events(&listener).into_future());
        let mut streams: Vec<_> = opening.buffer_unordered(8).try_collect().await?;
        let before = meter::queries(&db).await?;
        for id in count..count + 10 {
            insert(&db, id..=id).await?;
            for items in &mut streams {
                expect(items, [id]).await?;
            }
        }
        costs.push(meter::queries(&db).await? - before);
    }
    // Heartbeats fall where they may.
    assert!(costs[1] <= costs[0] * 2, "{costs:?}");
    Ok(())
}

async fn poll_often(listener: &Listener) -> Result<()> {
    for _ in 0..20 {
        settle(listener).await?;
    }
    Ok(())
}

#[tokio::test]
async fn open_transactions_neither_delay_events_nor_make_polls_dearer() -> Result<()> {
    let (db, elsewhere) = (meter::database().await?, meter::database().await?);
    let (listener, mut items) = follow(&db, settings()).await?;
    let _elsewhere = begin(&elsewhere, "SELECT pg_current_xact_id()").await?;
    let mut here = begin(&db, "INSERT INTO items VALUES (0)").await?;
    let mut costs = Vec::new();
    for ids in [1..=500, 501..=20_000] {
        tokio::try_join!(commit_each(&db, ids.clone()), expect(&mut items, ids))?;
        costs.push(meter::buffers_a_poll(&db, poll_often(&listener)).await?);
    }
    assert!(costs[1] <= costs[0] * 2 + 30, "{costs:?}");
    run(&mut here, "COMMIT").await?;
    expect(&mut items, [0]).await
}

#[tokio::test]
async fn reading_a_backlog_costs_in_proportion_to_its_size() -> Result<()> {
    let db = meter::database().await?;
    let (_listener, mut items) = follow(&db, settings().buffer(200)).await?;
    let mut costs = Vec::new();
    for ids in [1..=2000, 2001..=22_000] {
        let before = meter::buffers(&db, "FROM pgevents.").await?;
        insert(&db, ids.clone()).await?;
        expect(&mut items, ids).await?;
        costs.push(meter::buffers(&db, "FROM pgevents.").await? - before);
    }
    assert!(costs[1] <= costs[0] * 15, "{costs:?}");
    Ok(())
}

#[tokio::test]
async fn cleanup_under_an_old_snapshot_takes_bounded_steps_and_holds_up_no_one() -> Result<()> {
    const STEP: &str = "SELECT pgevents.cleanup('0', 1000)";
    let db = meter::database().await?;
    let (listener, mut items) = follow(&db, settings()).await?;
    poll_often(&listener).await?;
    let idle = meter::buffers_a_poll(&db, poll_often(&listener)).await?;
    insert(&db, 1..=30_000).await?;
    expect(&mut items, 1..=30_000).await?;
    let snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1";
    let _old = begin(&db, snapshot).await?;

    let mut cleaner = begin(&db, STEP).await?;
    db.execute("SET lock_timeout = 1; INSERT INTO items VALUES (0)")
        .await?;
    assert_eq!(scalar::<i64>(&db, STEP).await?, 0, "two cleaned at once");
    run(&mut cleaner, "COMMIT").await?;
    expect(&mut items, [0]).await?;

    let mut steps = Vec::new();
    while steps.last().is_none_or(|(removed, _)| *removed > 0) {
        let before = meter::buffers(&db, "pgevents.cleanup(").await?;
        let removed: i64 = sqlx::query_scalar(STEP).fetch_one(&mut cleaner).await?;
        steps.push((
            removed,
            meter::buffers(&db, "pgevents.cleanup(").await? - before,
        ));
    }
    assert_eq!(steps.iter().map(|step| step.0).sum::<i64>(), 29_001);
    let bounded = |&(removed, buffers): &(i64, i64)| removed <= 1000 && buffers <= steps[0].1 * 2;
    assert!(steps.iter().all(bounded), "{steps:?}");
    // Planning reads the catalog, and other tests' DDL can make a session plan again at any time.
    let mut after = i64::MAX;
    for _ in 0..3 {
        after = after.min(meter::buffers_a_poll(&db, poll_often(&listener)).await?);
    }
    assert!(after <= idle * 2 + 30, "{idle} buffers, then {after}");
    Ok(())
}
