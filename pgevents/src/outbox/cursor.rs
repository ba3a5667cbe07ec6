//! A reader's place in the outbox. `read.sql` says what the fields mean.

use std::sync::Arc;

use sqlx::Row;
use sqlx::postgres::PgRow;

use crate::db::Timestamp;
use crate::{Error, Result};

/// A stretch of a database's history in which transaction ids are never reused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Epoch {
    pub text: Arc<str>,
    pub installation: i64,
}

impl Epoch {
    pub fn parse(text: &str) -> Option<Self> {
        let parts: Vec<_> = text
            .split('.')
            .map(|part| {
                part.starts_with(char::is_alphanumeric)
                    .then(|| i64::from_str_radix(part, 16).ok())?
            })
            .collect();
        let [Some(installation), Some(_), Some(_), Some(_)] = parts[..] else {
            return None;
        };
        Some(Self {
            text: text.into(),
            installation,
        })
    }

    pub fn from_row(row: &PgRow) -> Result<Self> {
        Self::parse(row.try_get("epoch")?).ok_or_else(|| {
            Error::setup(
                "the stored epoch is damaged",
                "Run: DELETE FROM pgevents.boot;",
            )
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Cursor {
    pub epoch: Epoch,
    /// When the later of the snapshots was taken.
    pub at: Timestamp,
    /// The newest transaction read. If a crash loses it, delivered events were lost.
    pub witness: u64,
    pub done: Arc<str>,
    pub upto: Option<Arc<str>>,
    pub after: i64,
}

/// How far one read went.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    /// The cursor that it began at, with its window open.
    pub window: Cursor,
    pub last: i64,
    pub complete: bool,
}

impl Cursor {
    /// From a row with the columns `epoch`, `at`, `done`, `upto` and `after`.
    pub fn from_row(row: &PgRow) -> Result<Self> {
        Ok(Self {
            epoch: Epoch::from_row(row)?,
            at: row.try_get("at")?,
            witness: 0,
            done: row.try_get::<&str, _>("done")?.into(),
            upto: row.try_get::<Option<&str>, _>("upto")?.map(Into::into),
            after: row.try_get("after")?,
        })
    }

    /// What the result of `pgevents.read` says of a read that began at `from`.
    pub fn step(from: Option<&Self>, row: &PgRow) -> Result<Step> {
        let epoch = Epoch::from_row(row)?;
        let upto: Arc<str> = row.try_get::<&str, _>("upto")?.into();
        let at = row.try_get("at")?;
        let window = match from.filter(|from| from.epoch == epoch) {
            Some(from) if from.upto.is_some() => from.clone(),
            Some(from) => Self {
                at,
                upto: Some(upto),
                ..from.clone()
            },
            None => Self {
                epoch,
                at,
                witness: 0,
                done: upto.clone(),
                upto: Some(upto),
                after: 0,
            },
        };
        let last = row
            .try_get::<Option<i64>, _>("last")?
            .unwrap_or(window.after);
        Ok(Step {
            window,
            last,
            complete: row.try_get("complete")?,
        })
    }

    /// The cursor with a window that ends where `target` stands, unless one is open.
    pub fn towards(self, target: &Self) -> Self {
        match self.upto {
            Some(_) => self,
            None => Self {
                at: target.at,
                upto: Some(target.done.clone()),
                ..self
            },
        }
    }
}

impl Step {
    /// The cursor from which the next read goes on.
    pub fn next(&self) -> Cursor {
        let window = self.window.clone();
        match window.upto.clone() {
            Some(done) if self.complete => Cursor {
                done,
                upto: None,
                after: 0,
                ..window
            },
            _ => Cursor {
                after: self.last,
                ..window
            },
        }
    }
}
