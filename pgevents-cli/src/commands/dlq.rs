//! `pgevents dlq`: the events that consumers gave up on.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pgevents::admin::{self, DeadLetter};
use serde::Serialize;
use serde_json::value::RawValue;
use sqlx::PgPool;

use super::consumers;
use crate::consent::Consent;
use crate::database::Database;
use crate::report::{self, Format, Listed};
use crate::terminal;

const EXAMPLES: &str = "Examples:
  pgevents dlq list
  pgevents dlq show billing 7
  pgevents dlq replay billing 7 8
  pgevents dlq replay billing --all
  pgevents dlq purge billing --older-than 30d";

/// The most characters of an error that a list shows.
const ERROR_WIDTH: usize = 80;

/// List, show, replay and purge dead letters
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Dlq {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    database: Database,
}

#[derive(clap::Subcommand)]
enum Action {
    List(List),
    Show(Show),
    Replay(Replay),
    Purge(Purge),
}

impl Dlq {
    pub fn run(self) -> Result<()> {
        self.database.run(async |pool| match self.action {
            Action::List(list) => list.run(pool).await,
            Action::Show(show) => show.run(pool).await,
            Action::Replay(replay) => replay.run(pool).await,
            Action::Purge(purge) => purge.run(pool).await,
        })
    }
}

/// List dead letters, oldest first
#[derive(clap::Args)]
struct List {
    /// The consumer [default: all]
    consumer: Option<String>,

    /// List only those with a greater id
    #[arg(long, value_name = "ID", default_value_t = 0)]
    after: i64,

    /// The most to list
    #[arg(long, value_name = "COUNT", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,

    #[command(flatten)]
    format: Format,
}

impl List {
    async fn run(self, pool: &PgPool) -> Result<()> {
        let names = match self.consumer {
            Some(name) => vec![name],
            None => (consumers::all(pool).await?.into_iter())
                .map(|consumer| consumer.name)
                .collect(),
        };
        let mut letters = Vec::new();
        for name in &names {
            let found = admin::dead_letters(pool, name, self.after, self.limit + 1);
            for letter in terminal::progress("reading", found).await? {
                letters.push(Letter::new(name, letter)?);
            }
        }
        letters.sort_by_key(|letter| letter.id);
        let (page, rest) = letters.split_at(letters.len().min(self.limit as usize));
        self.format.list(page)?;
        if let (Some(last), [_, ..]) = (page.last(), rest) {
            terminal::note(format_args!("there are more; pass `--after {}`", last.id));
        }
        Ok(())
    }
}

/// Show a dead letter's whole error and event
#[derive(clap::Args)]
struct Show {
    /// The consumer
    consumer: String,

    /// The dead letter
    id: i64,

    #[command(flatten)]
    format: Format,
}

impl Show {
    async fn run(self, pool: &PgPool) -> Result<()> {
        let found = admin::dead_letter(pool, &self.consumer, self.id).await?;
        let found = found.with_context(|| unknown(&self.consumer, self.id))?;
        let letter = Letter::new(&self.consumer, found)?;
        if self.format.json {
            return terminal::json(&letter);
        }
        let Letter {
            failed_at,
            attempts,
            error,
            ..
        } = &letter;
        let error = error.replace('\n', "\n  ");
        terminal::say(format_args!(
            "failed at: {failed_at}\nattempts: {attempts}\nerror: {error}\nevent:"
        ))?;
        for (name, value) in &letter.event {
            terminal::say(format_args!("  {name}: {value}"))?;
        }
        Ok(())
    }
}

/// Deliver dead letters again, to their consumer only
#[derive(clap::Args)]
struct Replay {
    /// The consumer
    consumer: String,

    /// The dead letters
    #[arg(value_name = "ID", required_unless_present = "all")]
    ids: Vec<i64>,

    /// Replay all of the consumer's dead letters, in order
    #[arg(long, conflicts_with = "ids")]
    all: bool,
}

impl Replay {
    async fn run(self, pool: &PgPool) -> Result<()> {
        if self.all {
            let count =
                terminal::progress("replaying", admin::replay_all(pool, &self.consumer)).await?;
            terminal::say(format_args!("replayed {count} dead letter(s)"))?;
        }
        for id in self.ids {
            let found = admin::replay(pool, &self.consumer, id).await?;
            ensure!(found, unknown(&self.consumer, id));
            terminal::say(format_args!("replayed dead letter {id}"))?;
        }
        Ok(())
    }
}

/// Delete a consumer's dead letters
#[derive(clap::Args)]
struct Purge {
    /// The consumer
    consumer: String,

    /// Delete only those of at least this age [default: all]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,

    #[command(flatten)]
    consent: Consent,
}

impl Purge {
    async fn run(self, pool: &PgPool) -> Result<()> {
        let name = &self.consumer;
        let count = consumers::named(pool, name).await?.dead_letters;
        let which = match self.older_than.map(humantime::format_duration) {
            Some(age) => format!("those older than {age} among the"),
            None => "all".to_owned(),
        };
        let effect = format!("delete {which} {count} dead letter(s) of consumer {name:?}");
        self.consent.ask(pool, effect)?;
        let purge = admin::purge(pool, name, self.older_than.unwrap_or_default());
        let purged = terminal::progress("purging", purge).await?;
        Ok(terminal::say(format_args!(
            "purged {purged} dead letter(s)"
        ))?)
    }
}

fn unknown(consumer: &str, id: i64) -> String {
    format!("consumer {consumer:?} has no dead letter {id}; see `pgevents dlq list`")
}

#[derive(Serialize)]
struct Letter {
    id: i64,
    consumer: String,
    failed_at: String,
    attempts: u32,
    error: String,
    /// Raw, so that numbers keep every digit.
    event: BTreeMap<String, Box<RawValue>>,
}

impl Letter {
    fn new(consumer: &str, letter: DeadLetter) -> Result<Self> {
        Ok(Self {
            id: letter.id,
            consumer: consumer.to_owned(),
            failed_at: report::time(letter.failed_at),
            attempts: letter.attempts,
            event: serde_json::from_str(&letter.event)?,
            error: letter.error,
        })
    }

    fn text(&self, field: &str) -> String {
        let value = self.event.get(field);
        let text = value.and_then(|value| serde_json::from_str(value.get()).ok());
        text.unwrap_or_default()
    }
}

impl Listed for Letter {
    const NONE: &str = "no dead letters";
    const HEADER: &[&str] = &[
        "ID",
        "CONSUMER",
        "STREAM",
        "EVENT",
        "FAILED AT",
        "ATTEMPTS",
        "ERROR",
    ];

    fn cells(&self) -> Vec<String> {
        vec![
            self.id.to_string(),
            self.consumer.clone(),
            self.text("stream"),
            self.text("operation"),
            self.failed_at.clone(),
            self.attempts.to_string(),
            console::truncate_str(&terminal::one_line(&self.error), ERROR_WIDTH, "...")
                .into_owned(),
        ]
    }

    fn json(&self) -> impl Serialize {
        self
    }
}
