//! The versions of new migrations.

use std::time::{Duration, SystemTime};

use chrono::{DateTime, Datelike, Timelike, Utc};

use super::Error;

/// The width that `sqlx migrate add --sequential` uses.
const DEFAULT_WIDTH: usize = 4;
/// From here up a version is a date (`20240131`), a Unix time or a timestamp, not a count.
const FIRST_DATE: i64 = 19_700_101;
/// sqlx-cli takes a folder whose last two versions differ by one to be sequential.
const TIMESTAMP_GAP: u8 = 2;

/// How a folder's migrations are numbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbering {
    /// `0001`, `0002` and so on.
    Sequential,
    /// The time in UTC, as `YYYYMMDDHHMMSS`.
    Timestamp,
}

/// A version as a file's name spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version {
    pub number: i64,
    pub width: usize,
}

impl Numbering {
    pub(super) fn infer(last: Option<Version>) -> Self {
        match last {
            Some(last) if last.number < FIRST_DATE => Self::Sequential,
            _ => Self::Timestamp,
        }
    }

    /// The `count` versions that follow `last`.
    ///
    /// Timestamps end at `now` where there is room, so that the next `sqlx migrate add` sorts
    /// after all of them.
    pub(super) fn versions(
        self,
        last: Option<Version>,
        count: usize,
        now: SystemTime,
    ) -> Result<Vec<String>, Error> {
        let width = last.map_or(DEFAULT_WIDTH, |last| last.width);
        let mut last = last.map_or(0, |last| last.number);
        let next = |still_to_come: usize| {
            let (gap, earliest) = match self {
                Self::Sequential => (1, 0),
                Self::Timestamp => {
                    let lead = still_to_come as u64 * u64::from(TIMESTAMP_GAP);
                    (
                        TIMESTAMP_GAP.into(),
                        timestamp(now - Duration::from_secs(lead)),
                    )
                }
            };
            last = (last
                .checked_add(gap)
                .ok_or(Error::VersionsExhausted { last })?)
            .max(earliest);
            Ok(format!("{last:0width$}"))
        };
        (0..count).rev().map(next).collect()
    }
}

fn timestamp(time: SystemTime) -> i64 {
    let time = DateTime::<Utc>::from(time);
    [
        time.month(),
        time.day(),
        time.hour(),
        time.minute(),
        time.second(),
    ]
    .into_iter()
    .fold(time.year().into(), |digits, part| {
        digits * 100 + i64::from(part)
    })
}
