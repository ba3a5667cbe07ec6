//! The listener: one connection that learns of new events for a whole process.

mod bell;
mod builder;
mod cleanup;
mod hub;
mod install;
mod registry;
mod session;

use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::time::Duration;

use sqlx::PgPool;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub(crate) use builder::Config;
pub use builder::{ListenerBuilder, Overflow};
pub(crate) use install::run_ddl;
pub(crate) use registry::{Registry, Waiter};

use crate::db::{Db, Link, PATIENCE};
use crate::{ConsumerBuilder, Error, Event, Result, StreamBuilder, TextRow};

/// Delivers events to a process's streams and consumers. Make one and clone it.
///
/// It holds one connection of its own, made with the pool's options, and borrows from the pool
/// for checks, catching up and consumers; while the pool is exhausted, streams catch up on one
/// more. It also cleans up old events, releases delayed messages and fires schedules. It runs
/// until it is [closed](Self::close), the pool is closed, or it is dropped along with all its
/// streams and consumers.
#[derive(Clone)]
pub struct Listener {
    shared: Arc<Shared>,
    _stop: Arc<DropGuard>,
}

/// Whether a [`Listener`] can reach the database.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Health {
    /// Events are flowing.
    Up,
    /// The last try failed, and the listener keeps trying. Streams will catch up.
    Down(Error),
    /// The listener has stopped.
    Closed,
}

impl Health {
    /// Whether this is [`Health::Up`].
    pub fn is_up(&self) -> bool {
        matches!(self, Self::Up)
    }
}

/// What the listener's tasks share with its handles.
pub(crate) struct Shared {
    pub db: Db,
    /// A connection that is opened on demand, for calls that cannot wait for the user's pool.
    pub spare: Db,
    /// Another, for streams that read for themselves: see [`Self::reading`].
    reserve: Db,
    pub config: Config,
    pub registry: Registry,
    pub shutdown: CancellationToken,
    /// Work that a shutdown lets finish: running handlers, and batches being given back.
    pub work: TaskTracker,
    /// The backend whose end also ends this process's leases, or 0.
    pub holder: AtomicI32,
    health: watch::Sender<Health>,
}

impl Listener {
    /// Connects with the default settings, and checks that the `pgevents` schema is installed.
    pub async fn connect(pool: &PgPool) -> Result<Self> {
        Self::builder().connect(pool).await
    }

    /// Settings for a listener.
    pub fn builder() -> ListenerBuilder {
        ListenerBuilder::default()
    }

    /// The listener's health, now and as it changes.
    pub fn health(&self) -> watch::Receiver<Health> {
        self.shared.health.subscribe()
    }

    /// Ends every stream, lets running handlers finish their event, and closes the connection.
    pub async fn close(&self) {
        self.shared.shutdown.cancel();
        // It fails only if the sender is gone, and `self` holds that.
        let _ = self
            .health()
            .wait_for(|health| matches!(health, Health::Closed))
            .await;
    }

    /// A consumer of several tables and kinds of message, in one order.
    ///
    /// ```no_run
    /// # use pgevents::{Event, Listener, Message, PgEvent, PgMessage};
    /// # #[derive(sqlx::FromRow, PgEvent)]
    /// # struct Orders { id: i64 }
    /// # #[derive(serde::Serialize, serde::Deserialize, PgMessage)]
    /// # #[pg_message(topic = "orders")]
    /// # struct Shipped { order_id: i64 }
    /// enum Work {
    ///     Order(Event<Orders>),
    ///     Shipped(Message<Shipped>),
    /// }
    ///
    /// # async fn example(listener: Listener) -> Result<(), pgevents::Error> {
    /// let consumer = listener.consumer("search").table(Work::Order).messages(Work::Shipped).await?;
    /// # Ok(()) }
    /// ```
    pub fn consumer<I: Send + 'static>(&self, name: impl Into<String>) -> ConsumerBuilder<I> {
        ConsumerBuilder::new(self, name.into())
    }

    /// The events of any stream, by its name, with rows as text. A message is an insert of a row
    /// with the columns `kind`, `key` and `payload`.
    pub fn text_events(&self, stream: impl Into<String>) -> StreamBuilder<Event<TextRow>> {
        StreamBuilder::new(self, crate::decode::text(stream.into()))
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    pub(crate) fn db(&self) -> &Db {
        &self.shared.db
    }

    pub(crate) fn config(&self) -> &Config {
        &self.shared.config
    }
}

impl std::fmt::Debug for Listener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Listener")
            .field("health", &*self.shared.health.borrow())
            .finish_non_exhaustive()
    }
}

impl Shared {
    /// Runs `work`, unless the listener is closed first.
    pub async fn until_closed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.shutdown
            .run_until_cancelled(work)
            .await
            .unwrap_or(Err(Error::Closed))
    }

    /// The pool for a stream's own reads. Whoever waits for the stream may be holding the last of
    /// the user's connections.
    pub fn reading(&self) -> &Db {
        let pool = &self.db.pool;
        if pool.num_idle() == 0 && pool.size() >= pool.options().get_max_connections() {
            &self.reserve
        } else {
            &self.db
        }
    }

    pub fn tries(&self) -> Tries {
        Tries {
            delays: self.config.backoff.iter(),
            limit: PATIENCE,
        }
    }
}

/// The pauses between tries at one thing, and the time that each is allowed.
pub(crate) struct Tries {
    delays: exponential_backoff::IntoIter,
    pub limit: Duration,
}

impl Tries {
    pub fn link(&self, db: &Db) -> Link {
        db.link(self.limit)
    }

    /// Waits before the next try. A query that timed out may just be large, so it gets longer.
    pub async fn pause(&mut self, error: &Error) {
        if matches!(error, Error::Database(error) if matches!(&**error, sqlx::Error::Io(io) if io.kind() == std::io::ErrorKind::TimedOut))
        {
            self.limit = (self.limit * 2).min(PATIENCE * 64);
        }
        tokio::time::sleep(self.delays.next().flatten().unwrap_or(PATIENCE)).await;
    }

    /// Waits if the error is transient, and returns it if not.
    pub async fn absorb(&mut self, error: Error) -> Result<()> {
        if !error.is_transient() {
            return Err(error);
        }
        tracing::debug!(%error, "trying again");
        self.pause(&error).await;
        Ok(())
    }
}
