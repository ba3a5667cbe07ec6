//! A stream that copies the table into a file, and goes on from that file after it is killed.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};
use futures::StreamExt;
use pgevents::{Action, Error, Event, Listener, PgEvent, Position};
use pgevents_tests::{Item, Replay};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Replay")]
struct Rows(BTreeMap<i64, i64>);

#[derive(Default, Serialize, Deserialize)]
pub struct Mirror {
    #[serde(with = "Rows")]
    pub replay: Replay,
    pub ready: bool,
    pub gaps: u64,
    position: Option<Position>,
}

impl Mirror {
    pub fn load(file: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&std::fs::read(file)?)?)
    }

    /// A kill leaves either the old file or the new one.
    pub fn save(&self, file: &Path) -> Result<()> {
        let draft = file.with_extension("draft");
        std::fs::write(&draft, serde_json::to_vec(self)?)?;
        Ok(std::fs::rename(draft, file)?)
    }

    fn apply(&mut self, event: &Event<Item>) -> Result<()> {
        match event.action() {
            Action::Ready => self.ready = true,
            Action::Reset => self.ready = false,
            _ => {}
        }
        self.position = Some(event.position());
        self.replay.apply(event.change())
    }
}

pub async fn run(listener: &Listener, file: &Path) -> Result<()> {
    let mut mirror = Mirror::load(file)?;
    let open = async || {
        let events = Item::events(listener).with_current_rows();
        match mirror.position.clone() {
            Some(position) => events.after(position).await,
            None => events.await,
        }
    };
    let mut batches = crate::worker::once_up(open).await?.ready_chunks(100);
    while let Some(batch) = batches.next().await {
        for item in batch {
            match item {
                Ok(event) => mirror.apply(&event)?,
                // Cleanup does not wait for streams.
                Err(Error::Gap { .. }) => mirror.gaps += 1,
                Err(error) => return Err(error.into()),
            }
        }
        mirror.save(file)?;
    }
    bail!("the stream ended")
}
