//! Trying again after a lost connection.

use std::time::Duration;

use exponential_backoff::Backoff;

use super::limits;
use crate::error::{Error, Result};

/// The pauses between tries at one thing, and the time that each is allowed.
pub(crate) struct Retry {
    delays: exponential_backoff::IntoIter,
    pub limit: Duration,
}

impl Retry {
    pub fn new(backoff: &Backoff) -> Self {
        Self {
            delays: backoff.iter(),
            limit: limits::FIRST_TRY,
        }
    }

    /// Waits before the next try. A query that timed out may just be large, so it gets longer.
    pub async fn pause(&mut self, error: &Error) {
        if error.is_timeout() {
            self.limit = (self.limit * 2).min(limits::LONGEST_TRY);
        }
        tokio::time::sleep(self.delays.next().flatten().unwrap_or(limits::FIRST_TRY)).await;
    }

    /// Waits if the error is transient, and returns it if not.
    pub async fn absorb(&mut self, error: Error) -> Result<()> {
        if !error.is_transient() {
            return Err(error);
        }
        tracing::debug!(%error, "trying again");
        self.pause(&error).await;
        Ok(())
    }
}
