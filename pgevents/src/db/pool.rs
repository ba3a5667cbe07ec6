//! The user's pool, and the library's own beside it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use sqlx::PgPool;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};

use super::{TimedConnection, limits};

/// A pool, and what is known of its sessions.
#[derive(Clone, Debug)]
pub(crate) struct Db {
    pub pool: PgPool,
    /// Whether a pooler in transaction mode may stand behind it.
    pub proxied: bool,
    /// Set for good once a session turns out not to default to `READ COMMITTED`.
    other_isolation: Arc<AtomicBool>,
    /// For a side pool, the user's pool, whose options it follows.
    original: Option<PgPool>,
}

impl Db {
    pub fn new(pool: &PgPool, proxied: bool) -> Self {
        Self {
            pool: pool.clone(),
            proxied,
            other_isolation: Arc::default(),
            original: None,
        }
    }

    /// For single calls, where finding out about a pooler would cost more than assuming one.
    pub fn single_use(pool: &PgPool) -> TimedConnection {
        Self::new(pool, true).connection(limits::UNHURRIED)
    }

    /// Up to `size` more connections like this pool's, opened on demand.
    pub fn beside(&self, size: u32) -> Self {
        Self {
            pool: side_pool(&self.pool, None, size),
            original: Some(self.pool.clone()),
            ..self.clone()
        }
    }

    pub fn connection(&self, limit: Duration) -> TimedConnection {
        let pool = match &self.original {
            // A batch can outlive its listener, and must still be given back.
            Some(original) if self.pool.is_closed() => original,
            Some(original) => {
                // `Pool::set_connect_options` may have given it a new password or host.
                self.pool
                    .set_connect_options((*original.connect_options()).clone());
                &self.pool
            }
            None => &self.pool,
        };
        TimedConnection::lazy(
            pool.clone(),
            self.proxied,
            Arc::clone(&self.other_isolation),
            limit,
        )
    }

    /// Whether a reader of pages may keep its connection for the next one, since no one waits.
    ///
    /// Its next query is then sent before the last page is decoded. Taking a connection anew costs
    /// a round trip, whose answer tokio may not look at until the decoding is over, and the server
    /// would be idle meanwhile.
    pub fn can_spare_connection(&self) -> bool {
        !self.is_exhausted()
    }

    pub fn is_exhausted(&self) -> bool {
        self.pool.num_idle() == 0 && self.pool.size() >= self.pool.options().get_max_connections()
    }
}

/// A pool apart from the user's, whose connections are set up alike: the same role and
/// `search_path`, through which sqlx names custom types.
pub(crate) fn side_pool(pool: &PgPool, options: Option<PgConnectOptions>, size: u32) -> PgPool {
    let options = options.unwrap_or_else(|| (*pool.connect_options()).clone());
    // The pools of `#[sqlx::test]` draw their permits from a parent that all tests share, and a
    // copy of their settings would too. A parent can be replaced but not removed, so the copy gets
    // one of its own, which never connects. sqlx requires the two to be equally fair.
    let permits = PgPoolOptions::new()
        .max_connections(size)
        .idle_timeout(None)
        .max_lifetime(None)
        .connect_lazy_with(options.clone());
    pool.options()
        .clone()
        .parent(permits)
        .__fair(true)
        .min_connections(0)
        .max_connections(size)
        .idle_timeout(limits::SIDE_POOL_IDLE)
        .connect_lazy_with(options)
}
