//! Connections for the library's own queries. It knows nothing of what they say.
//!
//! Every query has a time limit from [`limits`], runs at `READ COMMITTED` whatever the database's
//! default is, and passes through a pooler in transaction mode.

mod connection;
mod lease_pool;
pub(crate) mod limits;
mod pool;
mod retry;

pub(crate) use connection::{BEGIN, Query, TimedConnection, within};
pub(crate) use lease_pool::{LeaseConnection, LeasePool, Turn};
pub(crate) use pool::{Db, side_pool};
pub(crate) use retry::Retry;
