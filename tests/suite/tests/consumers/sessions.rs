//! Transactions, isolation levels and versions.

use anyhow::Result;
use pgevents::{Error, Listener, PgEvent};
use pgevents_migrate::SCHEMA_VERSION;
use pgevents_tests::{Fixture, Item, next};

use crate::support::{consume, consumer, ids, insert};

#[tokio::test]
async fn tagging_and_muting_need_a_transaction() -> Result<()> {
    let f = Fixture::items().await?;
    for outcome in [
        pgevents::set_origin(&f.pool, "import").await,
        Item::mute(&f.pool).await,
    ] {
        assert!(matches!(outcome, Err(Error::Invalid { .. })), "{outcome:?}");
    }

    let mut items = Item::events(&f.listener).await?;
    let mut tx = f.pool.begin().await?;
    let nul = pgevents::set_origin(&mut *tx, "a\0b").await;
    assert!(matches!(nul, Err(Error::Invalid { .. })), "{nul:?}");
    let awkward = "'); \\ $1 \n é";
    pgevents::set_origin(&mut *tx, awkward).await?;
    sqlx::query("INSERT INTO items VALUES (1)")
        .execute(&mut *tx)
        .await?;
    tx.commit().await?;
    assert_eq!(
        next(&mut items).await??.meta().origin.as_deref(),
        Some(awkward)
    );
    Ok(())
}

#[tokio::test]
async fn a_consumer_works_at_read_committed_whatever_the_default() -> Result<()> {
    let f = Fixture::items().await?;
    let options =
        f.db.options()
            .options([("default_transaction_isolation", "serializable")]);
    let listener = Listener::connect(&sqlx::PgPool::connect_with(options).await?).await?;
    let mut consumer = consumer(&listener).await?;
    insert(&f, 1, 2).await?;
    drop(consumer.receive().await?);
    assert_eq!(ids(&consume(&mut consumer, 2).await?), [1, 2]);
    Ok(())
}

#[tokio::test]
async fn a_newer_schema_serves_the_clients_that_it_names() -> Result<()> {
    let f = Fixture::new().await?;
    let (ours, newer) = (SCHEMA_VERSION, SCHEMA_VERSION + 1);
    for (version, oldest_client, serves) in [(newer, ours, true), (newer, newer, false)] {
        for (name, value) in [("version", version), ("oldest_client", oldest_client)] {
            f.sql(&format!(
                "CREATE OR REPLACE FUNCTION pgevents.{name}() RETURNS integer
                 LANGUAGE sql RETURN {value}"
            ))
            .await?;
        }
        match Listener::connect(&f.pool).await {
            Ok(_) => assert!(serves),
            Err(error) => assert!(!serves && matches!(error, Error::Setup { .. }), "{error:?}"),
        }
    }
    Ok(())
}
