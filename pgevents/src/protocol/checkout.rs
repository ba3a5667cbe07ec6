//! Leasing a consumer's next batch.

use std::time::Duration;

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Row};
use uuid::Uuid;

use super::batch::UNATTENDED;
use super::cursor::{self, Step};
use super::{Leased, PAGE_BYTES, Page, seconds, time_until};
use crate::db::TimedConnection;
use crate::error::Result;
use crate::event::Cursor;

pub(crate) struct Checkout<'a> {
    /// The id that the batch will have.
    pub batch: Leased<'a>,
    pub max_events: i32,
    pub lease: Duration,
    /// The backend whose end also ends the lease.
    pub holder: Option<i32>,
    pub held: Option<&'a HeldRange>,
}

/// A page that was read ahead, with at most `max_events` events.
pub(crate) struct HeldRange {
    pub streams: Vec<i32>,
    pub from: Cursor,
    pub last_seq: i64,
    pub ends_window: bool,
}

pub(crate) struct CheckedOut {
    pub offered: Offered,
    /// The batches that were taken back from workers that died or outstayed their lease.
    pub reclaimed: Vec<Uuid>,
    /// The cursor after the batch, if the page that follows should be the next one.
    pub read_ahead_from: Option<Cursor>,
}

pub(crate) enum Offered {
    Batch(Page),
    /// The batch is the range that was held.
    Held,
    /// Nothing was leased. A retry is due, or another worker's lease ends, after this long.
    NothingFor(Duration),
    /// Nothing was leased, and only a new event can change that.
    Nothing,
}

/// Where a batch's events are stored.
enum Storage {
    /// A range of the outbox that begins at the consumer's cursor.
    Outbox { last_seq: i64 },
    /// Rows of the consumer's queue.
    Queue,
}

pub(crate) async fn checkout(
    connection: &mut TimedConnection,
    call: &Checkout<'_>,
) -> Result<CheckedOut> {
    let (held, from) = (call.held, call.held.map(|held| &held.from));
    let query = sqlx::query(AssertSqlSafe(format!(
        "SELECT epoch, seen_snapshot, target_snapshot, after_seq, taken_at, last_seq, from_queue,
                0::bigint AS newest_transaction, (page).*, reclaimed::text[], wait, is_held,
                can_read_ahead, {UNATTENDED}
         FROM pgevents.checkout($1, $2::uuid, $3, $4, make_interval(secs => $5), $6,
                                $7, $8, $9::pg_snapshot, $10::pg_snapshot, $11, $12, $13)",
    )))
    .bind(call.batch.consumer)
    .bind(call.batch.id.to_string())
    .bind(call.max_events)
    .bind(PAGE_BYTES)
    .bind(seconds(call.lease))
    .bind(call.holder)
    .bind(held.map(|held| &held.streams))
    .bind(from.map(|from| &*from.epoch.text))
    .bind(from.map(|from| &*from.seen_snapshot))
    .bind(from.and_then(|from| from.target_snapshot.as_deref()))
    .bind(from.map(|from| from.after_seq))
    .bind(held.map(|held| held.last_seq))
    .bind(held.map(|held| held.ends_window));
    let row = connection.fast_one(query).await?;
    let reclaimed: Option<Vec<String>> = row.try_get("reclaimed")?;
    Ok(CheckedOut {
        offered: offered(&row)?,
        read_ahead_from: read_ahead_from(&row)?,
        reclaimed: reclaimed
            .iter()
            .flatten()
            .filter_map(|id| id.parse().ok())
            .collect(),
    })
}

fn read_ahead_from(row: &PgRow) -> Result<Option<Cursor>> {
    if !row.try_get("can_read_ahead")? {
        return Ok(None);
    }
    Ok(Some(Cursor {
        after_seq: row.try_get("last_seq")?,
        ..cursor::from_row(row)?
    }))
}

fn offered(row: &PgRow) -> Result<Offered> {
    if row.try_get("is_held")? {
        return Ok(Offered::Held);
    }
    let window = cursor::from_row(row)?;
    let page = match storage(row)? {
        Storage::Queue => Page::from_queue(row, window)?,
        Storage::Outbox { last_seq } => Page::from_outbox(
            row,
            &mut Step {
                window,
                last_seq,
                ends_window: false,
            },
        )?,
    };
    if !page.events.is_empty() {
        return Ok(Offered::Batch(page));
    }
    Ok(time_until(row.try_get("wait")?).map_or(Offered::Nothing, Offered::NothingFor))
}

fn storage(row: &PgRow) -> Result<Storage> {
    if row.try_get("from_queue")? {
        return Ok(Storage::Queue);
    }
    let last_seq: Option<i64> = row.try_get("last_seq")?;
    Ok(Storage::Outbox {
        last_seq: last_seq.unwrap_or_default(),
    })
}
