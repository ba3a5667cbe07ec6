//! `pgevents consumers`: lists, registers, moves and removes durable consumers.

use std::time::Duration;

use anyhow::{Context, Result};
use pgevents::Start;
use pgevents::admin::{self, ConsumerStats, NewConsumer};
use sqlx::PgPool;

use crate::consent::Consent;
use crate::database::Database;
use crate::report::Format;
use crate::terminal;

const EXAMPLES: &str = "Examples:
  pgevents consumers list
  pgevents consumers add billing public.orders --start oldest
  pgevents consumers seek billing now
  pgevents consumers remove billing --yes";

/// List, add, move and remove durable consumers
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Consumers {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    database: Database,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show each consumer's backlog, retries and dead letters
    List(Format),
    Add(Add),
    /// Move a consumer, forgetting its pending retries
    Seek {
        /// The consumer
        name: String,
        /// now, oldest, current-rows, or the position of an event to go on after
        #[arg(value_parser = start)]
        start: Start,
        #[command(flatten)]
        consent: Consent,
    },
    /// Remove a consumer, with its retries and dead letters
    Remove {
        /// The consumer
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

/// Register a consumer, so that events are kept for it before its workers start
///
/// One that exists keeps its place, and takes the settings that are given.
#[derive(clap::Args)]
struct Add {
    /// The consumer
    name: String,

    /// The streams and topics that it reads
    #[arg(value_name = "STREAM", required = true)]
    streams: Vec<String>,

    /// now, oldest, current-rows, or the position of an event to go on after
    #[arg(long, default_value = "now", value_parser = start)]
    start: Start,

    /// Read only this kind of message from the topics (can be repeated)
    #[arg(long = "kind", value_name = "KIND")]
    kinds: Option<Vec<String>>,

    /// How often an event is tried before it becomes a dead letter [default: 5]
    #[arg(long, value_name = "COUNT")]
    max_attempts: Option<u32>,

    /// The wait before the first retry, which then doubles [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    retry_delay: Option<Duration>,

    /// How many instances can work at once [default: 1]
    #[arg(long, value_name = "COUNT")]
    partitions: Option<u32>,
}

impl Consumers {
    pub fn run(self) -> Result<()> {
        self.database.run(async |pool| match self.action {
            Action::List(format) => format.list(&all(pool).await?),
            Action::Add(add) => add.run(pool).await,
            Action::Seek {
                name,
                start,
                consent,
            } => seek(pool, &name, start, &consent).await,
            Action::Remove { name, consent } => remove(pool, &name, &consent).await,
        })
    }
}

impl Add {
    async fn run(&self, pool: &PgPool) -> Result<()> {
        let name = &self.name;
        let existed = find(pool, name).await?.is_some();
        terminal::progress("registering", admin::add_consumer(pool, &self.consumer())).await?;
        Ok(terminal::say(if existed {
            format!(
                "consumer {name:?} exists and keeps its place; `pgevents consumers seek` moves it"
            )
        } else {
            format!("added consumer {name:?}")
        })?)
    }

    fn consumer(&self) -> NewConsumer {
        let mut consumer = NewConsumer::new(&self.name, self.streams.clone());
        consumer.kinds = self.kinds.clone();
        consumer.start = self.start.clone();
        consumer.max_attempts = self.max_attempts;
        consumer.retry_delay = self.retry_delay;
        consumer.partitions = self.partitions;
        consumer
    }
}

async fn seek(pool: &PgPool, name: &str, start: Start, consent: &Consent) -> Result<()> {
    let pending = named(pool, name).await?.pending;
    let effect = format!(
        "move consumer {name:?}, which has {pending} pending event(s), \
         so that it skips events or handles some again"
    );
    consent.ask(pool, effect)?;
    terminal::progress("moving", admin::seek(pool, name, start)).await?;
    Ok(terminal::say(format_args!("moved consumer {name:?}"))?)
}

async fn remove(pool: &PgPool, name: &str, consent: &Consent) -> Result<()> {
    let ConsumerStats {
        pending,
        dead_letters,
        ..
    } = named(pool, name).await?;
    let effect = format!(
        "remove consumer {name:?}, with {pending} pending event(s) and {dead_letters} dead letter(s)"
    );
    consent.ask(pool, effect)?;
    terminal::progress("removing", admin::remove_consumer(pool, name)).await?;
    Ok(terminal::say(format_args!("removed consumer {name:?}"))?)
}

pub(super) async fn all(pool: &PgPool) -> Result<Vec<ConsumerStats>> {
    Ok(terminal::progress("counting events", admin::consumers(pool)).await?)
}

async fn find(pool: &PgPool, name: &str) -> Result<Option<ConsumerStats>> {
    let mut consumers = all(pool).await?.into_iter();
    Ok(consumers.find(|consumer| consumer.name == name))
}

pub(super) async fn named(pool: &PgPool, name: &str) -> Result<ConsumerStats> {
    find(pool, name).await?.with_context(|| {
        format!(
            "there is no consumer {name:?} that this role may read; see `pgevents consumers list`"
        )
    })
}

fn start(text: &str) -> Result<Start, &'static str> {
    match text.to_lowercase().as_str() {
        "now" => Ok(Start::Now),
        "oldest" => Ok(Start::Oldest),
        "current-rows" | "current_rows" => Ok(Start::CurrentRows),
        _ => (text.parse().map(Start::After))
            .map_err(|_| "give now, oldest, current-rows or an event's position"),
    }
}
