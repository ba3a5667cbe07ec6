//! One try at getting a batch: lease it, decode it, and set aside what cannot be handed out.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use uuid::Uuid;

use super::instance::Instance;
use super::lease::Lease;
use super::page::{DecodedPage, Sources};
use super::read_ahead::ReadAhead;
use crate::db::TimedConnection;
use crate::error::{Error, Result};
use crate::protocol::{self, BatchTransaction, CheckedOut, HeldRange, Offered, Retrying};
use crate::telemetry::{self, Reader};

/// How long an event of a source that this instance does not read waits for one that does.
const UNKNOWN_SOURCE_DELAY: Duration = Duration::from_secs(1);

/// What an instance's fetches share. They run one at a time.
pub(super) struct Supply<I> {
    pub sources: Sources<I>,
    pub read_ahead: Mutex<Option<ReadAhead<I>>>,
}

/// Whether a batch comes with its transaction begun.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Transactional {
    Yes,
    No,
}

/// Leased items, at least one, each with its event's number.
pub(super) struct Batch<I> {
    pub items: Vec<(i64, I)>,
    pub tx: Option<BatchTransaction>,
    pub lease: Lease,
}

pub(super) enum Fetched<I> {
    Batch(Batch<I>),
    /// There is nothing to do for this long, unless the instance is woken.
    NothingFor(Duration),
    /// There is nothing to do until the instance is woken.
    Nothing,
}

/// It fails with [`Error::Gap`] if a gap comes first, which is then a dead letter.
pub(super) async fn fetch<I: Send + 'static>(
    instance: Arc<Instance>,
    supply: Arc<Supply<I>>,
    mut connection: TimedConnection,
    transactional: Transactional,
) -> Result<Fetched<I>> {
    let shared = &instance.shared;
    // Before a connection is taken, for the page may be waiting for the pool's only one.
    let mut ahead = supply.read_ahead.lock().take();
    let (range, held) = match &mut ahead {
        Some(ahead) => shared.until_closed(ahead.next().map(Ok)).await?.unzip(),
        None => (None, None),
    };
    shared.until_closed(connection.acquire()).await?;
    // Made first, so that the batch is given back even if the answer is lost.
    let mut lease = Lease::new(Arc::clone(&instance));
    let answer = lease_batch(&mut connection, &mut lease, range.as_ref()).await?;
    let ahead = ahead.filter(|_| matches!(answer.offered, Offered::Held));
    let start = |from| ReadAhead::start(&instance, &supply.sources, from);
    *supply.read_ahead.lock() = ahead.or_else(|| answer.read_ahead_from.map(start));
    let decoded = match answer.offered {
        Offered::Batch(page) => DecodedPage::new(&mut connection, &supply.sources, page).await?,
        Offered::Held => held.ok_or(Error::LeaseLost)?,
        Offered::NothingFor(wait) => return Ok(Fetched::NothingFor(wait)),
        Offered::Nothing => return Ok(Fetched::Nothing),
    };
    let oldest = decoded.page.events.first().map(|event| event.at.into());
    let items = set_aside_undeliverable(&mut connection, &mut lease, decoded).await?;
    if items.is_empty() {
        protocol::ack(&mut connection, lease.batch()).await?;
        lease.settled = true;
        return Ok(Fetched::NothingFor(Duration::ZERO));
    }
    drop(connection);
    let tx = match transactional {
        Transactional::Yes => Some(shared.until_closed(instance.begin(lease.id)).await?),
        Transactional::No => None,
    };
    telemetry::delivered(Reader::Consumer(&instance.name), items.len(), oldest);
    Ok(Fetched::Batch(Batch { items, tx, lease }))
}

async fn lease_batch(
    connection: &mut TimedConnection,
    lease: &mut Lease,
    held: Option<&HeldRange>,
) -> Result<CheckedOut> {
    let instance = &lease.instance;
    let call = protocol::Checkout {
        batch: lease.batch(),
        max_events: instance.batch_size,
        lease: instance.lease,
        holder: *instance.shared.lease_holder.lock(),
        held,
    };
    let answer = protocol::checkout(connection, &call).await?;
    if !answer.reclaimed.is_empty() {
        telemetry::taken_over(&instance.name, answer.reclaimed.len());
    }
    for batch in &answer.reclaimed {
        tokio::spawn(evict(Arc::clone(instance), *batch));
    }
    lease.settled = !matches!(answer.offered, Offered::Batch(_) | Offered::Held);
    Ok(answer)
}

async fn evict(instance: Arc<Instance>, batch: Uuid) {
    if let Err(error) = instance.shared.until_closed(instance.evict(batch)).await {
        tracing::debug!(%error, "stopped watching a lost batch's transaction");
    }
}

/// Returns the items to hand out, and takes the other events out of the batch.
///
/// - An event of a source that was added after this instance started is postponed for a newer
///   instance, along with the events that must follow it.
/// - One that cannot be decoded becomes a dead letter.
/// - A gap ends the items, so that it is reported in its place. If it comes first, it becomes a
///   dead letter and is the error.
async fn set_aside_undeliverable<I>(
    connection: &mut TimedConnection,
    lease: &mut Lease,
    decoded: DecodedPage<I>,
) -> Result<Vec<(i64, I)>> {
    let mut items: Vec<(i64, I)> = Vec::with_capacity(decoded.items.len());
    let mut waiting = HashSet::new();
    for (event, item) in decoded.page.events.iter().zip(decoded.items) {
        match item {
            _ if waiting.contains(&event.seq) => {}
            Some(Ok(item)) => items.push((event.seq, item)),
            None => {
                let batch = lease.batch();
                waiting.extend(
                    protocol::postpone(connection, batch, event.seq, UNKNOWN_SOURCE_DELAY).await?,
                );
            }
            Some(Err(Error::Gap { .. })) if !items.is_empty() => {
                lease.last_handed_out = items.last().map(|(seq, _)| *seq);
                break;
            }
            Some(Err(error)) => {
                make_dead_letter(connection, lease, event.seq, &error).await?;
                if matches!(error, Error::Gap { .. }) {
                    return Err(error);
                }
            }
        }
    }
    Ok(items)
}

async fn make_dead_letter(
    connection: &mut TimedConnection,
    lease: &Lease,
    seq: i64,
    error: &Error,
) -> Result<()> {
    let reason = error.to_string();
    let rejection =
        protocol::reject(connection, lease.batch(), seq, &reason, Retrying::Pointless).await?;
    telemetry::error_item(Reader::Consumer(&lease.instance.name), error);
    telemetry::failed(&lease.instance.name, rejection.dead);
    Ok(())
}
