//! The reader that is never killed. It must get every change, and no error.

use std::time::Duration;

use anyhow::{Result, bail};
use futures::TryStreamExt;
use pgevents::{Change, Event, EventStream, Position};
use pgevents_tests::{Item, Replay};
use sqlx::PgPool;
use tokio::sync::watch;

use crate::ledger;

/// A consumer that handles nothing. It trails the witness, so that cleanup has no excuse for a gap.
pub const PIN: &str = "pin";

#[derive(Default)]
pub struct Seen {
    pub replay: Replay,
    pub changes: u64,
    pub position: Option<Position>,
}

fn note(
    seen: &watch::Sender<Seen>,
    change: &Change<Item>,
    position: Option<Position>,
) -> Result<()> {
    let mut outcome = Ok(());
    seen.send_modify(|seen| {
        outcome = seen.replay.apply(change);
        seen.changes += 1;
        seen.position = position;
    });
    outcome
}

pub async fn follow(mut events: EventStream<Event<Item>>, seen: watch::Sender<Seen>) -> Result<()> {
    while let Some(event) = events.try_next().await? {
        note(&seen, event.change(), Some(event.position()))?;
    }
    bail!("the stream ended")
}

/// Polls a plain outbox table as many programs do, and so skips the changes that commit late.
pub async fn follow_naively(pool: PgPool, seen: watch::Sender<Seen>) -> Result<()> {
    let mut last = 0;
    loop {
        let mut changes = ledger::read(&pool, ledger::TRIGGER, last);
        while let Some((seq, change)) = changes.try_next().await? {
            note(&seen, &change, None)?;
            last = seq;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
