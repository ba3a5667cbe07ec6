//! An upgrade while writers write.

use std::cell::Cell;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use pgevents_tests::{Received, ack, eventually, receive, receive_all};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::v1::{TABLES, V1};

const WRITERS: i64 = 3;
/// Each writer has this many ids to itself.
const IDS: i64 = 1_000_000;

#[derive(Default)]
struct Progress {
    commits: Cell<u32>,
    stop: Cell<bool>,
}

impl Progress {
    async fn more_commits(&self) -> Result<()> {
        let wanted = self.commits.get() + 40;
        eventually(async || Ok(self.commits.get() >= wanted)).await
    }
}

/// Writes to a table or the topic, and returns the events that are owed for it. The statements
/// are prepared, so plans that were made under version 1 meet the upgrade.
async fn write(session: &mut PgConnection, target: &str, id: i64) -> Result<Vec<String>> {
    let statements = match target {
        "notes" => vec![(
            "message",
            "SELECT pgevents.send('notes', 'note', jsonb_build_object('id', $1))".to_owned(),
        )],
        table => vec![
            ("insert", format!("INSERT INTO {table} VALUES ($1)")),
            (
                "update",
                format!("UPDATE {table} SET value = 1 WHERE id = $1"),
            ),
        ],
    };
    let mut owed = Vec::new();
    for (operation, sql) in statements {
        let query = sqlx::query(AssertSqlSafe(sql.as_str())).bind(id);
        query.execute(&mut *session).await.context(sql.clone())?;
        owed.push(format!("{operation} {id}"));
    }
    Ok(owed)
}

/// Commits transactions of one to three targets in any order, and returns the events owed.
async fn keep_writing(v1: &V1, writer: i64, progress: &Progress) -> Result<Vec<String>> {
    let mut random = fastrand::Rng::with_seed(writer.unsigned_abs());
    let mut targets = [&TABLES[..], &["notes"]].concat();
    let mut session = v1.db.connect().await?;
    let mut ids = writer * IDS..;
    let mut owed = Vec::new();
    while !progress.stop.get() {
        random.shuffle(&mut targets);
        let mut tx = session.begin().await?;
        for (target, id) in targets[..random.usize(1..=3)].iter().zip(&mut ids) {
            owed.extend(write(&mut tx, target, id).await?);
        }
        tx.commit().await?;
        progress.commits.update(|commits| commits + 1);
    }
    Ok(owed)
}

fn writer_of(received: &Received) -> Result<i64> {
    let event = &received.event;
    let id = (event["new"]["id"].as_i64()).or(event["payload"]["id"].as_i64());
    Ok(id.with_context(|| format!("no writer made {event}"))? / IDS)
}

#[tokio::test]
async fn no_write_fails_and_a_consumer_that_was_midway_gets_each_once_in_order() -> Result<()> {
    let v1 = V1::new().await?;
    let progress = Progress::default();
    let writers = try_join_all((0..WRITERS).map(|writer| keep_writing(&v1, writer, &progress)));
    let operator = async {
        progress.more_commits().await?;
        let first = receive(&v1.pool, "c", 25).await?;
        ack(&v1.pool, "c", &first).await?;
        v1.upgrade().await?;
        progress.more_commits().await?;
        progress.stop.set(true);
        Ok(first)
    };
    let (owed, mut received) = tokio::try_join!(writers, operator)?;
    received.extend(receive_all(&v1.pool, "c").await?);

    let mut delivered = vec![Vec::new(); owed.len()];
    for event in &received {
        delivered[usize::try_from(writer_of(event)?)?].push(event.summary());
    }
    assert_eq!(delivered, owed);
    Ok(())
}
