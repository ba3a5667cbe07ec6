//! What [`admin`](crate::admin) returns.

use std::fmt;
use std::time::{Duration, SystemTime};

/// A table's stream or a topic.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StreamStats {
    /// The stream's name.
    pub name: String,
    /// Whether it carries messages.
    pub is_topic: bool,
    /// The events that are kept.
    pub events: u64,
    /// The size of their stored text.
    pub bytes: u64,
    /// Events a second, over the last minute.
    pub per_second: f64,
    /// The time of the oldest event that is kept.
    pub oldest: Option<SystemTime>,
    /// Messages whose delay has not passed.
    pub delayed: u64,
}

/// A durable consumer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConsumerStats {
    /// The consumer's name.
    pub name: String,
    /// The streams that it reads.
    pub streams: Vec<String>,
    /// How many instances can work at once.
    pub partitions: u32,
    /// Events that it has not acknowledged.
    pub pending: u64,
    /// The age of the oldest of them.
    pub lag: Duration,
    /// When it last took or settled a batch.
    pub last_seen: Option<SystemTime>,
    /// Pending events that have failed before.
    pub retrying: u64,
    /// Events that it gave up on.
    pub dead_letters: u64,
}

/// Something that needs attention.
#[derive(Clone, Debug, PartialEq, Eq, sqlx::FromRow, serde::Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The stream, consumer or schedule, or the database.
    pub subject: String,
    /// What is wrong with it.
    pub problem: String,
    /// What to do.
    pub fix: String,
}

/// An event that used up its attempts or could not be decoded, or a gap. Cleanup leaves it whole.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeadLetter {
    /// Identifies it, for [`replay`](crate::admin::replay).
    pub id: i64,
    /// When the consumer gave up.
    pub failed_at: SystemTime,
    /// How often it was tried.
    pub attempts: u32,
    /// The last error.
    pub error: String,
    /// The event as JSON text, in the form that `pgevents.receive` gives. It is text so that
    /// numbers keep every digit.
    pub event: String,
}

/// Something that [`repair`](crate::admin::repair) did, or could not do. It prints as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repair {
    /// The stream, or the database.
    pub subject: String,
    /// Whether it works now.
    pub outcome: RepairOutcome,
    /// What was done, or why nothing could be and what to do.
    pub detail: String,
}

/// How a [`Repair`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RepairOutcome {
    /// The subject works again.
    Repaired,
    /// The subject is as it was.
    Failed,
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.outcome {
            RepairOutcome::Repaired => "repaired",
            RepairOutcome::Failed => "could not repair",
        };
        let line = format!("{verb} {}: {}", self.subject, self.detail);
        f.write_str(&line.replace('\n', "\\n"))
    }
}
