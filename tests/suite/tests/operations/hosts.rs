//! Servers that withhold something, and listeners that outlive their server's files.

use anyhow::Result;
use pgevents::{Error, Listener, PgEvent};
use pgevents_testdb::{Proxy, Server};
use pgevents_tests::{Fixture, Item, next, take};

use crate::shop::{Release, Shop, Site};
use crate::support::young;

/// PostgreSQL finds a built-in function's code by its id, so the stand-in has to take its name.
const WITHHOLD_THE_WAL_POSITION: &str = "
    ALTER FUNCTION pg_catalog.pg_current_wal_lsn() RENAME TO withheld;
    CREATE FUNCTION pg_catalog.pg_current_wal_lsn() RETURNS pg_lsn LANGUAGE plpgsql
    AS $$ BEGIN RAISE feature_not_supported USING MESSAGE = 'this host has no WAL position'; END $$";

#[tokio::test]
async fn a_host_on_which_pg_current_wal_lsn_raises() -> Result<()> {
    let site = Site::empty(young().await?).await?;
    site.superuser.execute(WITHHOLD_THE_WAL_POSITION).await?;
    assert!(site.sql("SELECT pg_current_wal_lsn()").await.is_err());
    let mut shop = Shop::open(site, Release::Current, 1).await?;
    shop.fall_behind().await?;
    shop.clean_up().await?;
    shop.copy_template().await?;
    shop.check().await
}

#[tokio::test]
async fn a_cold_copy_put_back_under_a_running_listener_gives_a_gap() -> Result<()> {
    let mut server = Server::builder().start_cloned()?;
    let fixture = Fixture::on(server.database().await?)
        .await?
        .with_items()
        .await?;
    fixture.listener.close().await;
    let copy = server.cold_copy()?;
    let proxy = Proxy::start(&fixture.db)?;
    let listener = Listener::connect(&proxy.pool().await?).await?;
    let mut items = Item::events(&listener).await?;
    let insert = async |id: i64| {
        fixture
            .db
            .execute(&format!("INSERT INTO items VALUES ({id})"))
            .await
    };
    for id in 1..=3 {
        insert(id).await?;
    }
    take(&mut items, 3).await?;

    // By the time the listener is back, other rows have the transaction ids that it has read.
    proxy.freeze();
    server.put_back(&copy)?;
    for id in 11..=30 {
        insert(id).await?;
    }
    proxy.reset();
    proxy.thaw();
    let first = next(&mut items).await?;
    assert!(matches!(first, Err(Error::Gap { .. })), "{first:?}");
    insert(100).await?;
    while next(&mut items).await??.row().map(|item| item.id) != Some(100) {}
    Ok(())
}
