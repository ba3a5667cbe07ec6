//! Cleanup and `status()` over stored events.

use std::time::Duration;

use anyhow::{Result, ensure};
use pgevents::{PgEvent, admin};

use super::shapes::Narrow;
use crate::fixture::{Fixture, timed};

pub async fn cleanup(fixture: Fixture) -> Result<Duration> {
    fixture.watch::<Narrow>(Narrow::TABLE).await?;
    fixture
        .insert::<Narrow>(Narrow::TABLE, fixture.ids())
        .await?;
    let step =
        || sqlx::query_scalar::<_, i64>("SELECT pgevents.cleanup('0')").fetch_one(&fixture.pool);
    let elapsed = timed(async {
        while step().await? > 0 {}
        Ok(())
    })
    .await?;
    let left: i64 = sqlx::query_scalar("SELECT sum(events)::bigint FROM pgevents.stream_stats()")
        .fetch_one(&fixture.pool)
        .await?;
    ensure!(left == 0, "cleanup left {left} events");
    Ok(elapsed)
}

pub async fn status(fixture: Fixture) -> Result<Duration> {
    fixture.pending::<Narrow>().await?;
    healthy(&fixture).await
}

/// Times `status()`, which must find nothing wrong.
pub async fn healthy(fixture: &Fixture) -> Result<Duration> {
    timed(async {
        let problems = admin::status(&fixture.pool).await?;
        ensure!(problems.is_empty(), "status() found {problems:?}");
        Ok(())
    })
    .await
}
