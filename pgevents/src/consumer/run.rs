//! The loops that call a handler for each event.

use std::fmt::Display;
use std::sync::Arc;

use sqlx::PgConnection;

use super::Consumer;
use super::handler::{AtLeastOnce, ExactlyOnce, Handler};
use super::runner::Runner;
use crate::error::{Error, Result};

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
    /// Only those that trying again cannot cure, such as a consumer that was removed, or a
    /// listener that [failed](crate::Health::Failed).
    pub async fn run<E: Display>(
        &mut self,
        handler: impl AsyncFnMut(I, &mut PgConnection) -> Result<(), E>,
    ) -> Result<()> {
        self.drive(ExactlyOnce(handler)).await
    }

    /// Like [`run`](Self::run), but with no transaction or connection held, for slow outside
    /// calls. After a crash an event may be handled again: use its [id](crate::Meta::id) to tell.
    pub async fn run_at_least_once<E: Display>(
        &mut self,
        handler: impl AsyncFnMut(I) -> Result<(), E>,
    ) -> Result<()> {
        self.drive(AtLeastOnce(handler)).await
    }

    async fn drive<H: Handler<I>>(&mut self, handler: H) -> Result<()> {
        let instance = Arc::clone(&self.checkout.instance);
        let shared = &instance.shared;
        let _working = shared.work.token();
        let mut runner = Runner::new(&instance, handler);
        let mut retry = shared.retry();
        loop {
            let outcome = match shared
                .until_closed(self.checkout.wait(H::TRANSACTIONAL))
                .await
            {
                Ok(batch) => runner.handle_batch(batch).await,
                Err(error) => Err(error),
            };
            match outcome {
                Ok(()) => retry = shared.retry(),
                Err(Error::Gap { .. }) => {}
                Err(Error::LeaseLost) => {
                    let consumer = &instance.name;
                    tracing::warn!(?consumer, "another instance took this one's batch over");
                }
                Err(Error::Closed) => return Ok(()),
                Err(error) if error.is_transient() => {
                    // If the listener stops meanwhile, the next turn of the loop says why.
                    shared
                        .shutdown
                        .run_until_cancelled(retry.absorb(error))
                        .await;
                }
                Err(error) => return Err(error),
            }
        }
    }
}
