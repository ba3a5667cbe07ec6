//! Sending messages, with a stream reading them.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt};
use pgevents::PgMessage;
use serde::{Deserialize, Serialize};

use crate::fixture::{Fixture, timed};

#[derive(Debug, Deserialize, PgMessage, Serialize)]
#[pg_message(topic = "orders", kind = "order.shipped")]
struct Shipped {
    order_id: i64,
}

/// A transaction for each message.
pub async fn one_by_one(fixture: Fixture) -> Result<Duration> {
    let mut connection = fixture.pool.acquire().await?;
    delivered(&fixture, async {
        for order_id in fixture.ids() {
            Shipped { order_id }.send(&mut *connection).await?;
        }
        Ok(())
    })
    .await
}

pub async fn batch(fixture: Fixture) -> Result<Duration> {
    let messages: Vec<_> = fixture.ids().map(|order_id| Shipped { order_id }).collect();
    delivered(&fixture, async {
        Ok(Shipped::send_batch(&fixture.pool, &messages).await?)
    })
    .await
}

/// Times `send`, then checks that its messages arrive in order.
async fn delivered(fixture: &Fixture, send: impl Future<Output = Result<()>>) -> Result<Duration> {
    let stream = Shipped::messages(&fixture.listener).await?;
    let elapsed = timed(send).await?;
    let ids = stream
        .take(fixture.size.try_into()?)
        .map_ok(|message| message.payload().order_id);
    ensure!(
        ids.try_collect::<Vec<_>>()
            .await?
            .into_iter()
            .eq(fixture.ids()),
        "other messages arrived than were sent"
    );
    Ok(elapsed)
}
