use anyhow::Result;
use pgevents_testdb::{Proxy, Server};

use crate::select;

#[tokio::test]
async fn a_restart_keeps_unlogged_rows_and_a_crash_loses_them() -> Result<()> {
    let mut server = Server::builder().setting("work_mem", "7MB").start()?;
    let database = server.database().await?;
    database
        .execute("CREATE UNLOGGED TABLE t AS SELECT 1")
        .await?;
    server.restart()?;
    assert_eq!(
        select(&database, "SELECT count(*)::text FROM t").await?,
        "1"
    );
    server.crash()?;
    assert!(database.connect().await.is_err());
    server.start()?;
    assert_eq!(
        select(&database, "SELECT count(*)::text FROM t").await?,
        "0"
    );
    assert_eq!(select(&database, "SHOW work_mem").await?, "7MB");
    Ok(())
}

#[test]
fn a_bad_setting_is_reported_with_the_servers_log() {
    let error = Server::builder()
        .setting("no_such_setting", 1)
        .start()
        .unwrap_err();
    assert!(error.to_string().contains("no_such_setting"), "{error}");
}

#[tokio::test]
async fn a_lagging_standby_is_promoted_without_the_last_commit() -> Result<()> {
    let mut primary = Server::builder().start()?;
    let database = primary.database().await?;
    database.execute("CREATE TABLE t AS SELECT 1 AS n").await?;
    let replication = Proxy::start(primary.superuser())?;
    let standby = primary.standby_via(replication.port())?;
    let front = Proxy::start(&database)?;

    replication.freeze();
    front.execute("INSERT INTO t VALUES (10)").await?;
    primary.crash()?;
    drop(replication);
    standby.promote().await?;
    front.switch(standby.superuser());

    front.execute("INSERT INTO t VALUES (100)").await?;
    assert_eq!(select(&front, "SELECT sum(n)::text FROM t").await?, "101");
    Ok(())
}

const SYSTEM_IDENTIFIER: &str = "SELECT system_identifier::text FROM pg_control_system()";

#[tokio::test]
async fn a_cold_copy_that_is_put_back_undoes_later_writes() -> Result<()> {
    let mut server = Server::builder().start_cloned()?;
    let database = server.database().await?;
    database.execute("CREATE TABLE t AS SELECT 1 AS n").await?;
    let copy = server.cold_copy()?;
    database.execute("INSERT INTO t VALUES (10)").await?;
    server.put_back(&copy)?;
    assert_eq!(select(&database, "SELECT sum(n)::text FROM t").await?, "1");
    Ok(())
}

#[tokio::test]
async fn clones_share_a_system_identifier_and_an_upgrade_makes_a_new_one() -> Result<()> {
    let twin = Server::builder().start_cloned()?;
    let shared = select(twin.superuser(), SYSTEM_IDENTIFIER).await?;
    let mut server = Server::builder().start_cloned()?;
    let database = server.database().await?;
    database.execute("CREATE TABLE t AS SELECT 1 AS n").await?;
    assert_eq!(select(&database, SYSTEM_IDENTIFIER).await?, shared);

    server.upgrade()?;
    assert_ne!(select(&database, SYSTEM_IDENTIFIER).await?, shared);
    assert_eq!(select(&database, "SELECT n::text FROM t").await?, "1");
    Ok(())
}

#[tokio::test]
async fn the_encoding_and_the_transaction_epoch_can_be_chosen() -> Result<()> {
    let mut server = Server::builder().encoding("LATIN1").start()?;
    server.set_transaction_epoch(3)?;
    let epoch = "SELECT (pg_current_xact_id()::text::bigint >> 32)::text";
    assert_eq!(select(server.superuser(), epoch).await?, "3");
    assert_eq!(
        select(server.superuser(), "SHOW server_encoding").await?,
        "LATIN1"
    );
    Ok(())
}
