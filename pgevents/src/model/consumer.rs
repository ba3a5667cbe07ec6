//! How a consumer is registered.

use std::time::Duration;

use crate::event::Position;

/// Where a new consumer begins, or where [`admin::seek`](crate::admin::seek) moves one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// With the next commit.
    #[default]
    Now,
    /// With the oldest event that is still kept.
    Oldest,
    /// With each table's rows as [`Change::Current`](crate::Change::Current), then
    /// [`Change::Ready`](crate::Change::Ready), then the changes since.
    CurrentRows,
    /// After an event of one of its streams.
    After(Position),
}

impl std::fmt::Display for Start {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Now => f.write_str("now"),
            Self::Oldest => f.write_str("oldest"),
            Self::After(position) if position.after_seq.is_some() => position.fmt(f),
            Self::CurrentRows | Self::After(_) => f.write_str("current_rows"),
        }
    }
}

/// A consumer for [`admin::add_consumer`](crate::admin::add_consumer) to register. A setting that
/// is `None` keeps its stored value or its default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NewConsumer {
    /// The consumer's name.
    pub name: String,
    /// The streams and topics that it reads.
    pub streams: Vec<String>,
    /// The only kinds of message that it reads from the topics.
    pub kinds: Option<Vec<String>>,
    /// Where it begins, unless it exists.
    pub start: Start,
    /// How often an event is tried before it becomes a dead letter.
    pub max_attempts: Option<u32>,
    /// The wait before the first retry.
    pub retry_delay: Option<Duration>,
    /// How many instances can work at once.
    pub partitions: Option<u32>,
}

impl NewConsumer {
    /// A consumer of every event of `streams`, from now on.
    pub fn new(name: impl Into<String>, streams: Vec<String>) -> Self {
        Self {
            name: name.into(),
            streams,
            kinds: None,
            start: Start::Now,
            max_attempts: None,
            retry_delay: None,
            partitions: None,
        }
    }
}
