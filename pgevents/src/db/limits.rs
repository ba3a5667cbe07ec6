//! How long the library waits. sqlx has no keepalive, so a frozen socket shows only as a call
//! that never returns.

use std::time::Duration;

/// For a query's first try.
pub(crate) const FIRST_TRY: Duration = Duration::from_secs(5);

/// For a query that keeps timing out, whose limit doubles at each try.
pub(crate) const LONGEST_TRY: Duration = Duration::from_secs(320);

/// For opening the listener's connection.
pub(crate) const CONNECT: Duration = Duration::from_secs(10);

/// For finding out whether notifications reach the listener.
pub(crate) const POOLER_PROBE: Duration = Duration::from_secs(20);

/// For the notification that the probe sends.
pub(crate) const PROBE_NOTIFICATION: Duration = Duration::from_secs(2);

/// For beginning a batch's transaction, and for its savepoints.
pub(crate) const TRANSACTION_CONTROL: Duration = Duration::from_secs(10);

/// For settling a batch and committing, which wait for the consumer's lock and the disk.
pub(crate) const SETTLE: Duration = Duration::from_secs(60);

/// For checking a position against the database.
pub(crate) const RESUME: Duration = Duration::from_secs(20);

/// For a page of current rows, or the connection to read them on.
pub(crate) const CURRENT_ROWS: Duration = Duration::from_secs(30);

/// For one step of cleanup.
pub(crate) const CLEANUP_STEP: Duration = Duration::from_secs(320);

/// For handlers to finish, and batches to be given back, once the listener is closing.
pub(crate) const WORK_AT_CLOSE: Duration = Duration::from_secs(30);

/// For closing connections, which may be frozen.
pub(crate) const DISCONNECT: Duration = Duration::from_secs(1);

/// How long a side pool keeps a connection that is not used.
pub(crate) const SIDE_POOL_IDLE: Duration = Duration::from_secs(10);

/// For work that rightly grows with a table, or waits for a lock.
pub(crate) const UNHURRIED: Duration = Duration::from_secs(24 * 3600);
