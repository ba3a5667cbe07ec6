//! `pgevents schedule`: recurring messages.

use anyhow::{Context, Result};
use pgevents::Schedule;
use pgevents::admin::{self, Scheduled};
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;
use sqlx::PgPool;

use crate::consent::Consent;
use crate::database::Database;
use crate::report::{self, Format, Listed};
use crate::terminal;

const EXAMPLES: &str = r#"Examples:
  pgevents schedule list
  pgevents schedule add nightly '0 3 * * *' --topic jobs --kind report \
      --payload '{"full": true}' --time-zone Europe/Berlin
  pgevents schedule remove nightly"#;

/// List, add and remove recurring messages
///
/// Any running listener whose role may send to the topic sends them, once per due time.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Schedules {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    database: Database,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show each schedule and when it is next due
    List(Format),
    Add(Add),
    /// Remove a schedule
    Remove {
        /// The schedule
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

/// Add a schedule, or replace the one of its name
#[derive(clap::Args)]
struct Add {
    /// The schedule
    name: String,

    /// Minute, hour, day, month and weekday, in quotes; or six fields with seconds first
    cron: String,

    /// The message's topic
    #[arg(long)]
    topic: String,

    /// The message's kind
    #[arg(long)]
    kind: String,

    /// The message
    #[arg(long, value_name = "JSON", default_value = "{}")]
    #[arg(value_parser = |text: &str| RawValue::from_string(text.to_owned()))]
    payload: Box<RawValue>,

    /// The message's key
    #[arg(long)]
    key: Option<String>,

    /// The IANA time zone in which the expression is read
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    time_zone: String,

    #[command(flatten)]
    consent: Consent,
}

impl Schedules {
    pub fn run(self) -> Result<()> {
        self.database.run(async |pool| match self.action {
            Action::List(format) => format.list(&admin::schedules(pool).await?),
            Action::Add(add) => add.run(pool).await,
            Action::Remove { name, consent } => remove(pool, &name, &consent).await,
        })
    }
}

impl Add {
    async fn run(self, pool: &PgPool) -> Result<()> {
        let name = &self.name;
        let mut schedule =
            Schedule::untyped(name, self.cron, self.topic, self.kind, &self.payload)?;
        schedule.key = self.key;
        schedule.time_zone = self.time_zone;
        if let Some(old) = find(pool, name).await?
            && settings(&old.schedule) != settings(&schedule)
        {
            self.consent
                .ask(pool, format_args!("replace {}", described(&old)))?;
        }
        schedule.save(pool).await?;
        let next = report::time_cell(find(pool, name).await?.and_then(|saved| saved.next));
        Ok(terminal::say(format_args!(
            "saved schedule {name:?}, next due {next}"
        ))?)
    }
}

async fn remove(pool: &PgPool, name: &str, consent: &Consent) -> Result<()> {
    let old = find(pool, name).await?.with_context(|| {
        format!(
            "there is no schedule {name:?} that this role may change; see `pgevents schedule list`"
        )
    })?;
    consent.ask(pool, format_args!("remove {}", described(&old)))?;
    admin::remove_schedule(pool, name).await?;
    Ok(terminal::say(format_args!("removed schedule {name:?}"))?)
}

async fn find(pool: &PgPool, name: &str) -> Result<Option<Scheduled>> {
    let mut schedules = admin::schedules(pool).await?.into_iter();
    Ok(schedules.find(|found| found.schedule.name == name))
}

fn described(Scheduled { schedule, .. }: &Scheduled) -> String {
    let Schedule {
        name, cron, topic, ..
    } = schedule;
    format!("schedule {name:?}, which sends to topic {topic:?} at {cron:?}")
}

fn settings(schedule: &Schedule) -> serde_json::Value {
    json!({
        "name": schedule.name,
        "cron": schedule.cron,
        "time_zone": schedule.time_zone,
        "topic": schedule.topic,
        "kind": schedule.kind,
        "key": schedule.key,
        "payload": schedule.payload,
    })
}

impl Listed for Scheduled {
    const NONE: &str = "no schedules";
    const HEADER: &[&str] = &["SCHEDULE", "CRON", "TIME ZONE", "TOPIC", "KIND", "NEXT"];

    fn cells(&self) -> Vec<String> {
        let Schedule {
            name,
            cron,
            time_zone,
            topic,
            kind,
            ..
        } = self.schedule.clone();
        vec![
            name,
            cron,
            time_zone,
            topic,
            kind,
            report::time_cell(self.next),
        ]
    }

    fn json(&self) -> impl Serialize {
        let mut object = settings(&self.schedule);
        object["next"] = self.next.map(report::time).into();
        object
    }
}
