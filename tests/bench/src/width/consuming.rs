//! Durable consumers: handlers, the SQL interface, retries and dead letters.

use std::time::Duration;

use anyhow::{Result, ensure};
use pgevents::{Consumer, Event, Listener, PgEvent, admin};
use sqlx::Executor;
use sqlx::types::Json;
use tokio::sync::Notify;
use uuid::Uuid;

use super::shapes::Narrow;
use crate::fixture::{Fixture, Shape, timed};
use crate::ledger::Ledger;

/// A handler that writes one row for each event.
pub async fn handler<T: Shape>(fixture: Fixture) -> Result<Duration> {
    fixture.pending::<T>().await?;
    let mut consumer = T::consumer(&fixture.listener, "bench").await?;
    handle_all(&fixture, &mut consumer, 1).await
}

/// The same handler, failing every first attempt.
pub async fn retries(fixture: Fixture) -> Result<Duration> {
    fixture.pending::<Narrow>().await?;
    let mut consumer = Narrow::consumer(&fixture.listener, "bench")
        .retry_delay(Duration::from_millis(1))
        .await?;
    handle_all(&fixture, &mut consumer, 2).await
}

/// Replays every dead letter and handles it.
pub async fn replay(fixture: Fixture) -> Result<Duration> {
    fixture.pending::<Narrow>().await?;
    let failing = Listener::connect(&fixture.pool).await?;
    let mut consumer = Narrow::consumer(&failing, "bench").max_attempts(1).await?;
    let (mut left, done) = (fixture.size, Notify::new());
    let run = consumer.run(async |_, _| {
        count_down(&mut left, &done);
        Err("refused")
    });
    until_done(&failing, &done, run).await?;

    let mut consumer = Narrow::consumer(&fixture.listener, "bench").await?;
    let replaying = timed(async {
        let letters = admin::replay_all(&fixture.pool, "bench").await?;
        ensure!(
            letters == fixture.size.unsigned_abs(),
            "{letters} dead letters were replayed"
        );
        Ok(())
    });
    Ok(replaying.await? + handle_all(&fixture, &mut consumer, 1).await?)
}

/// `pgevents.receive` and `pgevents.ack`, with their default batch size.
pub async fn sql<T: Shape>(fixture: Fixture) -> Result<Duration> {
    #[derive(serde::Deserialize)]
    struct Insert {
        new: Row,
    }
    #[derive(serde::Deserialize)]
    struct Row {
        id: i64,
    }

    fixture.pending::<T>().await?;
    let mut connection = fixture.pool.acquire().await?;
    let mut seen = Ledger::default();
    let elapsed = timed(async {
        loop {
            let receive = sqlx::query_as("SELECT batch, event FROM pgevents.receive('bench')");
            let events: Vec<(Uuid, Json<Insert>)> = receive.fetch_all(&mut *connection).await?;
            let Some((batch, _)) = events.first() else {
                return Ok(());
            };
            seen.add_all(events.iter().map(|(_, event)| event.new.id));
            sqlx::query("SELECT pgevents.ack('bench', $1)")
                .bind(batch)
                .execute(&mut *connection)
                .await?;
        }
    })
    .await?;
    ensure!(
        seen == Ledger::of(fixture.ids()),
        "received {} events, not those written",
        seen.count
    );
    Ok(elapsed)
}

/// Runs until each event has been written to a table, on attempt `succeeding`, and has committed.
async fn handle_all<T: Shape>(
    fixture: &Fixture,
    consumer: &mut Consumer<Event<T>>,
    succeeding: u32,
) -> Result<Duration> {
    fixture
        .pool
        .execute("CREATE TABLE handled (id bigint)")
        .await?;
    let (mut left, done) = (fixture.size, Notify::new());
    let run = consumer.run(async |event, tx| {
        sqlx::query("INSERT INTO handled VALUES ($1)")
            .bind(event.row().map(T::id))
            .execute(tx)
            .await?;
        ensure!(event.meta().attempt >= succeeding, "not yet");
        count_down(&mut left, &done);
        Ok(())
    });
    let elapsed = timed(until_done(&fixture.listener, &done, run)).await?;
    let handled: Vec<i64> = sqlx::query_scalar("SELECT id FROM handled ORDER BY id")
        .fetch_all(&fixture.pool)
        .await?;
    ensure!(
        handled.into_iter().eq(fixture.ids()),
        "the handler's writes are not one for each event"
    );
    Ok(elapsed)
}

fn count_down(left: &mut i64, done: &Notify) {
    *left -= 1;
    if *left == 0 {
        done.notify_one();
    }
}

/// Closing the listener lets the event in hand commit, and ends the loop.
async fn until_done(
    listener: &Listener,
    done: &Notify,
    run: impl Future<Output = pgevents::Result<()>>,
) -> Result<()> {
    let stop = async {
        done.notified().await;
        listener.close().await;
        Ok(())
    };
    tokio::try_join!(run, stop)?;
    Ok(())
}
