//! Storing and firing recurring messages. Every time is by the database's clock.

use sqlx::postgres::PgRow;
use sqlx::{FromRow, Row};

use crate::db::TimedConnection;
use crate::error::Result;
use crate::event::Timestamp;
use crate::model::Schedule;

pub(crate) struct DueSchedule {
    pub schedule: Schedule,
    pub now: jiff::Timestamp,
    /// When it came due, which tells this firing from the next.
    due: Timestamp,
}

/// The column `now`, to the second as cron expressions are.
fn now(row: &PgRow) -> Result<jiff::Timestamp> {
    let now = jiff::Timestamp::from_second(row.try_get("now")?);
    Ok(now.map_err(|error| sqlx::Error::Decode(error.into()))?)
}

pub(crate) async fn clock(connection: &mut TimedConnection) -> Result<jiff::Timestamp> {
    let query = sqlx::query("SELECT floor(extract(epoch FROM clock_timestamp()))::bigint AS now");
    now(&connection.one(query).await?)
}

pub(crate) async fn put_schedule(
    connection: &mut TimedConnection,
    schedule: &Schedule,
    next: jiff::Timestamp,
) -> Result<()> {
    let query =
        sqlx::query("SELECT pgevents.put_schedule($1, $2, $3, $4, $5, $6, $7, to_timestamp($8))")
            .bind(&schedule.name)
            .bind(&schedule.cron)
            .bind(&schedule.time_zone)
            .bind(&schedule.topic)
            .bind(&schedule.kind)
            .bind(&schedule.key)
            .bind(&schedule.payload)
            .bind(next.as_second());
    connection.one(query).await.map(drop)
}

pub(crate) async fn due_schedules(connection: &mut TimedConnection) -> Result<Vec<DueSchedule>> {
    let query = sqlx::query(
        "SELECT *, floor(extract(epoch FROM clock_timestamp()))::bigint AS now
         FROM pgevents.list_schedules() WHERE next_at <= clock_timestamp()",
    );
    let read = |row: &PgRow| {
        Ok(DueSchedule {
            schedule: Schedule::from_row(row)?,
            now: now(row)?,
            due: row.try_get("next_at")?,
        })
    };
    connection.all(query).await?.iter().map(read).collect()
}

/// Sends the message, unless another listener has, and sets when it is next due, if ever.
pub(crate) async fn fire(
    connection: &mut TimedConnection,
    due: &DueSchedule,
    next: Option<jiff::Timestamp>,
) -> Result<()> {
    let query = sqlx::query("SELECT pgevents.fire($1, $2, to_timestamp($3))")
        .bind(&due.schedule.name)
        .bind(due.due)
        .bind(next.map(jiff::Timestamp::as_second));
    connection.one(query).await.map(drop)
}
