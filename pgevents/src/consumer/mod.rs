//! Durable consumers. Their cursors, leases, retries and dead letters live in the database.
//!
//! `checkout` waits for a batch, which `fetch` leases and decodes. A `lease` is then settled by
//! the user's `transaction` or by a `run` loop. A lease that is dropped gives its events back.

mod builder;
mod checkout;
mod fetch;
mod handler;
mod instance;
mod lease;
mod page;
mod read_ahead;
mod run;
mod runner;
mod transaction;

use std::sync::Arc;

pub use builder::ConsumerBuilder;
use checkout::Checkout;
use fetch::{Batch, Transactional};
pub use transaction::ConsumerTransaction;

use crate::error::Result;
use crate::shared::Handle;

/// A named cursor in the database, which gets every event however long it is away.
///
/// Any number of instances may share a name. Each batch goes to one of them under a lease, and
/// to another if that one dies or outstays the lease; its late commit is then refused.
///
/// ```no_run
/// # use pgevents::{Listener, PgEvent};
/// # #[derive(sqlx::FromRow, PgEvent)]
/// # struct Orders { id: i64 }
/// # async fn example(listener: Listener) -> Result<(), pgevents::Error> {
/// let mut billing = Orders::consumer(&listener, "billing").await?;
/// billing
///     .run(async move |event, tx| {
///         if let Some(order) = event.row() {
///             sqlx::query("INSERT INTO invoices VALUES ($1)").bind(order.id).execute(tx).await?;
///         }
///         Ok::<_, sqlx::Error>(())
///     })
///     .await
/// # }
/// ```
pub struct Consumer<I> {
    checkout: Checkout<I>,
    _listener: Handle,
}

impl<I: Send + 'static> Consumer<I> {
    /// Waits for events, and returns at least one, with a transaction at `READ COMMITTED`.
    ///
    /// Committing the transaction acknowledges the events together with its writes. Dropping it
    /// gives them back at no cost in attempts. An event that cannot be decoded becomes a dead
    /// letter and is left out. One of a source that this instance does not read is left for another.
    ///
    /// # Errors
    ///
    /// It waits out lost connections. It returns [`Error::Gap`](crate::Error::Gap) once where
    /// changes are missing, and can be called again; the gap is also kept as a dead letter.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no event and costs no attempt.
    pub async fn receive(&mut self) -> Result<(Vec<I>, ConsumerTransaction)> {
        let instance = Arc::clone(&self.checkout.instance);
        let receive = async {
            loop {
                // A batch with no transaction is left from a cancelled loop, and goes back.
                if let Batch {
                    items,
                    lease,
                    tx: Some(tx),
                } = self.checkout.wait(Transactional::Yes).await?
                {
                    let items = items.into_iter().map(|(_, item)| item).collect();
                    return Ok((items, ConsumerTransaction::new(tx, lease)));
                }
            }
        };
        instance.shared.until_closed(receive).await
    }
}

impl<I> Consumer<I> {
    /// The consumer's name.
    pub fn name(&self) -> &str {
        &self.checkout.instance.name
    }
}

impl<I> std::fmt::Debug for Consumer<I> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Consumer")
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}
