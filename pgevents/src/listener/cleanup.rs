//! Removing old events.

use std::convert::Infallible;

use crate::db::limits;
use crate::error::Error;
use crate::shared::Shared;
use crate::{protocol, telemetry};

/// Cleans up at each interval, in steps until nothing is left to remove.
pub(super) async fn run(shared: &Shared) -> Infallible {
    let Some(interval) = shared.config.cleanup_interval else {
        return std::future::pending().await;
    };
    loop {
        let mut connection = shared.db.connection(limits::CLEANUP_STEP);
        let removed = protocol::cleanup(&mut connection, shared.config.retention).await;
        drop(connection);
        match removed {
            Ok(0) | Err(Error::Closed) => {}
            Ok(removed) => {
                telemetry::cleaned(removed);
                continue;
            }
            Err(error) => telemetry::cleanup_failed(&error),
        }
        tokio::time::sleep(interval).await;
    }
}
