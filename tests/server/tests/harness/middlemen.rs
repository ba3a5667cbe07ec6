use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use pgevents_testdb::{Database, PgBouncer, Proxy};
use sqlx::{Connection, Row};
use tokio::time::timeout;

#[tokio::test]
async fn pgbouncer_lets_two_clients_share_one_backend() -> Result<()> {
    let database = Database::fresh().await?.unprivileged().await?;
    let Some(pooler) = PgBouncer::start(&database)? else {
        return Ok(());
    };
    let (mut first, mut second) = (pooler.connect().await?, pooler.connect().await?);
    let pid = || sqlx::raw_sql("SELECT pg_backend_pid()");
    let first_pid: i32 = pid().fetch_one(&mut first).await?.get(0);
    first.ping().await?;
    assert_eq!(
        pid().fetch_one(&mut second).await?.get::<i32, _>(0),
        first_pid
    );
    Ok(())
}

#[tokio::test]
async fn a_frozen_connection_answers_only_after_the_thaw() -> Result<()> {
    let database = Database::fresh().await?;
    let proxy = Proxy::start(&database)?;
    let mut connection = proxy.connect().await?;
    proxy.freeze_open();
    let mut ping = pin!(connection.ping());
    assert!(
        timeout(Duration::from_millis(100), &mut ping)
            .await
            .is_err()
    );
    proxy.execute("SELECT").await?;
    proxy.thaw();
    Ok(ping.await?)
}

#[tokio::test]
async fn a_reset_breaks_open_connections_only() -> Result<()> {
    let database = Database::fresh().await?;
    let proxy = Proxy::start(&database)?;
    let mut connection = proxy.connect().await?;
    proxy.reset();
    assert!(connection.ping().await.is_err());
    proxy.execute("SELECT").await
}
