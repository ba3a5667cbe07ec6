//! A throwaway PostgreSQL for examples, tests and benchmarks.
//!
//! ```no_run
//! # async fn example() -> anyhow::Result<()> {
//! let database = pgevents_testdb::Database::fresh().await?;
//! let pool = database.pool().await?;
//! # Ok(()) }
//! ```
//!
//! | Need | Use |
//! |---|---|
//! | An empty database, on `DATABASE_URL`'s server or one that the process shares | [`Database`] |
//! | Custom settings, restarts, crashes or a standby | [`Server`] |
//! | `pg_upgrade`, `pg_createsubscriber` or a copy of the files | [`Server`], [`ColdCopy`] |
//! | A pooler in transaction mode | [`PgBouncer`] |
//! | A frozen, reset or redirected socket | [`Proxy`] |
//! | `psql`, `pg_dump` and the like | [`tool`] |
//!
//! Servers listen on loopback only, behind a random password. Under root they run as `nobody`.
//! Their processes and files go away when this process ends, however it ends.
//!
//! PostgreSQL's programs are taken from the folder that `PGEVENTS_PG_BIN` names, or else from
//! `PATH`, `pg_config` or the usual install folders. `PGEVENTS_OLDER_PG_BIN` names those of an older
//! major version, to upgrade from.

mod binaries;
mod database;
mod login;
mod pgbouncer;
mod port;
mod proxy;
mod sandbox;
mod server;

pub use binaries::{installed, tool};
pub use database::Database;
pub use login::Login;
pub use pgbouncer::PgBouncer;
pub use proxy::Proxy;
pub use server::{ColdCopy, Server, ServerBuilder};
