//! The loops that call a handler for each event.

use std::collections::{HashSet, VecDeque};
use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use sqlx::postgres::{PgDatabaseError, PgSeverity};
use sqlx::{FromRow, PgConnection, PgTransaction};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::checkout::Batch;
use super::lease::{Lease, NOTHING, Rejection};
use super::{Consumer, Instance};
use crate::db::{PATIENCE, within};
use crate::decode::panic_message;
use crate::{Error, Result, telemetry};

/// Each event has a savepoint, and past 64 of them every snapshot on the server gets slower.
const EVENTS_PER_COMMIT: usize = 60;
const TIME_PER_COMMIT: Duration = Duration::from_millis(250);

impl<I: Send + 'static> Consumer<I> {
    /// Calls `handler` for each event, until the listener or its pool is closed. What it writes
    /// through its connection happens exactly once.
    ///
    /// If it returns an error, has a statement fail, panics or [times out](crate::ConsumerBuilder::timeout),
    /// that event's writes alone are rolled back. The event is retried later, and its row's later
    /// events wait for it. The handler must not commit or roll back the transaction itself.
    ///
    /// [`Listener::close`](crate::Listener::close) lets the event in hand finish and commit.
    /// A gap is logged and kept as a dead letter.
    ///
    /// Write the handler as `async move |event, tx| { ... }`, owning what it uses: the compiler
    /// cannot prove a loop `Send` whose handler captures a reference.
    ///
    /// # Errors
    ///
    /// Only those that trying again cannot cure, such as a consumer that was removed.
    pub async fn run<E: Display>(
        &mut self,
        handler: impl AsyncFnMut(I, &mut PgConnection) -> Result<(), E>,
    ) -> Result<()> {
        self.drive(InTransaction(handler)).await
    }

    /// Like [`run`](Self::run), but with no transaction or connection held, for slow outside
    /// calls. After a crash an event may be handled again: use its [id](crate::Meta::id) to tell.
    pub async fn run_at_least_once<E: Display>(
        &mut self,
        handler: impl AsyncFnMut(I) -> Result<(), E>,
    ) -> Result<()> {
        self.drive(Outside(handler)).await
    }

    async fn drive<H: Handler<I>>(&mut self, handler: H) -> Result<()> {
        let instance = Arc::clone(&self.checkout.instance);
        let shared = &instance.shared;
        let _working = shared.work.token();
        let mut runner = Runner {
            instance: &instance,
            handler,
            careful: 0,
        };
        let mut tries = shared.tries();
        loop {
            let outcome = match shared
                .until_closed(self.checkout.wait(H::IN_TRANSACTION))
                .await
                .map(|mut claim| claim.take())
            {
                Ok(Some(batch)) => runner.batch(batch).await,
                other => other.map(drop),
            };
            match outcome {
                Ok(()) => tries = shared.tries(),
                Err(Error::Gap { .. }) => {}
                Err(Error::LeaseLost) => {
                    tracing::warn!(consumer = ?instance.name, "another instance took this one's batch over")
                }
                Err(Error::Closed) => return Ok(()),
                Err(error) => shared
                    .shutdown
                    .run_until_cancelled(tries.absorb(error))
                    .await
                    .unwrap_or(Ok(()))?,
            }
        }
    }
}

trait Handler<I> {
    const IN_TRANSACTION: bool;

    /// `tx` is given if and only if it is [`Self::IN_TRANSACTION`].
    async fn call(&mut self, item: I, tx: Option<&mut PgConnection>) -> Result<(), String>;
}

struct InTransaction<F>(F);

impl<I, E: Display, F: AsyncFnMut(I, &mut PgConnection) -> Result<(), E>> Handler<I>
    for InTransaction<F>
{
    const IN_TRANSACTION: bool = true;

    async fn call(&mut self, item: I, tx: Option<&mut PgConnection>) -> Result<(), String> {
        (self.0)(item, tx.ok_or("there is no transaction")?)
            .await
            .map_err(|error| format!("{error:#}"))
    }
}

struct Outside<F>(F);

impl<I, E: Display, F: AsyncFnMut(I) -> Result<(), E>> Handler<I> for Outside<F> {
    const IN_TRANSACTION: bool = false;

    async fn call(&mut self, item: I, _: Option<&mut PgConnection>) -> Result<(), String> {
        (self.0)(item).await.map_err(|error| format!("{error:#}"))
    }
}

struct Runner<'a, H> {
    instance: &'a Arc<Instance>,
    handler: H,
    /// How many events get a transaction each, to find the one that made a commit fail.
    careful: usize,
}

/// The events that one transaction settles: some that succeeded, then at most one that failed.
#[derive(Default)]
struct Chunk {
    events: usize,
    succeeded: Option<i64>,
    failed: Option<(i64, String)>,
}

impl<H> Runner<'_, H> {
    async fn batch<I>(
        &mut self,
        Batch {
            items,
            mut lease,
            tx: mut first,
        }: Batch<I>,
    ) -> Result<()>
    where
        H: Handler<I>,
    {
        let _renewal =
            AbortOnDropHandle::new(tokio::spawn(renew(Arc::clone(self.instance), lease.batch)));
        let mut items = VecDeque::from(items);
        while !lease.settled {
            let mut tx = match (H::IN_TRANSACTION, first.take()) {
                (true, None) => Some(self.instance.begin(lease.batch).await?),
                (true, tx) => tx,
                (false, _) => None,
            };
            let mut chunk = Chunk::default();
            if let Err(error) = self
                .handle(&mut items, tx.as_deref_mut(), &mut chunk, lease.batch)
                .await
            {
                drop(tx);
                return self.blame(&lease, chunk, &error).await;
            }
            match self.commit(tx, &mut lease, &chunk, &mut items).await {
                // If the connection failed the commit may have happened, and only the next lease can tell.
                Err(error) if H::IN_TRANSACTION && is_refusal(&error) => {
                    return self.blame(&lease, chunk, &error).await;
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Calls the handler until the chunk is full or an event fails.
    async fn handle<I>(
        &mut self,
        items: &mut VecDeque<(i64, I)>,
        mut tx: Option<&mut PgConnection>,
        chunk: &mut Chunk,
        batch: Uuid,
    ) -> Result<()>
    where
        H: Handler<I>,
    {
        let started = Instant::now();
        let limit = if self.careful > 0 {
            1
        } else if H::IN_TRANSACTION {
            EVENTS_PER_COMMIT
        } else {
            usize::MAX
        };
        self.careful = self.careful.saturating_sub(1);
        statement(tx.as_deref_mut(), "SAVEPOINT pgevents_event").await?;
        while let Some((seq, item)) = items.pop_front() {
            chunk.events += 1;
            let call = AssertUnwindSafe(self.handler.call(item, tx.as_deref_mut())).catch_unwind();
            let (error, interrupted) = match tokio::time::timeout(self.instance.timeout, call).await
            {
                Ok(Ok(Ok(()))) => match statement(
                    tx.as_deref_mut(),
                    "RELEASE pgevents_event; SAVEPOINT pgevents_event",
                )
                .await
                {
                    Ok(()) => {
                        chunk.succeeded = Some(seq);
                        if chunk.events >= limit
                            || started.elapsed() >= TIME_PER_COMMIT
                            || self.instance.shared.shutdown.is_cancelled()
                        {
                            break;
                        }
                        continue;
                    }
                    Err(error) => (
                        format!("the handler returned Ok, but its transaction had failed: {error}"),
                        false,
                    ),
                },
                Ok(Ok(Err(error))) => (error, false),
                Ok(Err(panic)) => (
                    format!("the handler panicked: {}", panic_message(&*panic)),
                    true,
                ),
                Err(_) => (
                    format!("the handler timed out after {:?}", self.instance.timeout),
                    true,
                ),
            };
            tracing::debug!(consumer = ?self.instance.name, ?error, "the handler failed");
            chunk.failed = Some((seq, error));
            return undo(self.instance, tx, batch, interrupted).await;
        }
        Ok(())
    }

    /// Settles the chunk, and the batch too if it is over.
    async fn commit<I>(
        &self,
        tx: Option<PgTransaction<'static>>,
        lease: &mut Lease,
        chunk: &Chunk,
        items: &mut VecDeque<(i64, I)>,
    ) -> Result<()> {
        let instance = self.instance;
        let mut tx = match tx {
            Some(tx) => tx,
            None => instance.begin(lease.batch).await?,
        };
        let mut through = chunk.succeeded.or(NOTHING);
        let mut dead = None;
        if let Some((seq, error)) = &chunk.failed {
            instance.query(&mut tx, lease.settle(through, true)).await?;
            let rejection = Rejection::from_row(
                &instance
                    .query(&mut tx, lease.reject(*seq, error, true))
                    .await?,
            )?;
            if !rejection.held.is_empty() {
                let held: HashSet<i64> = rejection.held.into_iter().collect();
                items.retain(|(seq, _)| !held.contains(seq));
            }
            (through, dead) = (NOTHING, Some(rejection.dead));
        }
        let over = items.is_empty() || instance.shared.shutdown.is_cancelled();
        if items.is_empty() && dead.is_none() && lease.through.is_none() {
            through = None;
        }
        if over || dead.is_none() {
            instance
                .query(&mut tx, lease.settle(through, !over))
                .await?;
        }
        within(PATIENCE * 12, tx.commit()).await?;
        lease.settled = over;
        if let Some(dead) = dead {
            telemetry::failed(&instance.name, dead);
        }
        Ok(())
    }

    /// The chunk is lost for certain, as when a deferred constraint fails its commit. A lone
    /// event is to blame; several are delivered again, to be tried one by one.
    async fn blame(&mut self, lease: &Lease, chunk: Chunk, error: &Error) -> Result<()> {
        let culprit = chunk.failed.or(chunk
            .succeeded
            .map(|seq| (seq, format!("the commit failed: {error}"))));
        let Some((seq, error)) = culprit.filter(|_| chunk.events == 1) else {
            self.careful = chunk.events;
            return Ok(());
        };
        let rejection: Rejection = self
            .instance
            .shared
            .spare
            .link(PATIENCE)
            .one_as(lease.reject(seq, &error, true))
            .await?;
        telemetry::failed(&self.instance.name, rejection.dead);
        Ok(())
    }
}

/// Whether the server refused a statement and kept the session, so that nothing was committed.
fn is_refusal(error: &Error) -> bool {
    let Error::Database(error) = error else {
        return false;
    };
    let server = error
        .as_database_error()
        .and_then(|error| error.try_downcast_ref::<PgDatabaseError>());
    server.is_some_and(|error| error.severity() == PgSeverity::Error)
}

async fn statement(tx: Option<&mut PgConnection>, sql: &'static str) -> Result<()> {
    match tx {
        Some(tx) => within(PATIENCE * 2, sqlx::raw_sql(sql).execute(tx))
            .await
            .map(drop),
        None => Ok(()),
    }
}

/// Rolls back one event's work. An interrupted handler may have left a statement running.
async fn undo(
    instance: &Instance,
    mut tx: Option<&mut PgConnection>,
    batch: Uuid,
    interrupted: bool,
) -> Result<()> {
    const UNDO: &str = "ROLLBACK TO pgevents_event";
    if interrupted && tx.is_some() {
        instance.cancel(batch).await?;
        // The cancelled statement's error, if there is one, is the answer to this.
        let _ = statement(tx.as_deref_mut(), UNDO).await;
    }
    statement(tx, UNDO).await
}

async fn renew(instance: Arc<Instance>, batch: Uuid) {
    loop {
        tokio::time::sleep(instance.lease / 3).await;
        if let Err(error) = instance
            .shared
            .spare
            .link(PATIENCE)
            .one(instance.settle(batch, NOTHING, true))
            .await
        {
            tracing::debug!(consumer = ?instance.name, %error, "could not renew a lease");
        }
    }
}
