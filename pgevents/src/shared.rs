//! What a listener shares with its streams and consumers: settings, pools, and the signal to stop.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use exponential_backoff::Backoff;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::db::{Db, LeasePool, Retry};
use crate::error::{Error, Result};
use crate::setup::IfMissing;

/// What becomes of a stream whose buffer is full. Other streams are never held up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// It reads what it missed from the database, and loses nothing.
    #[default]
    CatchUp,
    /// It drops its oldest events, and yields [`Error::Lagged`] in their place.
    DropOldest,
    /// It yields what it has, then [`Error::Lagged`], and ends.
    Disconnect,
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub if_missing: IfMissing,
    pub backoff: Backoff,
    pub buffer: usize,
    pub overflow: Overflow,
    pub retention: Duration,
    pub cleanup_interval: Option<Duration>,
    pub poll_interval: Duration,
}

pub(crate) struct Shared {
    pub config: Config,
    /// The user's pool.
    pub db: Db,
    pub lease_pool: LeasePool,
    /// One connection for streams that read for themselves: see [`Self::reading`].
    catch_up_pool: Db,
    /// The backend whose end also ends this process's leases.
    pub lease_holder: Mutex<Option<i32>>,
    waiters: Mutex<Vec<Weak<Waiter>>>,
    /// Asks the poller to poll now, for a reader that joined.
    pub reader_joined: Notify,
    pub shutdown: CancellationToken,
    /// Why the listener stopped, unless it was asked to.
    failure: OnceLock<Error>,
    /// Work that a shutdown lets finish: running handlers, fetches, and batches being given back.
    pub work: TaskTracker,
}

/// Keeps the listener running: it stops when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Handle {
    pub shared: Arc<Shared>,
    _stop: Arc<DropGuard>,
}

/// A consumer's instance, to be woken when it may have work.
pub(crate) struct Waiter {
    pub consumer: i32,
    pub streams: Vec<i32>,
    pub wake: Notify,
}

impl Handle {
    pub fn new(config: Config, db: Db) -> Self {
        let shared = Shared {
            config,
            lease_pool: LeasePool::beside(&db),
            catch_up_pool: db.beside(1),
            db,
            lease_holder: Mutex::default(),
            waiters: Mutex::default(),
            reader_joined: Notify::new(),
            shutdown: CancellationToken::new(),
            failure: OnceLock::new(),
            work: TaskTracker::new(),
        };
        Self {
            _stop: Arc::new(shared.shutdown.clone().drop_guard()),
            shared: Arc::new(shared),
        }
    }
}

impl Shared {
    /// Runs `work`, unless the listener stops first.
    pub async fn until_closed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.shutdown.run_until_cancelled(work).await;
        outcome.unwrap_or_else(|| Err(self.stop_reason()))
    }

    /// Stops the listener, so that its readers end with this error.
    pub fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.shutdown.cancel();
    }

    /// [`Error::Closed`], unless the listener failed.
    pub fn stop_reason(&self) -> Error {
        self.failure.get().cloned().unwrap_or(Error::Closed)
    }

    /// The pool for a stream's own reads. Whoever waits for the stream may be holding the last of
    /// the user's connections.
    pub fn reading(&self) -> &Db {
        if self.db.is_exhausted() {
            &self.catch_up_pool
        } else {
            &self.db
        }
    }

    pub async fn close_side_pools(&self) {
        tokio::join!(self.lease_pool.close(), self.catch_up_pool.pool.close());
    }

    pub fn retry(&self) -> Retry {
        Retry::new(&self.config.backoff)
    }

    /// Has the waiter woken for as long as it lives.
    pub fn add_waiter(&self, waiter: &Arc<Waiter>) {
        self.waiters.lock().push(Arc::downgrade(waiter));
        self.reader_joined.notify_one();
    }

    pub fn waiters(&self) -> Vec<Arc<Waiter>> {
        let mut waiters = self.waiters.lock();
        waiters.retain(|waiter| waiter.strong_count() > 0);
        waiters.iter().filter_map(Weak::upgrade).collect()
    }

    pub fn wake(&self, wanted: impl Fn(&Waiter) -> bool) {
        for waiter in self.waiters().iter().filter(|waiter| wanted(waiter)) {
            waiter.wake.notify_one();
        }
    }
}
