//! An event's identity.

use std::borrow::Cow;
use std::time::SystemTime;

use serde::{Serialize, Serializer};
use uuid::Uuid;

use super::{Position, Timestamp};

/// Which event this is, and where it came from.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Meta {
    /// The same for every reader and every attempt: the idempotency key for outside effects.
    /// A live stream's current rows get new ids each time they are read.
    pub id: Uuid,
    /// When the row changed or the message entered the stream, by the database's clock.
    #[serde(serialize_with = "rfc3339")]
    pub time: SystemTime,
    /// The table's schema; empty for a message.
    pub schema: Cow<'static, str>,
    /// The table's name; empty for a message.
    pub table: Cow<'static, str>,
    /// The writer's `pg_current_xact_id()`; 0 for current rows.
    pub transaction: u64,
    /// The writer's tag from [`set_origin`](crate::set_origin).
    pub origin: Option<String>,
    /// Which of a consumer's attempts this is, from 1.
    pub attempt: u32,
    pub(crate) position: Position,
    #[serde(skip)]
    pub(crate) seq: i64,
}

impl Meta {
    /// Where a stream would go on after this event.
    pub fn position(&self) -> Position {
        self.position.clone()
    }
}

fn rfc3339<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&jiff::Timestamp::try_from(*time).map_err(serde::ser::Error::custom)?)
}

/// The same UUIDv7 as `pgevents.event_id` makes.
pub(crate) fn event_id(installation: i64, time: Timestamp, seq: i64) -> Uuid {
    let micros = time.unix_micros();
    let high = (micros / 1000) << 16 | 0x7000 | (micros % 1000);
    Uuid::from_u64_pair(
        high,
        (seq ^ installation).cast_unsigned() & !(3 << 62) | 1 << 63,
    )
}
