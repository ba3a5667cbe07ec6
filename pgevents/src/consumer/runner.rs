//! Handling one batch, in chunks that each commit.
//!
//! A chunk is some events that succeeded, then at most one that failed. Say the batch is 1 to 5,
//! 3 fails, and 5 has the key of 3. The first commit acknowledges through 2 and rejects 3, which
//! takes 5 out of the batch to wait with it. The second acknowledges 4, and ends the lease.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::fetch::{Batch, Transactional};
use super::handler::{self, Failure, Handler};
use super::instance::Instance;
use super::lease::Lease;
use crate::db::{limits, within};
use crate::error::{Error, Result};
use crate::protocol::{self, BatchTransaction, Retrying};
use crate::telemetry;

/// Each event has a savepoint, and past 64 of them every snapshot on the server gets slower.
const EVENTS_PER_COMMIT: usize = 60;
const TIME_PER_COMMIT: Duration = Duration::from_millis(250);

/// The items of a batch that are still to be handled, each with its event's number.
type Items<I> = VecDeque<(i64, I)>;

pub(super) struct Runner<'a, H> {
    instance: &'a Instance,
    handler: H,
    /// How many events still get a transaction each, to find the one that made a commit fail.
    events_to_isolate: usize,
}

/// The events that one transaction settles.
#[derive(Default)]
struct Chunk {
    events: usize,
    last_succeeded: Option<i64>,
    /// The event that failed, and why.
    failed: Option<(i64, String)>,
}

impl<'a, H> Runner<'a, H> {
    pub fn new(instance: &'a Instance, handler: H) -> Self {
        Self {
            instance,
            handler,
            events_to_isolate: 0,
        }
    }

    pub async fn handle_batch<I>(&mut self, batch: Batch<I>) -> Result<()>
    where
        H: Handler<I>,
    {
        let Batch {
            items,
            mut lease,
            tx: mut first_tx,
        } = batch;
        let _renewal = lease.keep_renewed();
        let mut items = VecDeque::from(items);
        while !lease.settled {
            let mut tx = match (H::TRANSACTIONAL, first_tx.take()) {
                (Transactional::Yes, None) => Some(self.instance.begin(lease.id).await?),
                (Transactional::Yes, tx) => tx,
                (Transactional::No, _) => None,
            };
            let mut chunk = Chunk::default();
            if let Err(error) = self
                .fill(&mut chunk, &mut items, tx.as_mut(), lease.id)
                .await
            {
                drop(tx);
                return self.recover_lost_chunk(&lease, chunk, &error).await;
            }
            match self.commit(tx, &mut lease, &chunk, &mut items).await {
                Err(error) if H::TRANSACTIONAL == Transactional::Yes && error.is_refusal() => {
                    return self.recover_lost_chunk(&lease, chunk, &error).await;
                }
                // If the connection failed the commit may have happened. Only the next lease can tell.
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Calls the handler until the chunk is full or an event fails. An error means that the
    /// transaction is lost.
    async fn fill<I>(
        &mut self,
        chunk: &mut Chunk,
        items: &mut Items<I>,
        mut tx: Option<&mut BatchTransaction>,
        batch: Uuid,
    ) -> Result<()>
    where
        H: Handler<I>,
    {
        let (started, most) = (Instant::now(), self.next_chunk_size(H::TRANSACTIONAL));
        if let Some(tx) = &mut tx {
            tx.start_events().await?;
        }
        while let Some((seq, item)) = items.pop_front() {
            chunk.events += 1;
            if let Err(failure) = self.handle_event(item, tx.as_deref_mut()).await {
                let (consumer, error) = (&self.instance.name, &failure.reason);
                tracing::debug!(?consumer, ?error, "the handler failed");
                chunk.failed = Some((seq, failure.reason));
                return match tx {
                    Some(tx) => undo_event(self.instance, tx, batch, failure.interrupted).await,
                    None => Ok(()),
                };
            }
            chunk.last_succeeded = Some(seq);
            if chunk.events >= most
                || started.elapsed() >= TIME_PER_COMMIT
                || is_closing(self.instance)
            {
                break;
            }
        }
        Ok(())
    }

    fn next_chunk_size(&mut self, transactional: Transactional) -> usize {
        if self.events_to_isolate > 0 {
            self.events_to_isolate -= 1;
            return 1;
        }
        match transactional {
            Transactional::Yes => EVENTS_PER_COMMIT,
            Transactional::No => usize::MAX,
        }
    }

    async fn handle_event<I>(
        &mut self,
        item: I,
        mut tx: Option<&mut BatchTransaction>,
    ) -> Result<(), Failure>
    where
        H: Handler<I>,
    {
        let connection = tx.as_deref_mut().map(|tx| &mut **tx);
        handler::attempt(&mut self.handler, item, connection, self.instance.timeout).await?;
        let Some(tx) = tx else { return Ok(()) };
        tx.keep_event().await.map_err(|error| Failure {
            reason: format!("the handler returned Ok, but its transaction had failed: {error}"),
            interrupted: false,
        })
    }

    /// Settles the chunk in its transaction, and ends the lease too if the batch is over.
    async fn commit<I>(
        &mut self,
        tx: Option<BatchTransaction>,
        lease: &mut Lease,
        chunk: &Chunk,
        items: &mut Items<I>,
    ) -> Result<()> {
        let mut tx = match tx {
            Some(tx) => tx,
            None => self.instance.begin(lease.id).await?,
        };
        let all_succeeded = items.is_empty() && chunk.failed.is_none();
        let settled = if all_succeeded && lease.last_handed_out.is_none() {
            protocol::ack(&mut tx, lease.batch()).await?;
            Settled {
                lease_ended: true,
                failure_is_dead: None,
            }
        } else {
            settle_part(&mut tx, lease, chunk, items).await?
        };
        within(limits::SETTLE, tx.commit()).await?;
        lease.settled = settled.lease_ended;
        if let Some(dead) = settled.failure_is_dead {
            telemetry::failed(&self.instance.name, dead);
        }
        Ok(())
    }

    /// The chunk is lost for certain, as when a deferred constraint fails its commit. A lone
    /// event is charged an attempt; several are delivered again, to be tried one by one.
    async fn recover_lost_chunk(
        &mut self,
        lease: &Lease,
        chunk: Chunk,
        error: &Error,
    ) -> Result<()> {
        let failed_at_commit = |seq| (seq, format!("the commit failed: {error}"));
        let suspect = chunk.failed.or(chunk.last_succeeded.map(failed_at_commit));
        let Some((seq, reason)) = suspect.filter(|_| chunk.events == 1) else {
            self.events_to_isolate = chunk.events;
            return Ok(());
        };
        let mut turn = self.instance.lease_connection().await;
        let rejection = protocol::reject(
            &mut turn.connection,
            lease.batch(),
            seq,
            &reason,
            Retrying::Allowed,
        )
        .await?;
        telemetry::failed(&self.instance.name, rejection.dead);
        Ok(())
    }
}

/// What is true once a chunk's transaction commits.
struct Settled {
    lease_ended: bool,
    /// If an event failed, whether it became a dead letter.
    failure_is_dead: Option<bool>,
}

/// Acknowledges the chunk's successes and rejects its failure. The rest of the batch stays leased
/// if there are items left to handle, and is given back if not.
async fn settle_part<I>(
    tx: &mut BatchTransaction,
    lease: &Lease,
    chunk: &Chunk,
    items: &mut Items<I>,
) -> Result<Settled> {
    if let Some(seq) = chunk.last_succeeded {
        protocol::ack_through(tx, lease.batch(), seq).await?;
    }
    let mut failure_is_dead = None;
    if let Some((seq, reason)) = &chunk.failed {
        let rejection =
            protocol::reject(tx, lease.batch(), *seq, reason, Retrying::Allowed).await?;
        if !rejection.waiting.is_empty() {
            let waiting: HashSet<i64> = rejection.waiting.into_iter().collect();
            items.retain(|(seq, _)| !waiting.contains(seq));
        }
        failure_is_dead = Some(rejection.dead);
    }
    let lease_ended = items.is_empty() || is_closing(&lease.instance);
    if lease_ended {
        protocol::release(tx, lease.batch()).await?;
    }
    Ok(Settled {
        lease_ended,
        failure_is_dead,
    })
}

fn is_closing(instance: &Instance) -> bool {
    instance.shared.shutdown.is_cancelled()
}

/// Rolls back one event's work. An interrupted handler may have left a statement running.
async fn undo_event(
    instance: &Instance,
    tx: &mut BatchTransaction,
    batch: Uuid,
    interrupted: bool,
) -> Result<()> {
    if interrupted {
        instance.cancel_statement(batch).await?;
        // The cancelled statement's error, if there is one, is the answer to this.
        let _ = tx.undo_event().await;
    }
    tx.undo_event().await
}
