//! The functions behind [`admin`](crate::admin), which has their contracts.

use std::time::{Duration, SystemTime};

use sqlx::postgres::PgRow;
use sqlx::{FromRow, PgPool, Row};

use super::{integer, seconds};
use crate::db::{Db, Query};
use crate::error::Result;
use crate::event::Timestamp;
use crate::model::{
    ConsumerStats, DeadLetter, NewConsumer, Problem, Repair, RepairOutcome, Scheduled, Start,
    StreamStats,
};

async fn call(pool: &PgPool, query: Query<'_>) -> Result<PgRow> {
    Db::single_use(pool).one(query).await
}

async fn list<T>(
    pool: &PgPool,
    query: Query<'_>,
    read: impl Fn(&PgRow) -> sqlx::Result<T>,
) -> Result<Vec<T>> {
    let rows = Db::single_use(pool).all(query).await?;
    Ok(rows.iter().map(read).collect::<Result<_, _>>()?)
}

fn time(row: &PgRow, column: &str) -> sqlx::Result<Option<SystemTime>> {
    Ok(row.try_get::<Option<Timestamp>, _>(column)?.map(Into::into))
}

fn count(row: &PgRow, column: &str) -> sqlx::Result<u64> {
    row.try_get(column).map(i64::unsigned_abs)
}

pub(crate) async fn stream_stats(pool: &PgPool) -> Result<Vec<StreamStats>> {
    let query = sqlx::query("SELECT * FROM pgevents.stream_stats()");
    let read = |row: &PgRow| {
        Ok(StreamStats {
            name: row.try_get("stream")?,
            is_topic: row.try_get("is_topic")?,
            events: count(row, "events")?,
            bytes: count(row, "bytes")?,
            per_second: row.try_get("per_second")?,
            oldest: time(row, "oldest")?,
            delayed: count(row, "delayed")?,
        })
    };
    list(pool, query, read).await
}

pub(crate) async fn consumer_stats(pool: &PgPool) -> Result<Vec<ConsumerStats>> {
    let query = sqlx::query(
        "SELECT *, extract(epoch FROM lag)::float8 AS seconds FROM pgevents.consumer_stats()",
    );
    let read = |row: &PgRow| {
        Ok(ConsumerStats {
            name: row.try_get("consumer")?,
            streams: row.try_get("streams")?,
            partitions: row.try_get::<i32, _>("partitions")?.unsigned_abs(),
            pending: count(row, "pending")?,
            lag: Duration::try_from_secs_f64(row.try_get("seconds")?).unwrap_or_default(),
            last_seen: time(row, "last_seen")?,
            retrying: count(row, "retrying")?,
            dead_letters: count(row, "dead_letters")?,
        })
    };
    list(pool, query, read).await
}

pub(crate) async fn status(pool: &PgPool, max_lag: Duration) -> Result<Vec<Problem>> {
    let query = sqlx::query("SELECT * FROM pgevents.status(make_interval(secs => $1))");
    list(pool, query.bind(seconds(max_lag)), |row| {
        Problem::from_row(row)
    })
    .await
}

pub(crate) async fn subscribe(pool: &PgPool, consumer: &NewConsumer) -> Result<()> {
    let query =
        sqlx::query("SELECT pgevents.subscribe($1, $2, $3, $4, $5, make_interval(secs => $6), $7)")
            .bind(&consumer.name)
            .bind(&consumer.streams)
            .bind(consumer.start.to_string())
            .bind(&consumer.kinds)
            .bind(consumer.max_attempts.map(integer))
            .bind(consumer.retry_delay.map(seconds))
            .bind(consumer.partitions.map(integer));
    call(pool, query).await.map(drop)
}

pub(crate) async fn seek(pool: &PgPool, consumer: &str, start: &Start) -> Result<()> {
    let query = sqlx::query("SELECT pgevents.seek($1, $2)");
    call(pool, query.bind(consumer).bind(start.to_string()))
        .await
        .map(drop)
}

pub(crate) async fn unsubscribe(pool: &PgPool, consumer: &str) -> Result<()> {
    let query = sqlx::query("SELECT pgevents.unsubscribe($1)");
    call(pool, query.bind(consumer)).await.map(drop)
}

pub(crate) async fn dead_letters(
    pool: &PgPool,
    consumer: &str,
    after_id: i64,
    limit: u32,
) -> Result<Vec<DeadLetter>> {
    let query = sqlx::query(
        "SELECT id, failed_at, attempts, error, event::text FROM pgevents.dead_letters($1, $2, $3)",
    );
    let read = |row: &PgRow| {
        Ok(DeadLetter {
            id: row.try_get("id")?,
            failed_at: row.try_get::<Timestamp, _>("failed_at")?.into(),
            attempts: row.try_get::<i32, _>("attempts")?.unsigned_abs(),
            error: row.try_get("error")?,
            event: row.try_get("event")?,
        })
    };
    list(
        pool,
        query.bind(consumer).bind(after_id).bind(integer(limit)),
        read,
    )
    .await
}

pub(crate) async fn replay(pool: &PgPool, consumer: &str, id: i64) -> Result<u64> {
    let query = sqlx::query("SELECT pgevents.replay($1, $2) AS count");
    Ok(count(
        &call(pool, query.bind(consumer).bind(id)).await?,
        "count",
    )?)
}

pub(crate) async fn replay_all(pool: &PgPool, consumer: &str) -> Result<u64> {
    let query = sqlx::query("SELECT pgevents.replay($1) AS count");
    Ok(count(&call(pool, query.bind(consumer)).await?, "count")?)
}

pub(crate) async fn purge(pool: &PgPool, consumer: &str, older_than: Duration) -> Result<u64> {
    let query = sqlx::query("SELECT pgevents.purge($1, make_interval(secs => $2)) AS count");
    let row = call(pool, query.bind(consumer).bind(seconds(older_than))).await?;
    Ok(count(&row, "count")?)
}

pub(crate) async fn list_schedules(pool: &PgPool) -> Result<Vec<Scheduled>> {
    let query = sqlx::query("SELECT * FROM pgevents.list_schedules()");
    let read = |row: &PgRow| {
        Ok(Scheduled {
            schedule: FromRow::from_row(row)?,
            next: time(row, "next_at")?,
        })
    };
    list(pool, query, read).await
}

pub(crate) async fn unschedule(pool: &PgPool, name: &str) -> Result<bool> {
    let query = sqlx::query("SELECT pgevents.unschedule($1)");
    Ok(call(pool, query.bind(name)).await?.try_get(0)?)
}

pub(crate) async fn repair(pool: &PgPool) -> Result<Vec<Repair>> {
    let query = sqlx::query("SELECT * FROM pgevents.repair()");
    let read = |row: &PgRow| {
        Ok(Repair {
            subject: row.try_get("subject")?,
            outcome: match row.try_get("repaired")? {
                true => RepairOutcome::Repaired,
                false => RepairOutcome::Failed,
            },
            detail: row.try_get("detail")?,
        })
    };
    list(pool, query, read).await
}
