//! Durable consumers. Their cursors, leases, retries and dead letters live in `delivery.sql`.

mod builder;
mod checkout;
mod lease;
mod run;
mod transaction;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub use builder::{ConsumerBuilder, Start};
use checkout::{Batch, Checkout};
pub use transaction::ConsumerTransaction;

use crate::listener::{Shared, Waiter};
use crate::{Error, Listener, Result};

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
    _listener: Listener,
}

/// One instance's identity and settings.
struct Instance {
    shared: Arc<Shared>,
    name: String,
    waiter: Arc<Waiter>,
    batch_size: i32,
    lease: Duration,
    timeout: Duration,
    /// A gap that no caller has been told of. The call that met it may have been cancelled.
    gap: Mutex<Option<Error>>,
}

impl<I: Send + 'static> Consumer<I> {
    /// Waits for events, and returns at least one, with a transaction at `READ COMMITTED`.
    ///
    /// Committing the transaction acknowledges the events together with its writes. Dropping it
    /// gives them back at no cost in attempts. An event that cannot be decoded becomes a dead
    /// letter and is left out.
    ///
    /// # Errors
    ///
    /// It waits out lost connections. It returns [`Error::Gap`] once where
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
                if let Some(Batch {
                    items,
                    lease,
                    tx: Some(tx),
                }) = self.checkout.wait(true).await?.take()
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
