//! Getting the next batch: lease it, decode it, and set aside what cannot be decoded.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use sqlx::{PgTransaction, Row};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::Instance;
use super::lease::{Lease, Rejection, UNATTENDED};
use crate::db::{Link, seconds};
use crate::decode::Source;
use crate::outbox::{Cursor, PAGE_BYTES, Page, Step};
use crate::stream::joined;
use crate::telemetry::{self, Reader};
use crate::{Error, Result};

/// How long a batch waits for a caller that stopped waiting for it.
const GRACE: Duration = Duration::from_millis(100);

/// Leased items, each with its event's number.
pub(super) struct Batch<I> {
    pub items: Vec<(i64, I)>,
    pub tx: Option<PgTransaction<'static>>,
    pub lease: Lease,
}

enum Outcome<I> {
    Batch(Batch<I>),
    /// Nothing to do, at most for this long.
    Idle(Option<Duration>),
}

/// A fetch runs in a task, so that it is never abandoned with a lease half taken or a
/// transaction half begun, and goes on however briefly each caller waits.
#[derive(Default)]
enum Slot<I> {
    #[default]
    Empty,
    Fetching(JoinHandle<Result<Outcome<I>>>),
    Ready(Batch<I>),
}

pub(super) struct Checkout<I> {
    pub instance: Arc<Instance>,
    sources: Arc<[Arc<dyn Source<I>>]>,
    slot: Arc<Mutex<Slot<I>>>,
    /// Set while there is known to be nothing to do: until when, at most.
    idle: Option<Option<tokio::time::Instant>>,
    /// Ends the grace of the last claim.
    claimed_again: CancellationToken,
}

/// A caller's hold on the slot. If it goes without taking the batch, the next call has a moment
/// to do so, and then the batch is given back.
pub(super) struct Claim<I: Send + 'static> {
    slot: OwnedMutexGuard<Slot<I>>,
    claimed_again: CancellationToken,
    runtime: tokio::runtime::Handle,
}

impl<I: Send + 'static> Claim<I> {
    pub fn take(&mut self) -> Option<Batch<I>> {
        match std::mem::take(&mut *self.slot) {
            Slot::Ready(batch) => Some(batch),
            _ => None,
        }
    }
}

impl<I: Send + 'static> Drop for Claim<I> {
    fn drop(&mut self) {
        if !matches!(*self.slot, Slot::Empty) {
            let slot = Arc::downgrade(OwnedMutexGuard::mutex(&self.slot));
            let claimed_again = self.claimed_again.clone();
            self.runtime
                .spawn(claimed_again.run_until_cancelled_owned(async move {
                    tokio::time::sleep(GRACE).await;
                    if let Some(Ok(mut slot)) = slot.upgrade().map(Mutex::try_lock_owned) {
                        *slot = Slot::Empty;
                    }
                }));
        }
    }
}

impl<I: Send + 'static> Checkout<I> {
    pub fn new(instance: Instance, sources: Vec<Arc<dyn Source<I>>>) -> Self {
        Self {
            instance: Arc::new(instance),
            sources: sources.into(),
            slot: Arc::default(),
            idle: None,
            claimed_again: CancellationToken::new(),
        }
    }

    /// Waits until a batch is leased, with its transaction begun if `begin`. Cancel safe.
    pub async fn wait(&mut self, begin: bool) -> Result<Claim<I>> {
        let slot = Arc::clone(&self.slot).lock_owned().await;
        std::mem::take(&mut self.claimed_again).cancel();
        let mut claim = Claim {
            slot,
            claimed_again: self.claimed_again.clone(),
            runtime: tokio::runtime::Handle::current(),
        };
        let mut tries = self.instance.shared.tries();
        loop {
            if let Some(gap) = self.instance.gap.lock().take() {
                return Err(gap);
            }
            match &mut *claim.slot {
                Slot::Ready(_) => return Ok(claim),
                Slot::Empty => {
                    self.rest().await;
                    let link = tries.link(&self.instance.shared.db);
                    let fetch = fetch(
                        Arc::clone(&self.instance),
                        Arc::clone(&self.sources),
                        link,
                        begin,
                    );
                    *claim.slot = Slot::Fetching(self.instance.shared.work.spawn(fetch));
                }
                Slot::Fetching(task) => {
                    let outcome = joined(task.await);
                    *claim.slot = Slot::Empty;
                    match outcome {
                        Ok(Outcome::Batch(batch)) => *claim.slot = Slot::Ready(batch),
                        Ok(Outcome::Idle(wait)) => {
                            self.idle = Some(wait.map(|wait| tokio::time::Instant::now() + wait))
                        }
                        // The fetch also left its gap with the instance, for the top of the loop.
                        Err(Error::LeaseLost | Error::Gap { .. }) => {}
                        Err(error) => tries.absorb(error).await?,
                    }
                }
            }
        }
    }

    async fn rest(&mut self) {
        let woken = self.instance.waiter.wake.notified();
        match self.idle {
            Some(Some(until)) => drop(tokio::time::timeout_at(until, woken).await),
            Some(None) => woken.await,
            // The fetch that follows answers any wake-up so far.
            None => drop(futures::FutureExt::now_or_never(woken)),
        }
        self.idle = None;
    }
}

async fn fetch<I: Send + 'static>(
    instance: Arc<Instance>,
    sources: Arc<[Arc<dyn Source<I>>]>,
    mut link: Link,
    begin: bool,
) -> Result<Outcome<I>> {
    link.connection().await?;
    let mut lease = Lease::new(Arc::clone(&instance));
    let holder = instance.shared.holder.load(Ordering::Relaxed);
    let query = sqlx::query(sqlx::AssertSqlSafe(format!(
        "SELECT epoch, done, upto, after, at, last, (page).*, reclaimed::text[], wait, {UNATTENDED}
         FROM pgevents.checkout($1, $2::uuid, $3, $4, make_interval(secs => $5), nullif($6, 0))",
    )))
    .bind(&instance.name)
    .bind(lease.batch.to_string())
    .bind(instance.batch_size)
    .bind(PAGE_BYTES)
    .bind(seconds(instance.lease))
    .bind(holder);
    let row = link.one(query).await?;
    evict(
        &instance,
        row.try_get::<Option<_>, _>("reclaimed")?
            .unwrap_or_default(),
    );

    let last = row.try_get::<Option<i64>, _>("last")?.unwrap_or(0);
    let page = Page::from_row(
        &row,
        &mut Step {
            window: Cursor::from_row(&row)?,
            last,
            complete: false,
        },
    )?;
    if page.events.is_empty() {
        lease.settled = true;
        let wait: Option<f64> = row.try_get("wait")?;
        return Ok(Outcome::Idle(
            wait.and_then(|wait| Duration::try_from_secs_f64(wait.max(0.0)).ok()),
        ));
    }
    drop(row);

    let mut decoded: Vec<Option<Result<I>>> = page.events.iter().map(|_| None).collect();
    for source in sources.iter() {
        for (index, item) in source.decode(&mut link, &page).await? {
            decoded[index] = Some(item);
        }
    }
    let items = sift(&mut link, &mut lease, &page, decoded).await?;
    if items.is_empty() {
        link.one(lease.settle(None, false)).await?;
        lease.settled = true;
        return Ok(Outcome::Idle(Some(Duration::ZERO)));
    }
    drop(link);
    let tx = match begin {
        true => Some(instance.begin(lease.batch).await?),
        false => None,
    };
    telemetry::delivered(
        Reader::Consumer(&instance.name),
        items.len(),
        page.events.first().map(|event| event.at.into()),
    );
    Ok(Outcome::Batch(Batch { items, tx, lease }))
}

/// Makes dead letters of the events that have no item. A gap ends the batch, or is the result
/// if it comes first.
async fn sift<I>(
    link: &mut Link,
    lease: &mut Lease,
    page: &Page,
    decoded: Vec<Option<Result<I>>>,
) -> Result<Vec<(i64, I)>> {
    let mut items: Vec<(i64, I)> = Vec::with_capacity(decoded.len());
    for (event, item) in page.events.iter().zip(decoded) {
        let unknown = || {
            Err(Error::setup(
                "this program does not read the event's stream or kind",
                "Replay it to one that does.",
            ))
        };
        match (
            item.unwrap_or_else(unknown),
            items.last().map(|(seq, _)| *seq),
        ) {
            (Ok(item), _) => items.push((event.seq, item)),
            (Err(Error::Gap { .. }), Some(seq)) => {
                lease.through = Some(seq);
                break;
            }
            (Err(error), _) => {
                let rejection: Rejection = link
                    .one_as(lease.reject(event.seq, &error.to_string(), false))
                    .await?;
                telemetry::error_item(Reader::Consumer(&lease.instance.name), &error);
                telemetry::failed(&lease.instance.name, rejection.dead);
                if matches!(error, Error::Gap { .. }) {
                    *lease.instance.gap.lock() = Some(error.clone());
                    return Err(error);
                }
            }
        }
    }
    Ok(items)
}

fn evict(instance: &Arc<Instance>, reclaimed: Vec<String>) {
    if !reclaimed.is_empty() {
        telemetry::taken_over(&instance.name, reclaimed.len());
    }
    for batch in reclaimed.iter().filter_map(|batch| batch.parse().ok()) {
        let instance = Arc::clone(instance);
        tokio::spawn(async move {
            if let Err(error) = instance.shared.until_closed(instance.evict(batch)).await {
                tracing::debug!(%error, "stopped watching a lost batch's transaction");
            }
        });
    }
}
