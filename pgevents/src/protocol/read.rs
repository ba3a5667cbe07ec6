//! Reading the outbox from a cursor, and removing what is old.

use std::time::Duration;

use sqlx::Row;
use sqlx::postgres::PgRow;

use super::cursor::{self, Step};
use super::{PAGE_BYTES, Page, seconds};
use crate::db::TimedConnection;
use crate::error::Result;
use crate::event::{Cursor, Position};

/// A live reader's page.
pub(crate) struct Reading {
    pub page: Page,
    /// The cursor after the page. It is between windows if the page was the last of its own.
    pub next: Cursor,
    /// The streams that cannot go on from the cursor as it was. [`resume`] says why.
    pub lost: Vec<i32>,
}

impl Reading {
    pub(super) fn from_row(row: &PgRow, from: Option<&Cursor>) -> Result<Self> {
        let mut step = Step::from_row(row, from)?;
        Ok(Self {
            page: Page::from_outbox(row, &mut step)?,
            next: step.next(),
            lost: row.try_get("lost")?,
        })
    }
}

/// The next page of some streams.
pub(crate) async fn read(
    connection: &mut TimedConnection,
    streams: &[i32],
    from: &Cursor,
    max_events: i32,
) -> Result<Reading> {
    let query = sqlx::query(
        "SELECT epoch, target_snapshot, taken_at, last_seq, complete, lost, (page).*
         FROM pgevents.read_page($1, $2, $3::pg_snapshot, $4::pg_snapshot, $5, $6, $7)",
    )
    .bind(streams)
    .bind(&*from.epoch.text)
    .bind(&*from.seen_snapshot)
    .bind(from.target_snapshot.as_deref())
    .bind(from.after_seq)
    .bind(max_events)
    .bind(PAGE_BYTES);
    Reading::from_row(&connection.fast_one(query).await?, Some(from))
}

/// Where a position goes on.
pub(crate) struct Resumed {
    pub cursor: Cursor,
    /// Why events are missing, if some are.
    pub gap: Option<String>,
}

pub(crate) async fn resume(
    connection: &mut TimedConnection,
    stream: i32,
    position: &Position,
) -> Result<Resumed> {
    let query = sqlx::query("SELECT * FROM pgevents.resume(ARRAY[$1], $2)")
        .bind(stream)
        .bind(position.to_string());
    let row = connection.one(query).await?;
    Ok(Resumed {
        cursor: cursor::from_row(&row)?,
        gap: row.try_get("gap")?,
    })
}

/// One step of cleanup. Returns how many entries it removed.
pub(crate) async fn cleanup(connection: &mut TimedConnection, retention: Duration) -> Result<u64> {
    let query = sqlx::query("SELECT pgevents.cleanup(make_interval(secs => $1))");
    let row = connection.one(query.bind(seconds(retention))).await?;
    Ok(row.try_get::<i64, _>(0)?.unsigned_abs())
}
