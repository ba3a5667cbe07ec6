//! Holding a batch: renewing its lease, and giving it back.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::{CancellationToken, DropGuard};
use uuid::Uuid;

use super::instance::Instance;
use crate::error::Error;
use crate::protocol::{self, Leased};

/// A batch's lease. Dropping it gives back whatever is not yet acknowledged.
pub(super) struct Lease {
    pub instance: Arc<Instance>,
    pub id: Uuid,
    /// The last event that was handed out, when the batch holds later ones too.
    pub last_handed_out: Option<i64>,
    /// Whether the lease is known to have ended, or never to have been given.
    pub settled: bool,
    runtime: tokio::runtime::Handle,
}

impl Lease {
    pub fn new(instance: Arc<Instance>) -> Self {
        Self {
            instance,
            id: Uuid::new_v4(),
            last_handed_out: None,
            settled: false,
            runtime: tokio::runtime::Handle::current(),
        }
    }

    pub fn batch(&self) -> Leased<'_> {
        self.instance.batch(self.id)
    }

    /// Renews the lease in the background until the guard is dropped.
    pub fn keep_renewed(&self) -> DropGuard {
        let stop = CancellationToken::new();
        tokio::spawn(renew(Arc::clone(&self.instance), self.id, stop.clone()));
        stop.drop_guard()
    }
}

/// Stops only between queries. One that was dropped half way would leave its answer, often that
/// the batch is settled, for the pool to find and warn about.
async fn renew(instance: Arc<Instance>, batch: Uuid, stop: CancellationToken) {
    let next_turn = || async {
        tokio::time::sleep(instance.lease / 3).await;
        instance.lease_connection().await
    };
    while let Some(mut turn) = stop.run_until_cancelled(next_turn()).await {
        let batch = instance.batch(batch);
        match protocol::extend_lease(&mut turn.connection, batch, instance.lease).await {
            Ok(()) => {}
            Err(Error::LeaseLost) => return,
            Err(error) => {
                tracing::debug!(consumer = ?instance.name, %error, "could not renew a lease")
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.settled {
            let give_back = give_back(
                Arc::clone(&self.instance),
                self.id,
                std::thread::panicking(),
            );
            self.instance.shared.work.spawn_on(give_back, &self.runtime);
        }
    }
}

async fn give_back(instance: Arc<Instance>, batch: Uuid, after_panic: bool) {
    let (mut turn, batch) = (instance.lease_connection().await, instance.batch(batch));
    let outcome = if after_panic {
        // A panic may be the events' doing, so it costs an attempt, as a death does.
        protocol::extend_lease(&mut turn.connection, batch, Duration::ZERO).await
    } else {
        protocol::release(&mut turn.connection, batch).await
    };
    match outcome {
        Ok(()) | Err(Error::LeaseLost) => {}
        Err(error) => tracing::warn!(
            consumer = ?instance.name,
            %error,
            "a batch could not be given back, so its lease will run out"
        ),
    }
    instance
        .shared
        .wake(|waiter| waiter.consumer == instance.waiter.consumer);
}
