//! Capture on servers that are set up in special ways.

use anyhow::Result;
use pgevents::{Listener, PgEvent};
use pgevents_testdb::Server;
use pgevents_tests::{
    Fixture, Item, assert_refused, eventually, major_version, setup_error, soon, take,
};

use crate::mirror::{ITEMS, Mirror, Row};

both_ways! {
    items(table = "items") { id: i64, value: i64 }
    a_transaction_can_be_prepared_while_a_listener_sleeps,
}

async fn a_transaction_can_be_prepared_while_a_listener_sleeps<T: Row>() -> Result<()> {
    let server = Server::builder()
        .setting("max_prepared_transactions", 2)
        .start()?;
    let mut m = Mirror::<T>::on(Fixture::on(server.database().await?).await?, ITEMS).await?;
    // A transaction that is over a second old rings whether or not the listener holds its locks.
    m.expect(&[
        (
            "BEGIN; SELECT pg_sleep(1.1); INSERT INTO items VALUES (1); PREPARE TRANSACTION 'a'",
            "",
        ),
        ("INSERT INTO items VALUES (2)", "I"),
        ("COMMIT PREPARED 'a'", "I"),
    ])
    .await
}

/// Before PostgreSQL 17 the queue's size is fixed at 8 GB, which is too much to fill here.
#[tokio::test]
async fn a_full_notification_queue_fails_no_write() -> Result<()> {
    if major_version(&Fixture::new().await?.pool).await? < 17 {
        eprintln!("skipped: this server has no max_notify_queue_pages");
        return Ok(());
    }
    let server = Server::builder()
        .setting("max_notify_queue_pages", 64)
        .start()?;
    let mut m = Mirror::<Item>::on(Fixture::on(server.database().await?).await?, ITEMS).await?;
    let mut stuck = m.db.connect().await?;
    sqlx::raw_sql("LISTEN other").execute(&mut stuck).await?;
    sqlx::raw_sql("BEGIN").execute(&mut stuck).await?;
    eventually(async || {
        Ok(m.sql("SELECT pg_notify('other', repeat('x', 7900))")
            .await
            .is_err())
    })
    .await?;
    assert_refused(m.sql("NOTIFY other").await, "too many notifications");
    m.expect(&[("SELECT pg_sleep(1.1); INSERT INTO items VALUES (1)", "I")])
        .await
}

#[tokio::test]
async fn replicated_rows_are_captured_once_on_each_side() -> Result<()> {
    let server = Server::builder()
        .setting("wal_level", "logical")
        .setting("wal_retrieve_retry_interval", "100ms")
        .start()?;
    let source = Fixture::on(server.database().await?)
        .await?
        .with_items()
        .await?;
    let mut copy = Mirror::<Item>::on(Fixture::on(server.database().await?).await?, ITEMS).await?;
    let mut consumer = Item::consumer(&source.listener, "reader").await?;
    source
        .sql("CREATE PUBLICATION everything FOR ALL TABLES; CREATE PUBLICATION items FOR TABLE items; INSERT INTO items VALUES (1)")
        .await?;
    // Within one server, CREATE SUBSCRIPTION would wait for itself if it made the slot.
    source
        .sql("SELECT pg_create_logical_replication_slot('copy', 'pgoutput')")
        .await?;
    let subscribe = |name: &str, options: &str| {
        format!(
            "CREATE SUBSCRIPTION {name} CONNECTION '{}' PUBLICATION {name} WITH (create_slot = false, {options})",
            source.db.url()
        )
    };
    copy.sql(&subscribe("items", "slot_name = 'copy'")).await?;
    let mut events = take(&mut copy.stream, 1).await?;
    source
        .sql("UPDATE items SET value = 1; DELETE FROM items; TRUNCATE items")
        .await?;
    events.extend(take(&mut copy.stream, 3).await?);
    let actions: Vec<_> = events
        .iter()
        .map(|event| event.action().to_string())
        .collect();
    assert_eq!(actions, ["insert", "update", "delete", "truncate"]);
    assert_eq!(copy.events("").await?, "");
    assert_refused(
        copy.sql(items::Packed::TRIGGER_SQL).await,
        "logical replication",
    );

    // Publishing the pgevents tables stops neither acknowledgements nor cleanup.
    let mut received = 0;
    while received < 4 {
        let (events, tx) = soon(consumer.receive()).await??;
        received += events.len();
        tx.commit().await?;
    }
    let moment = std::time::Duration::from_millis(50);
    let _cleaner = Listener::builder()
        .retention(moment)
        .cleanup_interval(moment)
        .connect(&source.pool)
        .await?;
    eventually(async || {
        source
            .scalar("SELECT NOT EXISTS (TABLE pgevents.outbox)")
            .await
    })
    .await?;

    copy.sql(&subscribe("everything", "enabled = false"))
        .await?;
    let (cause, _) = setup_error(Item::events(&copy.listener).await)?;
    assert!(
        cause.contains("replicates another database's pgevents tables"),
        "{cause}"
    );
    Ok(())
}
