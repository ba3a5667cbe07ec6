//! The shop's streams, and the structs that define them.

use anyhow::{Context, Result};
use pgevents::PgEvent;

/// One of each kind of stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stream {
    /// An ordinary table.
    Orders,
    /// A `packed` table with a `when`.
    Lines,
    /// A partitioned table.
    Visits,
    /// A partitioned table of which only inserts are captured.
    Logs,
    /// A topic.
    Jobs,
}

impl Stream {
    pub const ALL: [Self; 5] = [
        Self::Orders,
        Self::Lines,
        Self::Visits,
        Self::Logs,
        Self::Jobs,
    ];
    /// The tables whose rows are also updated and deleted.
    pub const MUTABLE: [Self; 3] = [Self::Orders, Self::Lines, Self::Visits];

    /// The stream's name, which is also its table's until that is renamed.
    pub fn name(self) -> &'static str {
        match self {
            Self::Orders => Orders::STREAM,
            Self::Lines => Lines::STREAM,
            Self::Visits => Visits::STREAM,
            Self::Logs => Logs::STREAM,
            Self::Jobs => "jobs",
        }
    }

    pub fn named(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|stream| stream.name() == name);
        found.with_context(|| format!("an event came from the unknown stream {name:?}"))
    }

    /// Whether a row with this value passes the stream's `when`.
    pub fn takes(self, value: i64) -> bool {
        self != Self::Lines || value % 3 != 0
    }
}

pub const TRIGGER_SQL: [&str; 4] = [
    Orders::TRIGGER_SQL,
    Lines::TRIGGER_SQL,
    Visits::TRIGGER_SQL,
    Logs::TRIGGER_SQL,
];

/// What the Rust readers decode. It leaves out the columns whose types are changed and renamed.
#[derive(Debug, sqlx::FromRow, PgEvent)]
#[pg_event(table = "orders")]
pub struct Order {
    pub id: i64,
    pub value: i64,
}

#[derive(sqlx::FromRow, PgEvent)]
#[expect(dead_code, reason = "it is read as JSON")]
struct Orders {
    id: i64,
    value: i64,
    mood: String,
    size: i32,
}

#[derive(sqlx::FromRow, PgEvent)]
#[pg_event(packed, when = "value % 3 <> 0")]
#[expect(dead_code, reason = "it is read as JSON")]
struct Lines {
    id: i64,
    value: i64,
}

#[derive(sqlx::FromRow, PgEvent)]
#[pg_event(key(id))]
#[expect(dead_code, reason = "it is read as JSON")]
struct Visits {
    id: i64,
    value: i64,
}

#[derive(sqlx::FromRow, PgEvent)]
#[pg_event(key(id), on(insert))]
#[expect(dead_code, reason = "it is read as JSON")]
struct Logs {
    id: i64,
    value: i64,
}
