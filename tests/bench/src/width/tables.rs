//! Many watched tables, and a quiet one beside a busy one.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, future};
use pgevents::{Event, EventStream, PgEvent, TextRow};

use super::operating::healthy;
use super::shapes::Narrow;
use crate::fixture::{Fixture, read, timed};

const QUIET_EVENTS: i64 = 100;
const BUSY: &str = "other1";

pub async fn open(fixture: Fixture) -> Result<Duration> {
    timed(async { others(&fixture, fixture.size).await.map(drop) }).await
}

pub async fn status(fixture: Fixture) -> Result<Duration> {
    others(&fixture, fixture.size).await?;
    healthy(&fixture).await
}

/// Writes a row and waits for its event, again and again, while each table has an open stream.
pub async fn round_trips<const TABLES: i64>(fixture: Fixture) -> Result<Duration> {
    let _others = others(&fixture, TABLES - 1).await?;
    fixture.watch::<Narrow>(Narrow::TABLE).await?;
    let mut stream = Narrow::events(&fixture.listener).await?;
    let mut total = Duration::ZERO;
    for id in fixture.ids() {
        total += round_trip(&fixture, &mut stream, id).await?;
    }
    Ok(total)
}

/// The quiet table's round trips, while the same listener also reads the busy one.
pub async fn quiet_live(fixture: Fixture) -> Result<Duration> {
    for busy in others(&fixture, 1).await? {
        tokio::spawn(busy.for_each(|_| future::ready(())));
    }
    fixture.watch::<Narrow>(Narrow::TABLE).await?;
    let mut stream = Narrow::events(&fixture.listener).await?;
    let mut total = Duration::ZERO;
    for id in 1..=QUIET_EVENTS {
        write_busy_share(&fixture, id).await?;
        total += round_trip(&fixture, &mut stream, id).await?;
    }
    Ok(total)
}

/// Reads the quiet table's stored events from among the busy one's.
pub async fn quiet_stored(fixture: Fixture) -> Result<Duration> {
    fixture.watch::<Narrow>(BUSY).await?;
    fixture.watch::<Narrow>(Narrow::TABLE).await?;
    let position = fixture.position::<Narrow>().await?;
    for id in 1..=QUIET_EVENTS {
        write_busy_share(&fixture, id).await?;
        fixture.insert::<Narrow>(Narrow::TABLE, id..=id).await?;
    }
    let stream = Narrow::events(&fixture.listener).after(position);
    timed(async { read(&mut stream.await?, 1..=QUIET_EVENTS).await }).await
}

/// Watches `count` more tables, and opens a stream on each.
async fn others(fixture: &Fixture, count: i64) -> Result<Vec<EventStream<Event<TextRow>>>> {
    let mut streams = Vec::new();
    for table in (1..=count).map(|number| format!("other{number}")) {
        fixture.watch::<Narrow>(&table).await?;
        streams.push(
            fixture
                .listener
                .text_events(format!("public.{table}"))
                .await?,
        );
    }
    Ok(streams)
}

async fn round_trip(
    fixture: &Fixture,
    stream: &mut EventStream<Event<Narrow>>,
    id: i64,
) -> Result<Duration> {
    timed(async {
        fixture.insert::<Narrow>(Narrow::TABLE, id..=id).await?;
        read(stream, id..=id).await
    })
    .await
}

/// Writes the busy rows that come before the quiet event `id`.
async fn write_busy_share(fixture: &Fixture, id: i64) -> Result<()> {
    let through = |id| fixture.size * id / QUIET_EVENTS;
    fixture
        .insert::<Narrow>(BUSY, through(id - 1) + 1..=through(id))
        .await
}
