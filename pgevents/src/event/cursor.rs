//! A reader's place in the outbox.

use std::sync::Arc;

use super::Timestamp;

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

    /// Whether it is that of a history which has ended, as that of a dump's original has.
    pub fn is_closed(&self) -> bool {
        self.text.ends_with(".0")
    }
}

/// The events that a reader has passed.
///
/// It has passed every event that `seen_snapshot` shows. Its *window* is the events that
/// `target_snapshot` shows and `seen_snapshot` does not; of those, it has passed the ones numbered
/// up to `after_seq`. For example, with `100:105:102` seen and the target `100:110:`, the window
/// holds the events of transaction 102 and of 105 to 109.
#[derive(Clone, Debug)]
pub(crate) struct Cursor {
    pub epoch: Epoch,
    /// When the later of the snapshots was taken.
    pub at: Timestamp,
    /// The newest transaction that the reader knows of. A database that lacks it has gone back.
    pub newest_transaction: u64,
    pub seen_snapshot: Arc<str>,
    /// `None` between windows.
    pub target_snapshot: Option<Arc<str>>,
    pub after_seq: i64,
}

impl Cursor {
    pub fn is_between_windows(&self) -> bool {
        self.target_snapshot.is_none()
    }

    /// Whether this stands where `target` does, which is between windows.
    pub fn has_reached(&self, target: &Self) -> bool {
        self.epoch == target.epoch
            && self.is_between_windows()
            && self.seen_snapshot == target.seen_snapshot
    }

    /// The cursor with a window that ends where `target` stands, unless one is open.
    pub fn towards(self, target: &Self) -> Self {
        match self.target_snapshot {
            Some(_) => self,
            None => Self {
                at: target.at,
                target_snapshot: Some(target.seen_snapshot.clone()),
                ..self
            },
        }
    }
}
