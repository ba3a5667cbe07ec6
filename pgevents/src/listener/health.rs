//! Telling the program how the listener is doing.

use std::sync::Arc;

use tokio::sync::watch;

use crate::error::Error;
use crate::shared::Shared;
use crate::telemetry::{self, UpGauge};

/// Whether a [`Listener`](crate::Listener) can reach the database.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Health {
    /// Events are flowing.
    Up,
    /// The last try failed, and the listener keeps trying. Streams will catch up.
    Down(Error),
    /// The listener has stopped.
    Closed,
    /// The listener's task panicked, and it has stopped. Streams and consumers end with the error.
    Failed(Error),
}

impl Health {
    /// Whether this is [`Health::Up`].
    pub fn is_up(&self) -> bool {
        matches!(self, Self::Up)
    }
}

/// Publishes a listener's health. However its task ends, dropping this says that it has.
pub(super) struct HealthReporter {
    shared: Arc<Shared>,
    pub health: watch::Sender<Health>,
    gauge: UpGauge,
}

impl HealthReporter {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            health: watch::Sender::new(Health::Up),
            gauge: UpGauge::open(),
        }
    }

    pub fn up(&mut self) {
        if !self.health.borrow().is_up() {
            tracing::info!("the listener is connected again");
            self.gauge.set(true);
            self.health.send_replace(Health::Up);
        }
    }

    pub fn down(&mut self, error: &Error) {
        self.gauge.set(false);
        telemetry::reconnecting(error);
        self.health.send_replace(Health::Down(error.clone()));
    }
}

impl Drop for HealthReporter {
    fn drop(&mut self) {
        self.shared.shutdown.cancel();
        self.health.send_replace(match self.shared.stop_reason() {
            Error::Closed => Health::Closed,
            failure => Health::Failed(failure),
        });
    }
}
