//! Losing the connection, while the database keeps its data.

use anyhow::Result;
use pgevents::{Health, Listener};
use pgevents_testdb::{Proxy, Server};
use pgevents_tests::{next, soon};

use crate::support::*;

async fn comes_up(listener: &Listener) -> Result<()> {
    soon(listener.health().wait_for(Health::is_up)).await??;
    Ok(())
}

#[tokio::test]
async fn a_killed_backend_loses_nothing() -> Result<()> {
    let db = database().await?;
    let (listener, mut items) = follow(&db, settings()).await?;
    for id in 1..=3 {
        let kill = format!(
            "INSERT INTO items VALUES ({id}); SELECT pg_terminate_backend(pid) FROM ({LOCKERS}) l"
        );
        knock_down(&listener, db.execute(&kill)).await?;
        expect(&mut items, [id]).await?;
        comes_up(&listener).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_restart_or_a_crash_loses_nothing_and_gives_no_gap() -> Result<()> {
    let mut server = Server::builder().start()?;
    let db = prepare(server.database().await?).await?;
    let proxy = Proxy::start(&db)?;
    let (listener, mut items) = follow(&proxy, settings()).await?;
    for (stop, id) in [Server::stop, Server::crash, Server::crash]
        .into_iter()
        .zip((0..).step_by(10))
    {
        insert(&db, id..=id).await?;
        expect(&mut items, [id]).await?;
        proxy.freeze();
        commit_each(&db, id + 1..=id + 9).await?;
        let fault = async {
            stop(&mut server)?;
            proxy.reset();
            proxy.thaw();
            Ok(())
        };
        knock_down(&listener, fault).await?;
        server.start()?;
        expect(&mut items, id + 1..=id + 9).await?;
        comes_up(&listener).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_socket_that_stays_frozen_is_replaced() -> Result<()> {
    let db = database().await?;
    let proxy = Proxy::start(&db)?;
    let (listener, mut items) = follow(&proxy, settings()).await?;
    proxy.freeze_open();
    knock_down(&listener, insert(&db, 1..=3)).await?;
    expect(&mut items, 1..=3).await?;
    comes_up(&listener).await
}

#[tokio::test]
async fn resets_amid_a_backlog_neither_lose_nor_repeat() -> Result<()> {
    let db = database().await?;
    let proxy = Proxy::start(&db)?;
    let (listener, mut items) = follow(&proxy, settings().buffer(500)).await?;
    insert(&db, 0..=11_999).await?;
    for first in (0..12_000).step_by(1500) {
        proxy.reset();
        expect(&mut items, first..first + 1500).await?;
    }
    insert(&db, -1..=-1).await?;
    expect(&mut items, [-1]).await?;
    comes_up(&listener).await
}

#[tokio::test]
async fn a_login_that_is_refused_on_reconnecting_is_an_error_item() -> Result<()> {
    let db = database().await?;
    let (listener, mut items) = follow(&db, settings()).await?;
    let admin = db.superuser();
    let role = db.user();
    admin.execute(&format!("ALTER ROLE {role} NOLOGIN")).await?;
    let kill = format!("SELECT pg_terminate_backend(pid) FROM ({LOCKERS}) l");
    admin.execute(&kill).await?;
    let error = next(&mut items).await?.unwrap_err();
    assert!(error.to_string().contains("log in"), "{error}");
    assert!(matches!(*listener.health().borrow(), Health::Down(_)));
    admin.execute(&format!("ALTER ROLE {role} LOGIN")).await?;
    comes_up(&listener).await
}
