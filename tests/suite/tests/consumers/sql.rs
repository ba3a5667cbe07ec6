//! The SQL interface.

use anyhow::Result;
use pgevents::PgEvent;
use pgevents_tests::{Fixture, Item, eventually, take};
use serde_json::{Value, json};

use crate::support::{Received, ack, insert, nack, outcome, receive};

fn fields(batch: &[Received], names: &[&str]) -> Value {
    batch
        .iter()
        .map(|row| Value::from_iter(names.iter().map(|name| row.event[name].clone())))
        .collect()
}

#[tokio::test]
async fn changes_come_as_json_with_the_ids_that_rust_gives() -> Result<()> {
    let f = Fixture::items().await?;
    let mut live = Item::events(&f.listener).await?;
    f.sql("SELECT pgevents.subscribe('c', 'public.items')")
        .await?;
    f.sql("SELECT pgevents.set_origin('shop'); INSERT INTO items VALUES (1); UPDATE items SET value = 2; DELETE FROM items; TRUNCATE items").await?;
    let batch = receive(&f.pool, 10).await?;
    let (before, after) = (json!({"id": 1, "value": 0}), json!({"id": 1, "value": 2}));
    assert_eq!(
        fields(&batch, &["operation", "old", "new"]),
        json!([
            ["insert", null, before],
            ["update", before, after],
            ["delete", after, null],
            ["truncate", null, null]
        ])
    );
    for (row, event) in batch.iter().zip(take(&mut live, 4).await?) {
        let meta = serde_json::to_value(event.meta())?;
        for name in ["id", "schema", "table", "transaction", "origin"] {
            assert_eq!(row.event[name], meta[name], "{name}");
        }
        let time = |value: &Value| {
            chrono::DateTime::parse_from_rfc3339(value.as_str().unwrap_or_default())
        };
        assert_eq!(time(&row.event["time"])?, time(&meta["time"])?);
        assert_eq!((row.id, row.attempt), (event.meta().id, 1));
    }
    assert!(
        receive(&f.pool, 10).await?.is_empty(),
        "the batch is leased"
    );
    ack(&f.pool, &batch).await?;
    assert_eq!(
        outcome(&f.pool, &format!("ack('c', '{}')", batch[0].batch)).await?,
        "PE003"
    );

    let position = batch[1].event["position"].as_str().unwrap_or_default();
    f.sql(&format!("SELECT pgevents.seek('c', '{position}')"))
        .await?;
    assert_eq!(
        fields(&receive(&f.pool, 10).await?, &["operation"]),
        json!([["delete"], ["truncate"]])
    );
    let mut resumed = Item::events(&f.listener).after(position.parse()?).await?;
    assert_eq!(take(&mut resumed, 1).await?[0].meta().id, batch[2].id);
    Ok(())
}

#[tokio::test]
async fn messages_are_sent_as_jsonb_or_text_and_filtered_by_kind() -> Result<()> {
    let f = Fixture::new().await?;
    f.listener.close().await;
    f.sql("SELECT pgevents.create_topic('t'); SELECT pgevents.subscribe('c', ARRAY['t'], kinds => '{a,b}')").await?;
    f.sql(
        r#"SELECT pgevents.send('t', 'a', '{"n": 1}'::jsonb, 'k');
           SELECT pgevents.send('t', 'unread', '2');
           SELECT pgevents.send('t', 'b', 'plain (text)');
           SELECT pgevents.send_batch('t', 'a', ARRAY['3', 'null']::jsonb[], ARRAY['x', NULL]);
           SELECT pgevents.send_batch('t', 'b', ARRAY['[4]', '']);
           SELECT pgevents.send('t', 'a', '5', delay => '1 ms')"#,
    )
    .await?;
    let batch = receive(&f.pool, 10).await?;
    assert_eq!(
        fields(&batch, &["kind", "key", "payload"]),
        json!([["a", "k", {"n": 1}], ["b", null, "plain (text)"], ["a", "x", 3], ["a", null, null], ["b", null, [4]], ["b", null, ""]])
    );
    ack(&f.pool, &batch).await?;
    // With no listener, receive releases delayed messages.
    eventually(async || Ok(fields(&receive(&f.pool, 10).await?, &["payload"]) == json!([[5]])))
        .await
}

#[tokio::test]
async fn receive_a_write_to_the_table_and_ack_are_one_transaction() -> Result<()> {
    let f = Fixture::items().await?;
    f.sql("SELECT pgevents.subscribe('c', 'public.items')")
        .await?;
    insert(&f, 1, 1).await?;
    for (value, commit) in [(0, false), (0, true), (1, true), (2, true)] {
        let mut tx = f.pool.begin().await?;
        // A transaction with a later id commits first, so this one is amid its own snapshot.
        sqlx::query("SELECT pg_current_xact_id()")
            .execute(&mut *tx)
            .await?;
        f.sql("SELECT pg_current_xact_id()").await?;
        let batch = receive(&mut *tx, 10).await?;
        assert_eq!(
            fields(&batch, &["new"]),
            json!([[{"id": 1, "value": value}]])
        );
        sqlx::query("UPDATE items SET value = value + 1")
            .execute(&mut *tx)
            .await?;
        ack(&mut *tx, &batch).await?;
        assert!(receive(&mut *tx, 10).await?.is_empty());
        if commit {
            tx.commit().await?
        } else {
            tx.rollback().await?
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_lease_that_ran_out_is_taken_over_one_event_at_a_time() -> Result<()> {
    let f = Fixture::items().await?;
    f.sql("SELECT pgevents.subscribe('c', 'public.items')")
        .await?;
    insert(&f, 1, 2).await?;
    let lost: Vec<Received> =
        sqlx::query_as("SELECT * FROM pgevents.receive('c', lease => '1 microsecond')")
            .fetch_all(&f.pool)
            .await?;
    for event in &lost {
        let batch = receive(&f.pool, 10).await?;
        assert_eq!(
            (batch.len(), batch[0].id, batch[0].attempt),
            (1, event.id, 2)
        );
        assert!(ack(&f.pool, &lost).await.is_err() && nack(&f.pool, event, true).await.is_err());
        ack(&f.pool, &batch).await?;
    }
    assert_eq!(lost.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_stale_snapshot_cannot_take_or_acknowledge_a_batch_again() -> Result<()> {
    let f = Fixture::items().await?;
    f.sql("SELECT pgevents.subscribe('c', 'public.items'); INSERT INTO items VALUES (1)")
        .await?;
    let stale = async || {
        f.pool
            .begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            .await
    };
    let mut before_receive = stale().await?;
    let batch = receive(&f.pool, 1).await?;
    let mut before_ack = stale().await?;
    ack(&f.pool, &batch).await?;
    assert_eq!(
        outcome(&mut *before_receive, "receive('c')").await?,
        "40001"
    );
    assert_eq!(
        outcome(&mut *before_ack, &format!("ack('c', '{}')", batch[0].batch)).await?,
        "40001"
    );
    Ok(())
}

#[tokio::test]
async fn bad_arguments_get_their_sqlstate() -> Result<()> {
    let f = Fixture::items().await?;
    f.sql("SELECT pgevents.create_topic('t'), pgevents.subscribe('c', 'public.items'); INSERT INTO items VALUES (1)").await?;
    let batch = receive(&f.pool, 1).await?[0].batch.to_string();
    for line in include_str!("calls.txt").lines() {
        let (expected, call) = line.split_once(' ').unwrap_or_default();
        assert_eq!(
            outcome(&f.pool, &call.replace("BATCH", &batch)).await?,
            expected,
            "{call}"
        );
    }
    Ok(())
}
