//! `pgevents repair`: after damage to triggers, indexes or privileges.

use anyhow::{Result, ensure};
use pgevents::admin::{self, RepairOutcome};

use crate::database::{self, Database};
use crate::terminal;

const EXAMPLES: &str = "Examples:
  pg_restore --no-acl --dbname \"$DATABASE_URL\" shop.dump && pgevents repair
  pgevents repair && pgevents status";

/// Put damaged triggers, indexes and privileges back
///
/// Consumers keep their unacknowledged events, retries and dead letters. Where a trigger was
/// missing or disabled, readers get a gap. Writes wait while it mends a table. Run it
/// as the owner of the pgevents schema; with nothing to repair, it changes nothing.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Repair {
    #[command(flatten)]
    database: Database,
}

impl Repair {
    pub fn run(self) -> Result<()> {
        self.database.run(async |pool| {
            let repairs = terminal::progress("repairing", admin::repair(pool)).await;
            let repairs = repairs.map_err(database::owner_only)?;
            if repairs.is_empty() {
                terminal::say("nothing to repair")?;
            }
            repairs
                .iter()
                .map(terminal::one_line)
                .try_for_each(terminal::say)?;
            let outcomes = repairs.iter().map(|repair| repair.outcome);
            let failed = outcomes
                .filter(|outcome| *outcome == RepairOutcome::Failed)
                .count();
            ensure!(failed == 0, "{failed} stream(s) are still broken");
            Ok(())
        })
    }
}
