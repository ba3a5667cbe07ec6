//! One of a consumer's instances.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use crate::db::{LeaseConnection, Turn};
use crate::error::Result;
use crate::protocol::{self, BatchTransaction, Leased};
use crate::shared::{Shared, Waiter};

/// How often the transaction of a batch that was taken over is looked at.
const EVICTION_INTERVAL: Duration = Duration::from_secs(1);

/// An instance's identity and settings.
pub(super) struct Instance {
    pub shared: Arc<Shared>,
    pub name: String,
    pub waiter: Arc<Waiter>,
    pub batch_size: i32,
    pub lease: Duration,
    pub timeout: Duration,
}

impl Instance {
    pub fn batch(&self, id: Uuid) -> Leased<'_> {
        Leased {
            consumer: &self.name,
            id,
        }
    }

    pub async fn begin(&self, batch: Uuid) -> Result<BatchTransaction> {
        BatchTransaction::begin(&self.shared.db, batch).await
    }

    /// A connection for calls on a batch that cannot wait for the user's pool.
    pub async fn lease_connection(&self) -> LeaseConnection {
        self.shared
            .lease_pool
            .take(Turn::Consumer(self.waiter.consumer))
            .await
    }

    /// Cancels the statement that a batch's transaction is running.
    pub async fn cancel_statement(&self, batch: Uuid) -> Result<()> {
        let mut turn = self.shared.lease_pool.take(Turn::Unlocked).await;
        protocol::cancel_statement(&mut turn.connection, batch).await
    }

    /// Watches the transaction of a batch that was taken over, and ends it if others wait for
    /// its locks. It can no longer commit, and its worker may never wake to roll it back.
    pub async fn evict(&self, batch: Uuid) -> Result<()> {
        loop {
            let mut turn = self.shared.lease_pool.take(Turn::Unlocked).await;
            if protocol::end_if_blocking(&mut turn.connection, batch).await? {
                return Ok(());
            }
            drop(turn);
            tokio::time::sleep(EVICTION_INTERVAL).await;
        }
    }
}
