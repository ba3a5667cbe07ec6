//! A consumer's options, and registering it.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use serde_json::json;
use sqlx::Row;

use super::checkout::Checkout;
use super::{Consumer, Instance};
use crate::db::{UNHURRIED, seconds};
use crate::decode::{self, Open, Source};
use crate::listener::Waiter;
use crate::{Error, Event, Listener, Message, PgEvent, PgMessage, Position, Result};

/// Where a new consumer begins, or where [`admin::seek`](crate::admin::seek) moves one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// With the next commit.
    #[default]
    Now,
    /// With the oldest event that is still kept.
    Oldest,
    /// With each table's rows as [`Change::Current`](crate::Change::Current), then
    /// [`Change::Ready`](crate::Change::Ready), then the changes since.
    CurrentRows,
    /// After an event of one of its streams.
    After(Position),
}

impl std::fmt::Display for Start {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Now => f.write_str("now"),
            Self::Oldest => f.write_str("oldest"),
            Self::After(position) if position.after.is_some() => position.fmt(f),
            Self::CurrentRows | Self::After(_) => f.write_str("current_rows"),
        }
    }
}

/// Options for a [`Consumer`]. Await it to get the consumer.
///
/// `max_attempts`, `retry_delay` and `partitions` are stored with the consumer, and hold for all
/// its instances; one that is not given keeps its stored value. The rest are this instance's own.
#[must_use = "await this to get the consumer"]
pub struct ConsumerBuilder<I> {
    listener: Listener,
    name: String,
    sources: Vec<Open<I>>,
    start: Start,
    batch_size: usize,
    lease: Duration,
    timeout: Duration,
    max_attempts: Option<u32>,
    retry_delay: Option<Duration>,
    partitions: Option<u32>,
}

impl<I: Send + 'static> ConsumerBuilder<I> {
    pub(crate) fn new(listener: &Listener, name: String) -> Self {
        Self {
            listener: listener.clone(),
            name,
            sources: Vec::new(),
            start: Start::Now,
            batch_size: 1000,
            lease: Duration::from_secs(10),
            timeout: Duration::from_secs(60),
            max_attempts: None,
            retry_delay: None,
            partitions: None,
        }
    }

    /// Also reads a table. `wrap` makes its events the consumer's items.
    pub fn table<T: PgEvent>(mut self, wrap: fn(Event<T>) -> I) -> Self {
        self.sources.push(decode::mapped(decode::table(), wrap));
        self
    }

    /// Also reads a kind of message. `wrap` makes them the consumer's items.
    pub fn messages<M: PgMessage>(mut self, wrap: fn(Message<M>) -> I) -> Self {
        self.sources.push(decode::mapped(decode::topic(), wrap));
        self
    }

    /// Where to begin, if the consumer is not registered yet.
    pub fn start(mut self, start: Start) -> Self {
        self.start = start;
        self
    }

    /// The most events in a batch, up to 100,000; the default is 1,000. A batch also ends
    /// once it holds 4 MiB.
    pub fn batch_size(mut self, events: usize) -> Self {
        self.batch_size = events;
        self
    }

    /// How long a batch may be held before another instance can take it; the default is 10 s.
    /// The `run` loops renew it while they work. A process that dies loses its batches at once.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// How long a `run` loop's handler may take over one event; the default is a minute.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How often an event is tried before it becomes a dead letter; the default is 5.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.max_attempts = Some(attempts);
        self
    }

    /// The wait before the first retry, which doubles up to an hour; the default is a second.
    pub fn retry_delay(mut self, delay: Duration) -> Self {
        self.retry_delay = Some(delay);
        self
    }

    /// Lets up to this many instances, at most 256, work at once. Each key keeps its order.
    pub fn partitions(mut self, partitions: u32) -> Self {
        self.partitions = Some(partitions);
        self
    }

    fn check(&self) -> Result<i32> {
        if self.lease < Duration::from_millis(1) || self.lease > Duration::from_secs(7 * 24 * 3600)
        {
            return Err(Error::invalid(
                "the lease is out of range",
                "Give 1 ms to 7 days.",
            ));
        }
        if self.timeout.is_zero() {
            return Err(Error::invalid(
                "the timeout is zero",
                "Give more, or leave the default.",
            ));
        }
        let size = i32::try_from(self.batch_size)
            .ok()
            .filter(|size| (1..=100_000).contains(size));
        size.ok_or_else(|| {
            Error::invalid("the batch size is out of range", "Give 1 to 100000 events.")
        })
    }

    async fn register(&self, sources: &[Arc<dyn Source<I>>]) -> Result<i32> {
        let describe = |source: &Arc<dyn Source<I>>| match source.stream().kind {
            Some(kind) => json!({ "topic": source.stream().name, "kinds": [kind] }),
            None => json!(source.stream().name),
        };
        let count = |count: u32| i32::try_from(count).unwrap_or(i32::MAX);
        let query = sqlx::query(
            "SELECT pgevents.register($1, $2::jsonb, $3, $4, make_interval(secs => $5), $6)",
        )
        .bind(&self.name)
        .bind(
            sources
                .iter()
                .map(describe)
                .collect::<serde_json::Value>()
                .to_string(),
        )
        .bind(self.start.to_string())
        .bind(self.max_attempts.map(count))
        .bind(self.retry_delay.map(seconds))
        .bind(self.partitions.map(count));
        Ok(crate::db::Db::unknown(&self.listener.db().pool)
            .link(UNHURRIED)
            .one(query)
            .await?
            .try_get(0)?)
    }

    async fn build(self) -> Result<Consumer<I>> {
        let batch_size = self.check()?;
        let mut sources: Vec<Arc<dyn Source<I>>> = Vec::new();
        for open in &self.sources {
            let source = open(&self.listener).await?;
            let stream = source.stream();
            if sources
                .iter()
                .any(|other| (other.stream().id, other.stream().kind) == (stream.id, stream.kind))
            {
                return Err(Error::invalid(
                    format!("the consumer names a source of {:?} twice", stream.name),
                    "Name it once.",
                ));
            }
            sources.push(source);
        }
        let streams = sources.iter().map(|source| source.stream().id).collect();
        let waiter = Arc::new(Waiter {
            consumer: self.register(&sources).await?,
            streams,
            wake: Default::default(),
        });
        let shared = Arc::clone(self.listener.shared());
        shared.registry.add_waiter(&waiter);
        let instance = Instance {
            shared,
            name: self.name,
            waiter,
            batch_size,
            lease: self.lease,
            timeout: self.timeout,
            gap: Default::default(),
        };
        Ok(Consumer {
            checkout: Checkout::new(instance, sources),
            _listener: self.listener,
        })
    }
}

impl<I: Send + 'static> IntoFuture for ConsumerBuilder<I> {
    type Output = Result<Consumer<I>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let shared = Arc::clone(self.listener.shared());
        Box::pin(async move { shared.until_closed(self.build()).await })
    }
}

impl<I> std::fmt::Debug for ConsumerBuilder<I> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ConsumerBuilder")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
