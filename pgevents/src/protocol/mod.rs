//! Everything that the client says to the database: the only SQL text, column names and binds.
//!
//! Each function is one call, with typed arguments and a typed result. It decides nothing: when
//! to call, and what to do about a failure, is for the modules that use it.

pub(crate) mod admin;
mod array;
mod batch;
mod cast;
mod catalog;
mod checkout;
mod current_rows;
mod cursor;
mod install;
mod locks;
mod page;
mod poll;
mod read;
pub(crate) mod record;
mod schedules;
mod session;
mod transaction;
mod writer;

use std::time::Duration;

pub(crate) use batch::{
    Leased, Retrying, ack, ack_through, extend_lease, postpone, reject, release,
};
pub(crate) use cast::{CastColumn, CastRow, Target, cast, retype_advice};
pub(crate) use catalog::{
    OpenedStream, Register, Shape, SourceName, StreamColumn, check_definition, create_topic,
    describe, open, register,
};
pub(crate) use checkout::{CheckedOut, Checkout, HeldRange, Offered, checkout};
pub(crate) use current_rows::RowsCursor;
pub(crate) use install::{Versions, check_readable, has_schema, run_ddl, uninstall, versions};
pub(crate) use locks::share_a_lane;
pub(crate) use page::{Op, Page, RawEvent};
pub(crate) use poll::{Arming, BellLocks, Heartbeat, Poll, Polled, Timers, poll};
pub(crate) use read::{Reading, Resumed, cleanup, read, resume};
pub(crate) use schedules::{clock, due_schedules, fire, put_schedule};
pub(crate) use session::{Ring, backend, end_session, listen, send_probe, start_session};
pub(crate) use transaction::{BatchTransaction, cancel_statement, end_if_blocking};
pub(crate) use writer::{Outgoing, mute, payload, send, set_origin};

/// The most events that a live reader asks for at once.
pub(crate) const PAGE_EVENTS: i32 = 2048;

/// The size past which a page takes no further entry.
pub(crate) const PAGE_BYTES: i32 = 4 << 20;

/// A duration for `make_interval(secs => ...)`, within the range of an interval.
fn seconds(duration: Duration) -> f64 {
    duration.as_secs_f64().min(1e11)
}

/// The time until something that the server gave in seconds. What is overdue is due now.
fn time_until(seconds: Option<f64>) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds?.max(0.0)).ok()
}

/// A count as an `integer`. One that is too large is left for the server to refuse.
fn integer(count: u32) -> i32 {
    i32::try_from(count).unwrap_or(i32::MAX)
}
