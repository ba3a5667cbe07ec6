//! Turning panics into values, so that none is taken for a clean end.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::FutureExt;
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Error, Result};

/// Runs `work`. The error is the message of its panic.
pub(crate) fn catch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| panic_message(&*panic))
}

/// Runs `work`, whose panic becomes [`Error::Panicked`].
pub(crate) async fn guard<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome.unwrap_or_else(|panic| Err(panicked(&*panic)))
}

/// Work that goes on whether or not anyone polls it, and stops when this is dropped.
pub(crate) struct Task<T>(AbortOnDropHandle<Result<T>>);

impl<T: Send + 'static> Task<T> {
    pub fn spawn(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(AbortOnDropHandle::new(tokio::spawn(work)))
    }

    /// Waits for the result. Once it has returned, it must not be called again.
    pub async fn join(&mut self) -> Result<T> {
        joined((&mut self.0).await)
    }

    /// Waits for the result, and lets the work run to its end even if this future is dropped.
    pub async fn finish_regardless(self) -> Result<T> {
        joined(self.0.detach().await)
    }
}

fn joined<T>(outcome: Result<Result<T>, JoinError>) -> Result<T> {
    match outcome.map_err(JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => Err(panicked(&*panic)),
        // The runtime is shutting down.
        Err(Err(_)) => Err(Error::Closed),
    }
}

fn panicked(panic: &(dyn Any + Send)) -> Error {
    Error::Panicked {
        message: panic_message(panic),
    }
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> String {
    let literal = panic.downcast_ref::<&str>().copied();
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    literal.or(formatted).unwrap_or("no message").to_owned()
}
