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
