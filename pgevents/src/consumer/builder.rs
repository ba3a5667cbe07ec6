//! A consumer's options, and registering it.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use super::Consumer;
use super::checkout::Checkout;
use super::instance::Instance;
use crate::db::limits;
use crate::decode::Source;
use crate::protocol::{self, Register, SourceName};
use crate::setup::{self, Open};
use crate::shared::{Handle, Waiter};
use crate::telemetry::{self, Reader};
use crate::{Error, Event, Message, PgEvent, PgMessage, Result, Start};

/// Options for a [`Consumer`]. Await it to get the consumer.
///
/// `max_attempts`, `retry_delay` and `partitions` are stored with the consumer, and hold for all
/// its instances; one that is not given keeps its stored value. The rest are this instance's own.
#[must_use = "await this to get the consumer"]
pub struct ConsumerBuilder<I> {
    handle: Handle,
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
    pub(crate) fn new(handle: Handle, name: String) -> Self {
        Self {
            handle,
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

    /// Also reads a table. `wrap` makes its events the consumer's items; an event for which it
    /// panics counts as one that cannot be decoded.
    pub fn table<T: PgEvent>(mut self, wrap: fn(Event<T>) -> I) -> Self {
        self.sources.push(setup::mapped(setup::table(), wrap));
        self
    }

    /// Also reads a kind of message. `wrap` makes them the consumer's items.
    pub fn messages<M: PgMessage>(mut self, wrap: fn(Message<M>) -> I) -> Self {
        self.sources.push(setup::mapped(setup::topic(), wrap));
        self
    }

    /// Where to begin, if the consumer is not registered yet.
    pub fn start(mut self, start: Start) -> Self {
        self.start = start;
        self
    }

    /// The most events in a batch, up to 100,000; the default is 1,000. A batch also ends
    /// once it holds 4 MiB. With a backlog, up to two more are read while this one is handled.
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
        let streams = sources.iter().map(|source| source.stream());
        let call = Register {
            consumer: &self.name,
            sources: streams
                .map(|stream| SourceName {
                    stream: &stream.name,
                    kind: stream.kind,
                })
                .collect(),
            start: &self.start,
            max_attempts: self.max_attempts,
            retry_delay: self.retry_delay,
            partitions: self.partitions,
        };
        protocol::register(
            &mut self.handle.shared.db.connection(limits::UNHURRIED),
            &call,
        )
        .await
    }

    async fn build(self) -> Result<Consumer<I>> {
        let batch_size = self.check()?;
        let shared = Arc::clone(&self.handle.shared);
        let mut sources: Vec<Arc<dyn Source<I>>> = Vec::new();
        for open in &self.sources {
            let source = open(&shared.db, shared.config.if_missing).await?;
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
        shared.add_waiter(&waiter);
        telemetry::opened(Reader::Consumer(&self.name));
        let instance = Instance {
            shared,
            name: self.name,
            waiter,
            batch_size,
            lease: self.lease,
            timeout: self.timeout,
        };
        Ok(Consumer {
            checkout: Checkout::new(instance, sources),
            _listener: self.handle,
        })
    }
}

impl<I: Send + 'static> IntoFuture for ConsumerBuilder<I> {
    type Output = Result<Consumer<I>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let shared = Arc::clone(&self.handle.shared);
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
