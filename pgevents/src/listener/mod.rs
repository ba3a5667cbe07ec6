//! The listener: one connection that learns of new events for a whole process.
//!
//! The `supervisor` keeps a `session` open and reports health. On that session the `poller` asks
//! for everything in one query, and then sleeps as the `bell` and the `timers` allow.

mod backlogs;
mod bell;
mod builder;
mod cleanup;
mod health;
mod poller;
mod session;
mod supervisor;
mod timers;

use std::sync::Arc;

use sqlx::PgPool;
use tokio::sync::watch;

pub use builder::ListenerBuilder;
pub use health::Health;

use crate::consumer::ConsumerBuilder;
use crate::error::Result;
use crate::event::{Event, TextRow};
use crate::setup::{self, Open};
use crate::shared::Handle;
use crate::stream::{Fanouts, StreamBuilder};

/// Delivers events to a process's streams and consumers. Make one and clone it.
///
/// It holds one connection of its own, made with the pool's options, and borrows from the pool
/// for checks, catching up and consumers; while the pool is exhausted, streams catch up on one
/// more. It also cleans up old events, releases delayed messages and fires schedules. It runs
/// until it is [closed](Self::close), the pool is closed, or it is dropped along with all its
/// streams and consumers.
#[derive(Clone)]
pub struct Listener {
    handle: Handle,
    fanouts: Arc<Fanouts>,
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
        self.health.subscribe()
    }

    /// Ends every stream, lets running handlers finish their event, and closes the connection.
    pub async fn close(&self) {
        self.handle.shared.shutdown.cancel();
        // It fails only if the sender is gone, and `self` holds that.
        let _ = self
            .health()
            .wait_for(|health| matches!(health, Health::Closed | Health::Failed(_)))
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
        ConsumerBuilder::new(self.handle.clone(), name.into())
    }

    /// The events of any stream, by its name, with rows as text. A message is an insert of a row
    /// with the columns `kind`, `key` and `payload`.
    pub fn text_events(&self, stream: impl Into<String>) -> StreamBuilder<Event<TextRow>> {
        self.stream(setup::text(stream.into()))
    }

    pub(crate) fn stream<I>(&self, open: Open<I>) -> StreamBuilder<I> {
        StreamBuilder::new(self.handle.clone(), Arc::clone(&self.fanouts), open)
    }
}

impl std::fmt::Debug for Listener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Listener")
            .field("health", &*self.health.borrow())
            .finish_non_exhaustive()
    }
}
