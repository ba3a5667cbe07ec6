//! Waiting for something, with a deadline that only a hang reaches.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{Stream, StreamExt};

const DEADLINE: Duration = Duration::from_secs(90);

/// The future's output.
pub async fn soon<T>(future: impl IntoFuture<Output = T>) -> Result<T> {
    tokio::time::timeout(DEADLINE, future)
        .await
        .context("it never happened")
}

/// The stream's next item, which may be an error.
pub async fn next<S: Stream + Unpin>(stream: &mut S) -> Result<S::Item> {
    soon(stream.next()).await?.context("the stream ended")
}

/// The stream's next `count` items, none of which may be an error.
pub async fn take<T>(
    stream: &mut (impl Stream<Item = pgevents::Result<T>> + Unpin),
    count: usize,
) -> Result<Vec<T>> {
    let mut items = Vec::with_capacity(count);
    while items.len() < count {
        items.push(
            next(stream)
                .await
                .with_context(|| format!("after {} of {count} items", items.len()))??,
        );
    }
    Ok(items)
}

/// Returns once `check` holds. For state that sends no signal, such as the catalog's.
pub async fn eventually(mut check: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    soon(async {
        while !check().await? {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    })
    .await?
}
