//! `pgevents repair`: after a restore, or damage to triggers.

use anyhow::{Result, ensure};
use pgevents::admin;

use crate::database::{self, Database};
use crate::terminal;

const EXAMPLES: &str = "Examples:
  pg_restore --dbname \"$DATABASE_URL\" shop.dump && pgevents repair
  pgevents repair && pgevents status";

/// How `pgevents.repair()` begins a line about a stream that it left as it was.
const FAILED: &str = "could not repair";

/// Make a database restored from a dump usable, and put damaged triggers back
///
/// Consumers keep their unacknowledged events, retries and dead letters. Where a trigger was
/// missing or disabled, readers get a gap. Writes to the watched tables wait while it works. Run
/// it as the owner of the pgevents schema; with nothing to repair, it changes nothing.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Repair {
    #[command(flatten)]
    database: Database,
}

impl Repair {
    pub fn run(self) -> Result<()> {
        self.database.run(async |pool| {
            let lines = terminal::progress("repairing", admin::repair(pool)).await;
            let lines = lines.map_err(database::owner_only)?;
            if lines.is_empty() {
                terminal::say("nothing to repair")?;
            }
            lines
                .iter()
                .map(terminal::one_line)
                .try_for_each(terminal::say)?;
            let failed = lines.iter().filter(|line| line.starts_with(FAILED)).count();
            ensure!(failed == 0, "{failed} stream(s) are still broken");
            Ok(())
        })
    }
}
