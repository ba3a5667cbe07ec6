//! `pgevents uninstall`: removes the schema and its triggers.

use anyhow::{Result, bail};
use pgevents::admin;

use crate::consent::Consent;
use crate::database::{self, Database};
use crate::terminal;

const EXAMPLES: &str = "Examples:
  pgevents uninstall
  pgevents uninstall --yes --database-url postgres://localhost/scratch";

const EFFECT: &str = "drop the pgevents schema, with every trigger, event, consumer, dead letter \
                      and schedule, and any view or function of yours that depends on it";

const BUSY: &str = "an open transaction holds a watched table or a pgevents table, so nothing \
                    was removed; end it (see pg_stat_activity) and try again";

const LOCK_NOT_AVAILABLE: &str = "55P03";

/// Remove the pgevents schema and every trigger from the database
///
/// Your tables and their rows stay. So do the migration files and sqlx's record of having run
/// them, so `sqlx migrate run` will not install pgevents again.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Uninstall {
    #[command(flatten)]
    consent: Consent,

    #[command(flatten)]
    database: Database,
}

impl Uninstall {
    pub fn run(self) -> Result<()> {
        self.database.run(async |pool| {
            if !admin::has_schema(pool).await? {
                return Ok(terminal::say("pgevents is not installed")?);
            }
            self.consent.ask(pool, EFFECT)?;
            match terminal::progress("uninstalling", admin::uninstall(pool)).await {
                Ok(()) => Ok(terminal::say(
                    "removed the pgevents schema and its triggers",
                )?),
                Err(error) if error.sqlstate() == Some(LOCK_NOT_AVAILABLE) => {
                    bail!(BUSY)
                }
                Err(error) => Err(database::owner_only(error)),
            }
        })
    }
}
