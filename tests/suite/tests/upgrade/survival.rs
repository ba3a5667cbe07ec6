//! What version 1 had stored is there after the upgrade.

use anyhow::{Context, Result};
use pgevents::{Listener, PgEvent, admin};
use pgevents_tests::{
    Item, Received, ack, consume, eventually, nack, receive, receive_all, scalar, sqlstate,
    summaries, take, texts,
};
use serde_json::Value;

use crate::v1::{TABLES, V1, send};

/// The event without its position, which differs from one reading to the next.
fn contents(received: &Received) -> Value {
    let mut event = received.event.clone();
    event["position"].take();
    event
}

#[tokio::test]
async fn events_keep_their_contents_and_ids() -> Result<()> {
    let v1 = V1::new().await?;
    for table in TABLES {
        v1.sql(&format!(
            "SELECT pgevents.set_origin('import'); INSERT INTO {table} VALUES (1), (2);
             UPDATE {table} SET value = 1; DELETE FROM {table} WHERE id = 1; TRUNCATE {table}"
        ))
        .await?;
    }
    v1.sql("SELECT pgevents.send_batch('notes', 'note', ARRAY['1', '\"(é)\"'], ARRAY['k', NULL])")
        .await?;
    let before = receive_all(&v1.pool, "c").await?;
    assert_eq!(before.len(), 32);

    v1.upgrade().await?;
    assert_eq!(v1.delivered("c").await?, [""; 0]);
    v1.sql("SELECT pgevents.seek('c', 'oldest')").await?;
    let after = receive_all(&v1.pool, "c").await?;
    assert_eq!(
        after.iter().map(contents).collect::<Vec<_>>(),
        before.iter().map(contents).collect::<Vec<_>>()
    );

    let listener = Listener::connect(&v1.pool).await?;
    let mut in_rust = (Item::consumer(&listener, "rust").start(pgevents::Start::Oldest)).await?;
    assert_eq!(consume(&mut in_rust, 1).await?[0].meta().id, before[0].id);
    Ok(())
}

#[tokio::test]
async fn a_cursor_amid_a_packed_statement_goes_on_and_a_late_commit_follows() -> Result<()> {
    let v1 = V1::new().await?;
    let mut late = v1.pool.begin().await?;
    pgevents_tests::run(&mut *late, "INSERT INTO items VALUES (5)").await?;
    v1.sql("INSERT INTO packs VALUES (1), (2), (3), (4)")
        .await?;
    ack(&v1.pool, "c", &receive(&v1.pool, "c", 2).await?).await?;
    late.commit().await?;

    v1.upgrade().await?;
    v1.sql("INSERT INTO packs VALUES (6)").await?;
    let expected = ["insert 3", "insert 4", "insert 5", "insert 6"];
    assert_eq!(v1.delivered("c").await?, expected);
    Ok(())
}

#[tokio::test]
async fn an_open_batch_is_settled_by_its_version_1_ids() -> Result<()> {
    for partitions in [1, 2] {
        let v1 = V1::new().await?;
        v1.sql(&format!(
            "SELECT pgevents.subscribe('open', 'public.items', partitions => {partitions});
             INSERT INTO items VALUES (1); UPDATE items SET value = 1; DELETE FROM items"
        ))
        .await?;
        let batch = receive(&v1.pool, "open", 2).await?;
        assert_eq!(summaries(&batch), ["insert 1", "update 1"]);

        v1.upgrade().await?;
        assert_eq!(v1.delivered("open").await?, [""; 0]);
        nack(&v1.pool, "open", &batch[1], false).await?;
        ack(&v1.pool, "open", &batch).await?;
        assert_eq!(v1.delivered("open").await?, ["delete 1"]);
        assert_eq!(admin::dead_letters(&v1.pool, "open", 0, 9).await?.len(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn an_open_batch_whose_lease_ran_out_is_taken_over() -> Result<()> {
    let v1 = V1::new().await?;
    v1.sql("INSERT INTO items VALUES (1), (2), (3)").await?;
    let brief = sqlx::query_as("SELECT * FROM pgevents.receive('c', 2, '1 microsecond')");
    let abandoned: Vec<Received> = brief.fetch_all(&v1.pool).await?;

    v1.upgrade().await?;
    let again = receive_all(&v1.pool, "c").await?;
    assert_eq!(summaries(&again), ["insert 1", "insert 2", "insert 3"]);
    let attempts: Vec<_> = again.iter().map(|event| event.attempt).collect();
    assert_eq!(attempts, [2, 2, 1]);
    assert_eq!(sqlstate(ack(&v1.pool, "c", &abandoned).await)?, "PE003");
    Ok(())
}

/// Subscribes `slow`, whose retries are never due, and `quick`, whose retries are due at once.
/// Both fail the event that `write` makes.
async fn fail_first_event(v1: &V1, stream: &str, write: &str) -> Result<()> {
    v1.sql(&format!(
        "SELECT pgevents.subscribe('slow', '{stream}', retry_delay => '1 hour'),
                pgevents.subscribe('quick', '{stream}', retry_delay => '0');
         {write}"
    ))
    .await?;
    for consumer in ["slow", "quick"] {
        let batch = receive(&v1.pool, consumer, 1).await?;
        nack(&v1.pool, consumer, &batch[0], true).await?;
        ack(&v1.pool, consumer, &batch).await?;
    }
    Ok(())
}

async fn a_retry_holds_its_key(options: &str) -> Result<()> {
    let v1 = V1::new().await?;
    v1.sql(&format!(
        r#"CREATE TABLE keyed (id bigint PRIMARY KEY, name text, hidden text, value bigint);
           SELECT pgevents.watch('{{"stream": "keyed", "schema": "public", "table": "keyed",
               "columns": ["id", "name", "value"], "on": ["insert", "update", "delete"], {options}}}')"#
    ))
    .await?;
    fail_first_event(&v1, "keyed", "INSERT INTO keyed VALUES (1, 'a b', 'x', 0)").await?;
    v1.sql("UPDATE keyed SET value = 1").await?;

    v1.upgrade().await?;
    v1.sql(
        "UPDATE keyed SET value = 2; DELETE FROM keyed; INSERT INTO keyed VALUES (2, 'b', 'y', 0)",
    )
    .await?;
    assert_eq!(v1.delivered("slow").await?, ["insert 2"]);
    let retried = receive_all(&v1.pool, "quick").await?;
    let expected = ["insert 1", "update 1", "update 1", "delete 1", "insert 2"];
    assert_eq!(summaries(&retried), expected);
    assert_eq!((retried[0].attempt, retried[1].attempt), (2, 1));
    Ok(())
}

#[tokio::test]
async fn a_retry_holds_an_integer_key() -> Result<()> {
    a_retry_holds_its_key(r#""key": ["id"]"#).await
}

#[tokio::test]
async fn a_retry_holds_a_text_key() -> Result<()> {
    a_retry_holds_its_key(r#""key": ["name"]"#).await
}

#[tokio::test]
async fn a_retry_holds_a_composite_key() -> Result<()> {
    a_retry_holds_its_key(r#""key": ["name", "id"]"#).await
}

#[tokio::test]
async fn a_retry_holds_a_key_that_is_not_among_the_columns() -> Result<()> {
    a_retry_holds_its_key(r#""key": ["hidden"]"#).await
}

#[tokio::test]
async fn a_retry_holds_the_key_of_a_packed_stream() -> Result<()> {
    a_retry_holds_its_key(r#""key": ["id", "hidden"], "packed": true"#).await
}

#[tokio::test]
async fn a_retry_holds_a_messages_key() -> Result<()> {
    let send = |id, key| {
        format!("SELECT pgevents.send('notes', 'note', jsonb_build_object('id', {id}), '{key}');")
    };
    let v1 = V1::new().await?;
    fail_first_event(&v1, "notes", &send(1, "a")).await?;
    v1.upgrade().await?;
    v1.sql(&(send(2, "a") + &send(3, "b"))).await?;
    assert_eq!(v1.delivered("slow").await?, ["message 3"]);
    let expected = ["message 1", "message 2", "message 3"];
    assert_eq!(v1.delivered("quick").await?, expected);
    Ok(())
}

#[tokio::test]
async fn queued_current_rows_come_before_later_changes() -> Result<()> {
    let v1 = V1::new().await?;
    v1.sql("INSERT INTO items VALUES (1)").await?;
    v1.sql("SELECT pgevents.subscribe('copy', 'public.items', 'current_rows')")
        .await?;
    v1.upgrade().await?;
    v1.sql("DELETE FROM items").await?;
    let expected = ["current 1", "ready", "delete 1"];
    assert_eq!(v1.delivered("copy").await?, expected);
    Ok(())
}

#[tokio::test]
async fn dead_letters_are_listed_as_before_and_can_be_replayed() -> Result<()> {
    const LETTERS: &str = "SELECT (id, failed_at, attempts, error, event - 'position')::text
                           FROM pgevents.dead_letters('c')";
    let v1 = V1::new().await?;
    v1.sql(&format!("INSERT INTO items VALUES (1); {}", send(2)))
        .await?;
    let batch = receive(&v1.pool, "c", 2).await?;
    for event in &batch {
        nack(&v1.pool, "c", event, false).await?;
    }
    ack(&v1.pool, "c", &batch).await?;
    let before = texts(&v1.pool, LETTERS).await?;

    v1.upgrade().await?;
    assert_eq!(texts(&v1.pool, LETTERS).await?, before);
    assert_eq!(admin::replay_all(&v1.pool, "c").await?, 2);
    let replayed = receive_all(&v1.pool, "c").await?;
    assert_eq!(summaries(&replayed), ["insert 1", "message 2"]);
    assert_eq!(replayed[0].id, batch[0].id);
    Ok(())
}

#[tokio::test]
async fn delayed_messages_come_when_they_are_due() -> Result<()> {
    let v1 = V1::new().await?;
    v1.sql(
        r#"SELECT pgevents.send('notes', 'note', '{"id": 1}', delay => '1 hour'),
                  pgevents.send('notes', 'note', '{"id": 2}', 'k', delay => '1 microsecond')"#,
    )
    .await?;
    v1.upgrade().await?;
    // The first call releases the message, which is visible from that call's commit.
    let mut due = receive_all(&v1.pool, "c").await?;
    due.extend(receive_all(&v1.pool, "c").await?);
    assert_eq!(summaries(&due), ["message 2"]);
    assert_eq!(due[0].event["key"], "k");
    let delayed = "SELECT delayed FROM pgevents.stream_stats() WHERE stream = 'notes'";
    assert_eq!(scalar::<i64>(&v1.pool, delayed).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_schedule_keeps_its_due_time_and_fires() -> Result<()> {
    const SCHEDULES: &str =
        "SELECT (name, cron, time_zone, topic, kind, key, payload, next_at)::text
                             FROM pgevents.list_schedules()";
    let v1 = V1::new().await?;
    v1.sql(
        r#"SELECT pgevents.put_schedule(
               'yearly', '0 0 1 1 *', 'Europe/Berlin', 'notes', 'note', 'k', '{"id": 1}', now())"#,
    )
    .await?;
    let before = texts(&v1.pool, SCHEDULES).await?;

    v1.upgrade().await?;
    assert_eq!(texts(&v1.pool, SCHEDULES).await?, before);
    let _listener = Listener::connect(&v1.pool).await?;
    eventually(async || Ok(texts(&v1.pool, SCHEDULES).await? != before)).await?;
    assert_eq!(v1.delivered("c").await?, ["message 1"]);
    Ok(())
}

#[tokio::test]
async fn each_grant_allows_what_it_did_and_no_more() -> Result<()> {
    let calls = [
        ("send", "SELECT pgevents.send('notes', 'note', '1')"),
        ("mute", "SELECT pgevents.mute('notes')"),
        ("read operate", "SELECT pgevents.receive('mail')"),
        ("operate", "SELECT pgevents.seek('mail', 'oldest')"),
        ("", "SELECT pgevents.receive('c')"),
    ];
    let v1 = V1::new().await?;
    v1.sql("SELECT pgevents.subscribe('mail', 'notes')").await?;
    let mut roles = Vec::new();
    for privilege in ["send", "mute", "read", "operate"] {
        let role = v1.db.role().await?;
        let user = role.user();
        v1.sql(&format!(
            "SELECT pgevents.grant('{privilege}', 'notes', '{user}')"
        ))
        .await?;
        roles.push((privilege, role));
    }

    v1.upgrade().await?;
    for (privilege, role) in roles {
        for (allowing, call) in calls {
            let state = sqlstate(role.execute(&format!("BEGIN; {call}; ROLLBACK")).await)?;
            let expected = if allowing.contains(privilege) {
                "ok"
            } else {
                "42501"
            };
            assert_eq!(state, expected, "{privilege}: {call}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_unlogged_outbox_stays_unlogged_and_keeps_its_events() -> Result<()> {
    let v1 = V1::new().await?;
    v1.sql("SELECT pgevents.set_unlogged(true); INSERT INTO items VALUES (1)")
        .await?;
    v1.upgrade().await?;
    let unlogged =
        "SELECT relpersistence = 'u' FROM pg_class WHERE oid = 'pgevents.outbox'::regclass";
    assert!(scalar::<bool>(&v1.pool, unlogged).await?);
    assert_eq!(v1.delivered("c").await?, ["insert 1"]);
    Ok(())
}

#[tokio::test]
async fn saved_positions_go_on_with_no_gap() -> Result<()> {
    let v1 = V1::new().await?;
    v1.sql("INSERT INTO items VALUES (1), (2)").await?;
    let event = &receive_all(&v1.pool, "c").await?[0].event;
    let from_sql = event["position"].as_str().context("no position")?;
    // Version 1's Rust client wrote the newest transaction that it had read where SQL wrote 0.
    let from_rust = from_sql.replacen("_0_", &format!("_{}_", event["transaction"]), 1);
    v1.sql("INSERT INTO items VALUES (3)").await?;

    v1.upgrade().await?;
    v1.sql("INSERT INTO items VALUES (4)").await?;
    let listener = Listener::connect(&v1.pool).await?;
    for (name, position) in [("sql", from_sql), ("rust", &from_rust)] {
        let mut stream = Item::events(&listener).after(position.parse()?).await?;
        let events = take(&mut stream, 3).await?;
        let ids: Vec<_> = events
            .iter()
            .flat_map(|event| event.row())
            .map(|row| row.id)
            .collect();
        assert_eq!(ids, [2, 3, 4], "{position}");

        v1.sql(&format!(
            "SELECT pgevents.subscribe('{name}', 'public.items', '{position}')"
        ))
        .await?;
        assert_eq!(
            v1.delivered(name).await?,
            ["insert 2", "insert 3", "insert 4"]
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_position_that_cleanup_had_passed_is_still_refused() -> Result<()> {
    let v1 = V1::new().await?;
    v1.sql("INSERT INTO items VALUES (1), (2)").await?;
    let event = &receive_all(&v1.pool, "c").await?[0].event;
    let position = event["position"].as_str().context("no position")?;
    eventually(async || scalar(&v1.pool, "SELECT pgevents.cleanup('0') > 0").await).await?;

    v1.upgrade().await?;
    let subscribe = format!("SELECT pgevents.subscribe('late', 'public.items', '{position}')");
    assert_eq!(sqlstate(v1.sql(&subscribe).await)?, "PE005");
    Ok(())
}
