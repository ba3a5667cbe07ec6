//! `pgevents tail`: follows streams.

mod print;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures::stream::{self, Stream, StreamExt};
use pgevents::{Event, Health, Listener, Position, TextRow, admin};
use sqlx::PgPool;

use crate::database::Database;
use crate::terminal;

const EXAMPLES: &str = "Examples:
  pgevents tail
  pgevents tail public.orders --current-rows
  pgevents tail public.orders --json | jq -r .meta.position
  pgevents tail public.orders --after <POSITION>";

/// Print changes and messages as they are committed
///
/// A changed column is shown as `name=old -> new`. Each stream is in order, and several are
/// interleaved. Tailing moves no consumer and removes no event.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Tail {
    /// A stream, such as public.orders, or a topic [default: all that the role may read]
    #[arg(value_name = "STREAM")]
    streams: Vec<String>,

    /// Begin after an earlier event of the one stream, from `meta.position` in `--json`
    #[arg(long, value_name = "POSITION", requires = "streams")]
    after: Option<Position>,

    /// Begin with the rows that each table holds
    #[arg(long, conflicts_with = "after")]
    current_rows: bool,

    /// Print a line of JSON for each event
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    database: Database,
}

/// A stream's name and one of its items.
type Item = (Arc<str>, pgevents::Result<Event<TextRow>>);

impl Tail {
    pub fn run(self) -> Result<()> {
        ensure!(
            self.after.is_none() || self.streams.len() == 1,
            "a position belongs to one stream; name only that one with `--after`"
        );
        self.database.run(async |pool| {
            let listener = Listener::builder().without_cleanup().connect(pool).await?;
            tokio::spawn(report_outages(listener.clone()));
            let streams = terminal::progress("finding streams", self.chosen(pool)).await?;
            let items =
                terminal::progress("opening streams", self.open(&listener, &streams)).await?;
            let names: Vec<_> = streams.into_keys().collect();
            terminal::note(format_args!(
                "following {}",
                terminal::one_line(names.join(", "))
            ));
            self.print(items).await
        })
    }

    /// The streams to follow, and whether each is a topic.
    async fn chosen(&self, pool: &PgPool) -> Result<BTreeMap<String, bool>> {
        let mut streams = BTreeMap::new();
        // Listing counts every stored event, so it is left out where the names are enough.
        if self.streams.is_empty() || self.current_rows {
            let listed = admin::streams(pool).await?.into_iter();
            streams.extend(listed.map(|stream| (stream.name, stream.is_topic)));
        }
        if !self.streams.is_empty() {
            let is_topic = |name: &String| (name.clone(), streams.get(name) == Some(&true));
            streams = self.streams.iter().map(is_topic).collect();
        }
        ensure!(
            !streams.is_empty(),
            "there is no stream that this role may read; \
             run `pgevents generate` and `sqlx migrate run`, or ask for a grant"
        );
        Ok(streams)
    }

    async fn open(
        &self,
        listener: &Listener,
        streams: &BTreeMap<String, bool>,
    ) -> Result<impl Stream<Item = Item> + use<>> {
        let mut opened = Vec::new();
        for (name, is_topic) in streams {
            let mut builder = listener.text_events(name);
            if self.current_rows && !is_topic {
                builder = builder.with_current_rows();
            }
            if let Some(position) = &self.after {
                builder = builder.after(position.clone());
            }
            let events = builder
                .await
                .with_context(|| format!("cannot follow {name:?}"))?;
            let name = Arc::<str>::from(name.as_str());
            opened.push(events.map(move |item| (Arc::clone(&name), item)));
        }
        Ok(stream::select_all(opened))
    }

    async fn print(&self, items: impl Stream<Item = Item>) -> Result<()> {
        let print = if self.json {
            print::json
        } else {
            print::readable
        };
        let mut chunks = std::pin::pin!(items.ready_chunks(256));
        while let Some(chunk) = chunks.next().await {
            // A pager blocks the write, and the listener has to keep running meanwhile.
            let write = move || chunk.iter().try_for_each(|(name, item)| print(name, item));
            tokio::task::spawn_blocking(write).await??;
        }
        bail!("the listener stopped")
    }
}

/// Says when the database goes away and comes back, so that silence means no events.
async fn report_outages(listener: Listener) {
    let mut health = listener.health();
    let mut was_up = true;
    while health.changed().await.is_ok() {
        let health = health.borrow_and_update();
        match &*health {
            Health::Down(error) if was_up => {
                terminal::warn(format_args!(
                    "lost the database, and will keep trying: {error}"
                ));
            }
            Health::Up if !was_up => terminal::note("connected again"),
            _ => {}
        }
        was_up = health.is_up();
    }
}
