//! `pgevents status`: figures and problems.

use std::time::Duration;

use anyhow::{Result, ensure};
use pgevents::admin::{self, ConsumerStats, Problem, StreamStats};
use serde_json::json;
use sqlx::PgPool;

use crate::database::Database;
use crate::report::{self, Format};
use crate::terminal;

const EXAMPLES: &str = "Examples:
  pgevents status
  pgevents status --max-lag 30s --json | jq .problems";

/// Show streams, consumers and problems; fail if there is a problem
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Status {
    /// How far a consumer or a schedule may be behind
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    max_lag: Duration,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    database: Database,
}

struct Figures {
    streams: Vec<StreamStats>,
    consumers: Vec<ConsumerStats>,
    problems: Vec<Problem>,
}

impl Status {
    pub fn run(self) -> Result<()> {
        self.database.run(async |pool| {
            let figures = terminal::progress("counting events", self.figures(pool)).await?;
            if self.format.json {
                figures.print_json()?;
            } else {
                figures.print()?;
            }
            let problems = figures.problems.len();
            ensure!(problems == 0, "found {problems} problem(s)");
            Ok(())
        })
    }

    async fn figures(&self, pool: &PgPool) -> Result<Figures> {
        Ok(Figures {
            streams: admin::streams(pool).await?,
            consumers: admin::consumers(pool).await?,
            problems: admin::status_within(pool, self.max_lag).await?,
        })
    }
}

impl Figures {
    fn print(&self) -> Result<()> {
        report::table(&self.streams)?;
        terminal::say("")?;
        report::table(&self.consumers)?;
        terminal::say("")?;
        for Problem {
            subject,
            problem,
            fix,
            ..
        } in &self.problems
        {
            let problem = terminal::one_line(format_args!("{subject}: {problem}"));
            terminal::say(format_args!("{problem}\n  fix: {fix}"))?;
        }
        if self.problems.is_empty() {
            terminal::say("healthy")?;
        }
        Ok(())
    }

    fn print_json(&self) -> Result<()> {
        terminal::json(&json!({
            "healthy": self.problems.is_empty(),
            "streams": report::array(&self.streams),
            "consumers": report::array(&self.consumers),
            "problems": self.problems,
        }))
    }
}
