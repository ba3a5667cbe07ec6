//! `pgevents generate`: appends the migrations that the project's structs need.

use std::time::SystemTime;

use anyhow::Result;

use crate::migrations::Sources;
use crate::project::shown;
use crate::terminal;

const EXAMPLES: &str = "Examples:
  pgevents generate && sqlx migrate run
  pgevents generate --package shop --source db/migrations";

/// Add sqlx migrations for new and changed #[derive(PgEvent)] structs
///
/// Reads the source without compiling it, and needs no database. New files follow the folder's
/// own style, and existing files are never changed. Apply them with `sqlx migrate run`.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Generate {
    /// Write nothing; print a diff and fail if a migration is missing
    #[arg(long)]
    check: bool,

    /// Remove the triggers of streams whose struct is gone
    #[arg(long)]
    prune: bool,

    /// Make the outbox unlogged: cheaper writes, but a crash loses its events
    #[arg(long, conflicts_with = "logged")]
    unlogged: bool,

    /// Make the outbox logged again
    #[arg(long)]
    logged: bool,

    #[command(flatten)]
    sources: Sources,
}

impl Generate {
    pub fn run(self) -> Result<()> {
        let migrations = self.sources.read()?;
        let unlogged = (self.unlogged || self.logged).then_some(self.unlogged);
        let missing = migrations.missing(self.prune, unlogged)?;
        if self.check || missing.is_empty() {
            return migrations.require_none(&missing, "this command without `--check`");
        }
        let style = migrations.config.style();
        for file in migrations
            .folder
            .append(&missing, style, SystemTime::now())?
        {
            terminal::say(format_args!("created {}", shown(&file)))?;
        }
        Ok(())
    }
}
