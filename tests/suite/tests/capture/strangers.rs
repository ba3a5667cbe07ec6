//! A role with no grant calls every function that it may execute.

use anyhow::Result;
use pgevents_testdb::{Database, Login};
use pgevents_tests::{
    EACH_KIND, ack, installed, nack, receive, receive_all, run, scalar, sqlstate,
};
use serde_json::Value;
use sqlx::{Connection, PgPool};

const ROWS_WRITTEN: &str = "SELECT coalesce(sum(n_tup_ins + n_tup_upd + n_tup_del), 0)::bigint
                            FROM pg_stat_xact_user_tables";

/// A database with one acknowledged event, a delayed message and a schedule, and the calls to try.
async fn prepared() -> Result<(Database, PgPool, Vec<String>)> {
    let (db, pool) = installed().await?;
    run(&pool, EACH_KIND).await?;
    let contents = "INSERT INTO items VALUES (1);
                    SELECT pgevents.send('notes', 'note', '1', delay => '1 day')";
    run(&pool, contents).await?;
    let schedule = pgevents::Schedule::new("yearly", "0 0 1 1 *", &Note)?;
    schedule.save(&pool).await?;

    let event = &receive_all(&pool, "c").await?[0].event;
    let calls = sqlx::query_scalar(include_str!("public_calls.sql"))
        .bind(event["position"].as_str())
        .fetch_all(&pool)
        .await?;
    Ok((db, pool, calls))
}

#[derive(serde::Serialize, serde::Deserialize, pgevents::PgMessage)]
#[pg_message(topic = "notes")]
struct Note;

/// Adds unread events, a retry and a dead letter.
async fn add_events(pool: &PgPool) -> Result<()> {
    let writes =
        "INSERT INTO items VALUES (2), (3), (4); SELECT pgevents.send('notes', 'note', '2')";
    run(pool, writes).await?;
    let batch = receive(pool, "c", 2).await?;
    nack(pool, "c", &batch[0], false).await?;
    nack(pool, "c", &batch[1], true).await?;
    ack(pool, "c", &batch).await
}

/// Removes what changes from call to call with no event: the text of snapshots and times, spans
/// of time, and the doorbell's lock keys. Bytes, counts, event numbers and NULLs stay.
fn steady(value: Value) -> Value {
    const SMALLEST_LOCK_KEY: i64 = 1 << 48;
    match value {
        Value::String(text) if !text.starts_with("\\x") => "text".into(),
        Value::Number(number) if number.as_i64().is_none_or(|n| n >= SMALLEST_LOCK_KEY) => {
            "number".into()
        }
        Value::Array(items) => {
            let mut items: Vec<_> = items.into_iter().map(steady).collect();
            items.dedup_by(|a, b| a == "number" && b == "number");
            items.into()
        }
        Value::Object(fields) => (fields.into_iter())
            .map(|(name, field)| (name, steady(field)))
            .collect(),
        other => other,
    }
}

struct Answer {
    /// The steady part of the result, or the SQLSTATE of the error.
    result: Value,
    wrote: bool,
}

/// Makes each call in a transaction that is rolled back.
async fn answers(login: &Login, calls: &[String]) -> Result<Vec<Answer>> {
    let mut session = login.connect().await?;
    let mut answers = Vec::new();
    for call in calls {
        let mut tx = session.begin().await?;
        let before: i64 = scalar(&mut *tx, ROWS_WRITTEN).await?;
        let query = format!("SELECT coalesce(jsonb_agg(r), '[]') FROM (SELECT {call}) r");
        answers.push(match scalar(&mut *tx, &query).await {
            Ok(result) => Answer {
                result: steady(result),
                wrote: scalar::<i64>(&mut *tx, ROWS_WRITTEN).await? != before,
            },
            error => Answer {
                result: sqlstate(error)?.into(),
                wrote: false,
            },
        });
        tx.rollback().await?;
    }
    Ok(answers)
}

/// The calls that answer differently once there are more events.
fn revealing(calls: &[String], before: &[Answer], after: &[Answer]) -> Vec<String> {
    let pairs = calls.iter().zip(before.iter().zip(after));
    pairs
        .filter(|(_, (before, after))| before.result != after.result)
        .map(|(call, (before, after))| format!("{call}: {}, then {}", before.result, after.result))
        .collect()
}

#[tokio::test]
async fn no_answer_depends_on_the_events() -> Result<()> {
    let (db, pool, calls) = prepared().await?;
    let stranger = db.role().await?;
    let owners = answers(&db, &calls).await?;
    let strangers = answers(&stranger, &calls).await?;
    add_events(&pool).await?;

    // The owner's answers do change, which shows that the arguments reach the events.
    let to_owner = revealing(&calls, &owners, &answers(&db, &calls).await?);
    for function in ["receive", "dead_letters", "stream_stats", "read"] {
        let prefix = format!("pgevents.{function}");
        let reached = to_owner.iter().any(|call| call.starts_with(&prefix));
        assert!(reached, "public_calls.sql lacks arguments for {function}");
    }
    let to_stranger = revealing(&calls, &strangers, &answers(&stranger, &calls).await?);
    assert!(to_stranger.is_empty(), "{to_stranger:#?}");
    Ok(())
}

#[tokio::test]
async fn no_call_changes_a_table() -> Result<()> {
    let (db, pool, calls) = prepared().await?;
    add_events(&pool).await?;
    let writing = async |login: &Login| {
        let answers = calls.iter().zip(answers(login, &calls).await?);
        let writing = answers.filter_map(|(call, answer)| answer.wrote.then_some(call));
        anyhow::Ok(writing.collect::<Vec<_>>())
    };
    assert!(!writing(&db).await?.is_empty());
    assert_eq!(writing(&db.role().await?).await?, [""; 0]);
    Ok(())
}
