//! The task that removes old events.

use std::sync::Arc;

use sqlx::Row;

use super::Shared;
use crate::db::{PATIENCE, seconds};
use crate::{Result, telemetry};

pub(super) async fn run(shared: Arc<Shared>) {
    let Some(interval) = shared.config.cleanup_interval else {
        return;
    };
    let work = async {
        loop {
            match step(&shared).await {
                Ok(0) | Err(crate::Error::Closed) => {}
                Ok(removed) => {
                    telemetry::cleaned(removed);
                    continue;
                }
                Err(error) => telemetry::cleanup_failed(&error),
            }
            tokio::time::sleep(interval).await;
        }
    };
    shared.shutdown.run_until_cancelled(work).await;
}

async fn step(shared: &Shared) -> Result<u64> {
    let query = sqlx::query("SELECT pgevents.cleanup(make_interval(secs => $1))")
        .bind(seconds(shared.config.retention));
    Ok(shared
        .db
        .link(PATIENCE * 64)
        .one(query)
        .await?
        .try_get::<i64, _>(0)?
        .unsigned_abs())
}
