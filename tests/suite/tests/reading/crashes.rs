//! Crashes and failovers, after which PostgreSQL may have lost commits and reuse their ids.

use anyhow::Result;
use pgevents::PgEvent;
use pgevents_testdb::{Login, Proxy, Server};
use pgevents_tests::{Item, eventually};

use crate::support::*;

async fn new_xid(login: &Login) -> Result<i64> {
    scalar(login, "SELECT pg_current_xact_id()::text::bigint").await
}

/// A server that writes its log only when a commit waits for it, or its WAL writer does.
fn lazy_server() -> Result<Server> {
    let settings = Server::builder().setting("autovacuum", "off");
    settings.setting("bgwriter_lru_maxpages", 0).start()
}

/// Crashes the server in such a way that it forgets the asynchronous commits of `work`.
async fn forget(server: &mut Server, work: impl Future<Output = Result<()>>) -> Result<()> {
    let sql = "SELECT pid FROM pg_stat_activity
               WHERE backend_type = 'walwriter' AND wait_event = 'WalWriterMain'";
    let mut writer = 0;
    eventually(async || {
        writer = scalar(server.superuser(), &format!("SELECT coalesce(({sql}), 0)")).await?;
        Ok(writer > 0_i32)
    })
    .await?;
    signal("STOP", writer)?;
    let outcome = work.await;
    signal("KILL", writer)?;
    server.crash()?;
    server.start().and(outcome)
}

#[tokio::test]
async fn events_whose_transaction_ids_were_used_before_a_crash_arrive() -> Result<()> {
    let mut server = lazy_server()?;
    let db = prepare(server.database().await?).await?;
    let proxy = Proxy::start(&db)?;
    let (listener, mut items) = follow(&proxy, settings()).await?;
    insert(&db, 1..=1).await?;
    expect(&mut items, [1]).await?;

    let mut passed = 0;
    forget(&mut server, async {
        let burn = "DO $$ BEGIN FOR i IN 1..200 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$";
        db.execute(burn).await?;
        passed = new_xid(&db).await?;
        settle(&listener).await?;
        proxy.freeze();
        Ok(())
    })
    .await?;
    let mut slow = begin(&db, "INSERT INTO items VALUES (7)").await?;
    commit_each(&db, 2..=6).await?;
    assert!(new_xid(&db).await? < passed, "no id was reused");
    proxy.reset();
    proxy.thaw();
    expect(&mut items, 2..=6).await?;
    run(&mut slow, "COMMIT").await?;
    expect(&mut items, [7]).await
}

#[tokio::test]
async fn a_crash_that_loses_delivered_commits_is_a_gap() -> Result<()> {
    let mut server = lazy_server()?;
    let db = prepare(server.database().await?).await?;
    let (listener, mut items) = follow(&db, settings()).await?;
    let mut position = None;
    forget(&mut server, async {
        db.execute("SET synchronous_commit = off; INSERT INTO items VALUES (1)")
            .await?;
        position = Some(one(&mut items).await?.position());
        Ok(())
    })
    .await?;
    assert_eq!(scalar::<i64>(&db, "SELECT count(*) FROM items").await?, 0);
    commit_each(&db, 2..=4).await?;
    let resumed = Item::events(&listener).after(position.unwrap()).await?;
    for mut items in [items, resumed] {
        expect_gap(&mut items, "lost commits").await?;
        expect(&mut items, 2..=4).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_unlogged_outbox_survives_a_restart_and_gives_a_gap_after_a_crash() -> Result<()> {
    let mut server = Server::builder().start()?;
    let db = prepare(server.database().await?).await?;
    db.execute("SELECT pgevents.set_unlogged(true)").await?;
    let (_listener, mut items) = follow(&db, settings()).await?;
    insert(&db, 1..=1).await?;
    server.restart()?;
    expect(&mut items, [1]).await?;

    server.crash()?;
    server.start()?;
    expect_gap(&mut items, "unlogged").await?;
    insert(&db, 2..=2).await?;
    expect(&mut items, [2]).await
}

async fn replicated(standby: &Login, count: i64) -> Result<()> {
    eventually(async || Ok(scalar::<i64>(standby, "SELECT count(*) FROM items").await? == count))
        .await
}

#[tokio::test]
async fn a_failover_to_a_current_standby_is_a_gap_and_then_every_event() -> Result<()> {
    let mut primary = Server::builder().start()?;
    let db = prepare(primary.database().await?).await?;
    let standby = primary.standby()?;
    let (proxy, copy) = (Proxy::start(&db)?, db.via(standby.port())?);
    let (listener, mut items) = follow(&proxy, settings()).await?;
    insert(&db, 1..=1).await?;
    expect(&mut items, [1]).await?;

    let refusal = listen(&copy, settings()).await.unwrap_err();
    assert!(refusal.to_string().contains("standby"), "{refusal}");

    proxy.freeze();
    commit_each(&db, 2..=4).await?;
    replicated(&copy, 4).await?;
    let fault = async {
        proxy.switch(&copy);
        proxy.reset();
        proxy.thaw();
        primary.crash()
    };
    knock_down(&listener, fault).await?;
    standby.promote().await?;
    insert(&copy, 5..=5).await?;
    expect_gap(&mut items, "failed over").await?;
    expect(&mut items, 2..=5).await
}

#[tokio::test]
async fn a_failover_to_a_lagging_standby_is_a_gap_and_then_its_own_events() -> Result<()> {
    let mut primary = Server::builder().start()?;
    let db = prepare(primary.database().await?).await?;
    let replication = Proxy::start(&db)?;
    let standby = primary.standby_via(replication.port())?;
    let (proxy, copy) = (Proxy::start(&db)?, db.via(standby.port())?);
    let (_listener, mut items) = follow(&proxy, settings()).await?;
    insert(&db, 1..=1).await?;
    replicated(&copy, 1).await?;
    replication.freeze();
    commit_each(&db, 2..=50).await?;
    expect(&mut items, 1..=50).await?;

    let passed = new_xid(&db).await?;
    primary.crash()?;
    drop(replication);
    standby.promote().await?;
    commit_each(&copy, 101..=105).await?;
    assert!(new_xid(&copy).await? < passed, "no id was reused");
    proxy.switch(&copy);
    expect_gap(&mut items, "failed over").await?;
    expect(&mut items, 101..=105).await
}
