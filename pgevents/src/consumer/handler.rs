//! Calling the user's handler for one event, whatever it does.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use sqlx::PgConnection;

use super::fetch::Transactional;
use crate::task::panic_message;

pub(super) trait Handler<I> {
    const TRANSACTIONAL: Transactional;

    /// `tx` is given if and only if it is [`Self::TRANSACTIONAL`].
    async fn call(&mut self, item: I, tx: Option<&mut PgConnection>) -> Result<(), String>;
}

/// A handler whose writes commit with the acknowledgement.
pub(super) struct ExactlyOnce<F>(pub F);

impl<I, E: Display, F: AsyncFnMut(I, &mut PgConnection) -> Result<(), E>> Handler<I>
    for ExactlyOnce<F>
{
    const TRANSACTIONAL: Transactional = Transactional::Yes;

    async fn call(&mut self, item: I, tx: Option<&mut PgConnection>) -> Result<(), String> {
        (self.0)(item, tx.ok_or("there is no transaction")?)
            .await
            .map_err(|error| format!("{error:#}"))
    }
}

/// A handler that is given no transaction.
pub(super) struct AtLeastOnce<F>(pub F);

impl<I, E: Display, F: AsyncFnMut(I) -> Result<(), E>> Handler<I> for AtLeastOnce<F> {
    const TRANSACTIONAL: Transactional = Transactional::No;

    async fn call(&mut self, item: I, _: Option<&mut PgConnection>) -> Result<(), String> {
        (self.0)(item).await.map_err(|error| format!("{error:#}"))
    }
}

/// Why an event was not handled.
pub(super) struct Failure {
    pub reason: String,
    /// Whether the handler was cut short, and so may have left a statement running.
    pub interrupted: bool,
}

/// Calls the handler. A panic and a timeout are failures like its own errors.
pub(super) async fn attempt<I>(
    handler: &mut impl Handler<I>,
    item: I,
    tx: Option<&mut PgConnection>,
    limit: Duration,
) -> Result<(), Failure> {
    let call = AssertUnwindSafe(handler.call(item, tx)).catch_unwind();
    let (reason, interrupted) = match tokio::time::timeout(limit, call).await {
        Ok(Ok(Ok(()))) => return Ok(()),
        Ok(Ok(Err(error))) => (error, false),
        Ok(Err(panic)) => (
            format!("the handler panicked: {}", panic_message(&*panic)),
            true,
        ),
        Err(_) => (format!("the handler timed out after {limit:?}"), true),
    };
    Err(Failure {
        reason,
        interrupted,
    })
}
