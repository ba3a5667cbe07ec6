//! Cursors as the server returns them, and how a read moves one.

use std::sync::Arc;

use sqlx::Row;
use sqlx::postgres::PgRow;

use crate::error::{Error, Result};
use crate::event::{Cursor, Epoch};

/// How far one read went.
#[derive(Clone, Debug)]
pub(super) struct Step {
    /// The cursor that it began at, with its window open.
    pub window: Cursor,
    pub last_seq: i64,
    pub ends_window: bool,
}

fn epoch(row: &PgRow) -> Result<Epoch> {
    Epoch::parse(row.try_get("epoch")?).ok_or_else(|| {
        Error::setup(
            "the stored epoch is damaged",
            "Run: DELETE FROM pgevents.current_run;",
        )
    })
}

/// From a row with a column for each of its fields.
pub(super) fn from_row(row: &PgRow) -> Result<Cursor> {
    Ok(Cursor {
        epoch: epoch(row)?,
        at: row.try_get("taken_at")?,
        newest_transaction: row.try_get::<i64, _>("newest_transaction")?.unsigned_abs(),
        seen_snapshot: row.try_get::<&str, _>("seen_snapshot")?.into(),
        target_snapshot: row
            .try_get::<Option<&str>, _>("target_snapshot")?
            .map(Into::into),
        after_seq: row.try_get("after_seq")?,
    })
}

impl Step {
    /// What a `pgevents.reading` says of a read that began at `from`. With no cursor, or one of
    /// another epoch, the step is an empty window at the present.
    pub fn from_row(row: &PgRow, from: Option<&Cursor>) -> Result<Self> {
        let epoch = epoch(row)?;
        let target: Arc<str> = row.try_get::<&str, _>("target_snapshot")?.into();
        let at = row.try_get("taken_at")?;
        let window = match from.filter(|from| from.epoch == epoch) {
            Some(from) if !from.is_between_windows() => from.clone(),
            Some(from) => Cursor {
                at,
                target_snapshot: Some(target),
                ..from.clone()
            },
            None => Cursor {
                epoch,
                at,
                newest_transaction: 0,
                seen_snapshot: target.clone(),
                target_snapshot: Some(target),
                after_seq: 0,
            },
        };
        let last_seq: Option<i64> = row.try_get("last_seq")?;
        Ok(Self {
            last_seq: last_seq.unwrap_or(window.after_seq),
            ends_window: row.try_get("complete")?,
            window,
        })
    }

    /// The cursor from which the next read goes on.
    pub fn next(&self) -> Cursor {
        let window = self.window.clone();
        match window.target_snapshot.clone() {
            Some(seen_snapshot) if self.ends_window => Cursor {
                seen_snapshot,
                target_snapshot: None,
                after_seq: 0,
                ..window
            },
            _ => Cursor {
                after_seq: self.last_seq,
                ..window
            },
        }
    }
}
