//! A place in a stream that can be stored as text.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Cursor, Epoch, Timestamp};

/// The place just after an event, for [`StreamBuilder::after`](crate::StreamBuilder::after) and
/// [`Start::After`](crate::Start::After). Print it to store it, and parse it to get it back.
///
/// A position belongs to one stream of one installation. Its text is opaque.
#[derive(Clone)]
pub struct Position {
    pub(crate) stream: i32,
    /// Shared by the events of a page. Its own `after_seq` does not count.
    pub(crate) window: Arc<Cursor>,
    /// `None` amid the current rows.
    pub(crate) after_seq: Option<i64>,
}

impl Position {
    pub(crate) fn new(stream: i32, cursor: Cursor) -> Self {
        Self {
            stream,
            after_seq: Some(cursor.after_seq),
            window: Arc::new(cursor),
        }
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let [
            epoch,
            stream,
            at,
            newest_transaction,
            seen_snapshot,
            target_snapshot,
            after_seq,
        ] = text.trim().split('_').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let after_seq = match after_seq {
            "rows" => None,
            number => Some(digits(number, 18)?),
        };
        let target_snapshot = (!target_snapshot.is_empty()).then_some(target_snapshot);
        if !is_snapshot(seen_snapshot)
            || !target_snapshot.map_or(after_seq.unwrap_or(0) == 0, is_snapshot)
        {
            return None;
        }
        let window = Arc::new(Cursor {
            epoch: Epoch::parse(epoch)?,
            at: Timestamp(digits(at, 17)?),
            newest_transaction: digits(newest_transaction, 19)?,
            seen_snapshot: seen_snapshot.into(),
            target_snapshot: target_snapshot.map(Into::into),
            after_seq: 0,
        });
        Some(Self {
            stream: digits(stream, 9)?,
            window,
            after_seq,
        })
    }
}

fn digits<T: FromStr>(text: &str, most: usize) -> Option<T> {
    (text.len() <= most && text.bytes().all(|byte| byte.is_ascii_digit()))
        .then(|| text.parse().ok())?
}

/// Whether PostgreSQL would take this for a `pg_snapshot`: `xmin:xmax:xid,xid`.
fn is_snapshot(text: &str) -> bool {
    let check = || {
        let (xmin, rest) = text.split_once(':')?;
        let (xmax, running) = rest.split_once(':')?;
        let (xmin, xmax) = (digits::<u64>(xmin, 19)?, digits::<u64>(xmax, 19)?);
        let running: Vec<u64> = running
            .split_terminator(',')
            .map(|xid| digits(xid, 19))
            .collect::<Option<_>>()?;
        let valid = xmin as u32 != 0 && xmax as u32 != 0 && xmin <= xmax;
        Some(valid && running.is_sorted() && running.iter().all(|xid| (xmin..xmax).contains(xid)))
    };
    check() == Some(true)
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Cursor {
            epoch,
            at,
            newest_transaction,
            seen_snapshot,
            target_snapshot,
            ..
        } = &*self.window;
        let target_snapshot = target_snapshot.as_deref().unwrap_or_default();
        write!(
            f,
            "{}_{}_{}_{newest_transaction}_{seen_snapshot}_{target_snapshot}_",
            epoch.text, self.stream, at.0
        )?;
        match self.after_seq {
            Some(after_seq) => write!(f, "{after_seq}"),
            None => f.write_str("rows"),
        }
    }
}

impl fmt::Debug for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Position({self})")
    }
}

impl PartialEq for Position {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for Position {}

impl Serialize for Position {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Position {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?)
            .ok_or_else(|| serde::de::Error::custom("this text is not a position"))
    }
}
