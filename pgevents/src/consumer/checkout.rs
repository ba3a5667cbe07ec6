//! Waiting for the next batch, in a way that can be cancelled at any moment.
//!
//! A fetch runs in a task, so it is never abandoned with a lease half taken or a transaction half
//! begun, and it goes on however briefly each caller waits. The task answers for its batch until a
//! caller takes it: if none comes back, or the listener closes, the task gives the batch back.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::fetch::{Batch, Fetched, Supply, Transactional, fetch};
use super::instance::Instance;
use crate::decode::Source;
use crate::error::{Error, Result};
use crate::shared::Shared;
use crate::task;

/// How long a batch waits for a caller that stopped waiting for it.
const GRACE: Duration = Duration::from_millis(100);

pub(super) struct Checkout<I> {
    pub instance: Arc<Instance>,
    supply: Arc<Supply<I>>,
    state: State<I>,
}

enum State<I> {
    /// There may be work.
    Due,
    /// There is no work until the instance is woken, or until the time if there is one.
    Idle(Option<Instant>),
    Fetching(Pending<I>),
}

impl<I: Send + 'static> Checkout<I> {
    pub fn new(instance: Instance, sources: Vec<Arc<dyn Source<I>>>) -> Self {
        Self {
            instance: Arc::new(instance),
            supply: Arc::new(Supply {
                sources: sources.into(),
                read_ahead: Mutex::default(),
            }),
            state: State::Due,
        }
    }

    /// Waits until a batch is leased. Transient errors are waited out. Cancel safe.
    pub async fn wait(&mut self, transactional: Transactional) -> Result<Batch<I>> {
        let mut retry = self.instance.shared.retry();
        loop {
            let fetched = match &self.state {
                State::Idle(until) => {
                    sleep(&self.instance, *until).await;
                    None
                }
                State::Due => {
                    self.state = State::Fetching(self.start_fetch(transactional, retry.limit)?);
                    continue;
                }
                State::Fetching(pending) => pending.take().await,
            };
            self.state = State::Due;
            match fetched {
                Some(Ok(Fetched::Batch(batch))) => return Ok(batch),
                Some(Ok(Fetched::NothingFor(wait))) => {
                    self.state = State::Idle(Instant::now().checked_add(wait));
                }
                Some(Ok(Fetched::Nothing)) => self.state = State::Idle(None),
                None | Some(Err(Error::LeaseLost)) => {}
                Some(Err(error)) => retry.absorb(error).await?,
            }
        }
    }

    fn start_fetch(&self, transactional: Transactional, limit: Duration) -> Result<Pending<I>> {
        let shared = &self.instance.shared;
        // Counted as work before the check, so that a shutdown either stops it or waits for it.
        let _working = shared.work.token();
        if shared.shutdown.is_cancelled() {
            return Err(shared.stop_reason());
        }
        // This fetch answers any wake-up so far.
        self.instance.waiter.wake.notified().now_or_never();
        let (instance, supply) = (Arc::clone(&self.instance), Arc::clone(&self.supply));
        let connection = shared.db.connection(limit);
        Ok(Pending::start(
            shared,
            fetch(instance, supply, connection, transactional),
        ))
    }
}

async fn sleep(instance: &Instance, until: Option<Instant>) {
    let woken = instance.waiter.wake.notified();
    match until {
        Some(until) => drop(timeout_at(until, woken).await),
        None => woken.await,
    }
}

/// The callers' side of a fetch's task.
struct Pending<I> {
    result: Arc<Mutex<Option<Result<Fetched<I>>>>>,
    finished: CancellationToken,
    /// Whether a caller is waiting. It closes once the result is taken or the consumer dropped.
    awaited: watch::Sender<bool>,
}

impl<I: Send + 'static> Pending<I> {
    fn start(
        shared: &Shared,
        fetch: impl Future<Output = Result<Fetched<I>>> + Send + 'static,
    ) -> Self {
        let (awaited, callers) = watch::channel(false);
        let pending = Self {
            result: Arc::default(),
            finished: CancellationToken::new(),
            awaited,
        };
        let (result, finished) = (
            Arc::clone(&pending.result),
            pending.finished.clone().drop_guard(),
        );
        let shutdown = shared.shutdown.clone();
        shared.work.spawn(async move {
            let fetched = task::guard(fetch).await;
            let holds_lease = matches!(fetched, Ok(Fetched::Batch(_)));
            *result.lock() = Some(fetched);
            drop(finished);
            // Any other result, such as a gap, keeps until the next call.
            if holds_lease {
                shutdown.run_until_cancelled(abandoned(callers)).await;
                let unclaimed = result.lock().take();
                drop(unclaimed);
            }
        });
        pending
    }

    /// The fetch's result, or `None` if its batch was given back.
    async fn take(&self) -> Option<Result<Fetched<I>>> {
        let _waiting = Waiting::new(&self.awaited);
        self.finished.cancelled().await;
        self.result.lock().take()
    }
}

/// Says that a caller is waiting, until it is dropped.
struct Waiting<'a>(&'a watch::Sender<bool>);

impl<'a> Waiting<'a> {
    fn new(awaited: &'a watch::Sender<bool>) -> Self {
        awaited.send_replace(true);
        Self(awaited)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.send_replace(false);
    }
}

/// Returns once no caller has waited for [`GRACE`], or none can come any more.
async fn abandoned(mut awaited: watch::Receiver<bool>) {
    while awaited.wait_for(|awaited| !awaited).await.is_ok() {
        if !matches!(timeout(GRACE, awaited.changed()).await, Ok(Ok(()))) {
            return;
        }
    }
}
