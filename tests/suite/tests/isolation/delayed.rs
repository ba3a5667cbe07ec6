//! A transaction that has released one topic's delayed message holds up no other topic's.

use anyhow::Result;
use pgevents::{Listener, PgMessage};
use pgevents_testdb::Database;
use pgevents_tests::{begin, eventually, installed, next, receive_all, run, scalar, summaries};
use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, PgPool};

#[derive(Debug, Deserialize, PgMessage, Serialize)]
#[pg_message(topic = "other", kind = "reminder")]
struct Reminder {
    id: i64,
}

/// The topics `held` and `other`, each with a consumer of its name.
async fn topics() -> Result<(Database, PgPool)> {
    let (db, pool) = installed().await?;
    let sql = "SELECT pgevents.create_topic('held'), pgevents.create_topic('other');
               SELECT pgevents.subscribe('held', 'held'), pgevents.subscribe('other', 'other')";
    run(&pool, sql).await?;
    Ok((db, pool))
}

/// Sends a delayed message, and returns once it is due.
async fn send_due(pool: &PgPool, topic: &str) -> Result<()> {
    let send = format!(
        r#"SELECT (clock_timestamp() + interval '1 ms')::text
           FROM pgevents.send('{topic}', 'reminder', '{{"id": 1}}'::jsonb, delay => '1 ms')"#
    );
    let due: String = scalar(pool, &send).await?;
    let is_due = format!("SELECT clock_timestamp() > '{due}'");
    eventually(async || scalar(pool, &is_due).await).await
}

async fn open_receive(db: &Database) -> Result<PgConnection> {
    begin(db, "SELECT * FROM pgevents.receive('held')").await
}

/// The call that releases a message need not be the one that returns it.
async fn assert_delivered(pool: &PgPool, consumer: &str) -> Result<()> {
    let mut events = receive_all(pool, consumer).await?;
    events.extend(receive_all(pool, consumer).await?);
    assert_eq!(summaries(&events), ["message 1"], "for {consumer}");
    Ok(())
}

#[tokio::test]
async fn a_message_that_comes_due_during_an_open_receive_is_delivered() -> Result<()> {
    let (db, pool) = topics().await?;
    send_due(&pool, "held").await?;
    let mut open = open_receive(&db).await?;
    send_due(&pool, "other").await?;
    assert_delivered(&pool, "other").await?;
    run(&mut open, "ROLLBACK").await?;
    assert_delivered(&pool, "held").await
}

#[tokio::test]
async fn a_message_that_was_due_before_an_open_receive_is_delivered() -> Result<()> {
    let (db, pool) = topics().await?;
    send_due(&pool, "other").await?;
    send_due(&pool, "held").await?;
    let _open = open_receive(&db).await?;
    assert_delivered(&pool, "other").await
}

#[tokio::test]
async fn a_listener_releases_messages_during_an_open_receive() -> Result<()> {
    let (db, pool) = topics().await?;
    send_due(&pool, "held").await?;
    let _open = open_receive(&db).await?;
    let listener = Listener::connect(&pool).await?;
    let mut reminders = Reminder::messages(&listener).await?;
    send_due(&pool, "other").await?;
    assert_eq!(next(&mut reminders).await??.payload().id, 1);
    Ok(())
}
