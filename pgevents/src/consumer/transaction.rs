//! The transaction that comes with a batch.

use std::fmt::Display;
use std::ops::{Deref, DerefMut};

use sqlx::PgConnection;

use super::lease::Lease;
use crate::db::limits;
use crate::protocol::{self, BatchTransaction, Retrying};
use crate::{Meta, Result, telemetry};

/// A transaction whose commit also acknowledges a batch. Run queries on `&mut *tx`.
///
/// Dropping it rolls back, and the batch is delivered again.
#[must_use = "the batch is delivered again unless this is committed"]
pub struct ConsumerTransaction {
    tx: BatchTransaction,
    lease: Lease,
}

impl ConsumerTransaction {
    pub(super) fn new(tx: BatchTransaction, lease: Lease) -> Self {
        Self { tx, lease }
    }

    /// Commits the writes and acknowledges the batch, both or neither.
    ///
    /// # Errors
    ///
    /// [`Error::LeaseLost`](crate::Error::LeaseLost) if another instance has taken the batch over.
    pub async fn commit(self) -> Result<()> {
        let Self { mut tx, mut lease } = self;
        match lease.last_handed_out {
            None => protocol::ack(&mut tx, lease.batch()).await?,
            Some(seq) => {
                protocol::ack_through(&mut tx, lease.batch(), seq).await?;
                protocol::release(&mut tx, lease.batch()).await?;
            }
        }
        tx.commit().await?;
        lease.settled = true;
        Ok(())
    }

    /// Rolls back and gives the batch back, at no cost in attempts.
    pub async fn rollback(self) -> Result<()> {
        self.give_back(None).await
    }

    /// Rolls back, counts a failed attempt at one event of the batch, and gives the others back.
    ///
    /// That event is retried after a delay, with its row's later events waiting behind it, or
    /// becomes a dead letter if its attempts are used up.
    pub async fn fail(self, event: &Meta, error: impl Display) -> Result<()> {
        let error = error.to_string();
        self.give_back(Some((event.seq, &error))).await
    }

    async fn give_back(self, failure: Option<(i64, &str)>) -> Result<()> {
        let Self { tx, mut lease } = self;
        tx.rollback().await?;
        let instance = &lease.instance;
        let mut connection = instance.shared.db.connection(limits::SETTLE);
        if let Some((seq, error)) = failure {
            let rejection = protocol::reject(
                &mut connection,
                lease.batch(),
                seq,
                error,
                Retrying::Allowed,
            )
            .await?;
            telemetry::failed(&instance.name, rejection.dead);
        }
        protocol::release(&mut connection, lease.batch()).await?;
        lease.settled = true;
        Ok(())
    }
}

impl Deref for ConsumerTransaction {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.tx
    }
}

impl DerefMut for ConsumerTransaction {
    fn deref_mut(&mut self) -> &mut PgConnection {
        &mut self.tx
    }
}

impl std::fmt::Debug for ConsumerTransaction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ConsumerTransaction")
            .field("consumer", &self.lease.instance.name)
            .finish_non_exhaustive()
    }
}
