//! pgevents, read by streams or by a durable consumer.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use futures::{Stream, TryStreamExt};
use pgevents::{Event, Listener, PgEvent};
use pgevents_testdb::Login;
use sqlx::PgPool;

use super::Reading;
use crate::order::Captured;
use crate::reader::Spec;
use crate::tally::Tally;

/// About what PgQ gathers in one tick while a backlog is written.
const BATCH_SIZE: usize = 5000;

/// Installs pgevents and starts capturing `T`'s table.
pub async fn watch<T: PgEvent>(login: &Login, script: &str) -> Result<()> {
    login.execute(script).await?;
    login.execute(T::TRIGGER_SQL).await
}

pub async fn streams<T: Captured>(spec: &Spec, tally: Arc<Tally>) -> Result<Reading> {
    let (pool, listener) = connect(spec).await?;
    let mut first = T::events(&listener).await?;
    if spec.options.backlog {
        // An event gives the position. Its listener is closed, so nothing is buffered ahead.
        sqlx::query("TRUNCATE orders").execute(&pool).await?;
        let position = first
            .try_next()
            .await?
            .context("the stream ended")?
            .position();
        listener.close().await;
        let listener = Listener::connect(&pool).await?;
        return Ok(Box::pin(async move {
            read(T::events(&listener).after(position).await?, tally).await
        }));
    }
    let mut streams = vec![first];
    for _ in 0..spec.options.extra_streams {
        streams.push(T::events(&listener).await?);
    }
    Ok(Box::pin(async move {
        let _listener = listener;
        try_join_all(
            streams
                .into_iter()
                .map(|stream| read(stream, tally.clone())),
        )
        .await
        .map(drop)
    }))
}

pub async fn consumer<T: Captured>(spec: &Spec, tally: Arc<Tally>) -> Result<Reading> {
    let (_, listener) = connect(spec).await?;
    let mut consumer = T::consumer(&listener, "bench")
        .batch_size(BATCH_SIZE)
        .await?;
    Ok(Box::pin(async move {
        let _listener = listener;
        loop {
            let (events, transaction) = consumer.receive().await?;
            events.iter().for_each(|event| count(event, &tally));
            transaction.commit().await?;
        }
    }))
}

async fn connect(spec: &Spec) -> Result<(PgPool, Listener)> {
    let pool = PgPool::connect(&spec.url).await?;
    let mut builder = Listener::builder();
    if let Some((retention, interval)) = spec.options.cleanup {
        builder = builder.retention(retention).cleanup_interval(interval);
    }
    let listener = builder.connect(&pool).await?;
    Ok((pool, listener))
}

async fn read<T: Captured>(
    mut stream: impl Stream<Item = Result<Event<T>, pgevents::Error>> + Unpin,
    tally: Arc<Tally>,
) -> Result<()> {
    while let Some(event) = stream.try_next().await? {
        count(&event, &tally);
    }
    Ok(())
}

fn count<T: Captured>(event: &Event<T>, tally: &Tally) {
    if let Some((id, sent)) = event.row().map(T::stamp) {
        tally.row(id, sent);
    }
}
