//! Everything that a listener asks of the database, in one query.

use std::time::Duration;

use sqlx::Row;
use sqlx::postgres::PgRow;

use super::{PAGE_BYTES, Reading, time_until};
use crate::db::TimedConnection;
use crate::error::Result;
use crate::event::Cursor;

pub(crate) struct Poll<'a> {
    /// The streams whose events are fetched.
    pub read: &'a [i32],
    /// The streams that consumers read, which are only looked at.
    pub consumed: &'a [i32],
    /// `None` starts at the present.
    pub cursor: Option<&'a Cursor>,
    pub max_events: i32,
    pub bell: BellLocks<'a>,
    /// The doorbell's locks that this session holds, as the last poll gave them.
    pub held_locks: &'a [i64],
    /// Whether to release delayed messages and look at the schedules.
    pub timers: bool,
    pub heartbeat: Option<Heartbeat>,
}

/// What to do with the doorbell's locks.
#[derive(Clone, Copy)]
pub(crate) enum BellLocks<'a> {
    Keep,
    /// Hold those for these streams, and no others.
    Take(&'a [i32]),
    Release,
}

/// The checks that are made only now and then.
pub(crate) struct Heartbeat {
    /// The consumers to look for work for.
    pub consumers: Vec<i32>,
    /// Whether to find out if commits are queueing to ring.
    pub check_contention: bool,
}

/// How a try at taking the doorbell's locks went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arming {
    /// Every writer will ring.
    Armed,
    /// A writer that will not ring has yet to finish.
    Pending,
    /// Writers cannot ring, or there was no try.
    Unavailable,
}

pub(crate) struct Timers {
    /// The time until a delayed message or a schedule is due.
    pub next: Option<Duration>,
    pub schedules_due: bool,
}

pub(crate) struct Polled {
    pub reading: Reading,
    pub held_locks: Vec<i64>,
    pub arming: Arming,
    /// Whether commits are queueing to ring.
    pub contended: bool,
    /// The consumed streams that have new events, once for each of their first few entries.
    pub active_streams: Vec<i32>,
    /// Those of a heartbeat's consumers that have work.
    pub ready_consumers: Vec<i32>,
    /// Given if it was asked for.
    pub timers: Option<Timers>,
}

pub(crate) async fn poll(connection: &mut TimedConnection, poll: &Poll<'_>) -> Result<Polled> {
    let bell = match poll.bell {
        BellLocks::Keep => None,
        BellLocks::Take(streams) => Some(streams),
        BellLocks::Release => Some(&[][..]),
    };
    let heartbeat = poll.heartbeat.as_ref();
    let query = sqlx::query(
        "SELECT (reading).epoch, (reading).target_snapshot, (reading).taken_at, (reading).last_seq,
                (reading).complete, (reading).lost, ((reading).page).*, newest_transaction,
                held, active, armed, contended, ready, next_timer, schedules_due
         FROM pgevents.poll(
             streams => $1, epoch => $2, seen_snapshot => $3::pg_snapshot,
             target_snapshot => $4::pg_snapshot, after_seq => $5, max_events => $6,
             max_bytes => $7, consumed => $8, bell => $9, held => $10, timers => $11,
             consumers => $12, ringing => $13)",
    )
    .bind(poll.read)
    .bind(poll.cursor.map(|cursor| &*cursor.epoch.text))
    .bind(poll.cursor.map(|cursor| &*cursor.seen_snapshot))
    .bind(
        poll.cursor
            .and_then(|cursor| cursor.target_snapshot.as_deref()),
    )
    .bind(poll.cursor.map_or(0, |cursor| cursor.after_seq))
    .bind(poll.max_events)
    .bind(PAGE_BYTES)
    .bind(poll.consumed)
    .bind(bell)
    .bind(poll.held_locks)
    .bind(poll.timers)
    .bind(heartbeat.map(|heartbeat| &heartbeat.consumers))
    .bind(heartbeat.is_some_and(|heartbeat| heartbeat.check_contention));
    polled(&connection.fast_one(query).await?, poll)
}

fn polled(row: &PgRow, poll: &Poll<'_>) -> Result<Polled> {
    let ids = |name| {
        row.try_get::<Option<Vec<i32>>, _>(name)
            .map(Option::unwrap_or_default)
    };
    let flag = |name| {
        row.try_get::<Option<bool>, _>(name)
            .map(Option::unwrap_or_default)
    };
    let timers = Timers {
        next: time_until(row.try_get("next_timer")?),
        schedules_due: flag("schedules_due")?,
    };
    let newest: Option<i64> = row.try_get("newest_transaction")?;
    let mut reading = Reading::from_row(row, poll.cursor)?;
    let known = &mut reading.next.newest_transaction;
    *known = newest.map_or(*known, |newest| newest.unsigned_abs().max(*known));
    Ok(Polled {
        reading,
        held_locks: row.try_get("held")?,
        arming: match row.try_get("armed")? {
            Some(true) => Arming::Armed,
            Some(false) => Arming::Pending,
            None => Arming::Unavailable,
        },
        contended: flag("contended")?,
        active_streams: ids("active")?,
        ready_consumers: ids("ready")?,
        timers: poll.timers.then_some(timers),
    })
}
