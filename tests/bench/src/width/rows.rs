//! Capturing and streaming rows of one shape.

use std::time::Duration;

use anyhow::Result;

use crate::fixture::{Fixture, Shape, read, timed};

/// One insert, including the table's own share of the time.
pub async fn capture<T: Shape>(fixture: Fixture) -> Result<Duration> {
    fixture.watch::<T>(T::TABLE).await?;
    let mut stream = T::events(&fixture.listener).await?;
    let elapsed = timed(fixture.insert::<T>(T::TABLE, fixture.ids())).await?;
    read(&mut stream, fixture.ids()).await?;
    Ok(elapsed)
}

/// Reads one stored transaction.
pub async fn stream<T: Shape>(fixture: Fixture) -> Result<Duration> {
    fixture.watch::<T>(T::TABLE).await?;
    let position = fixture.position::<T>().await?;
    fixture.insert::<T>(T::TABLE, fixture.ids()).await?;
    timed(async {
        read(
            &mut T::events(&fixture.listener).after(position).await?,
            fixture.ids(),
        )
        .await
    })
    .await
}

pub async fn current<T: Shape>(fixture: Fixture) -> Result<Duration> {
    fixture.watch::<T>(T::TABLE).await?;
    fixture.insert::<T>(T::TABLE, fixture.ids()).await?;
    timed(async {
        read(
            &mut T::events(&fixture.listener).with_current_rows().await?,
            fixture.ids(),
        )
        .await
    })
    .await
}
