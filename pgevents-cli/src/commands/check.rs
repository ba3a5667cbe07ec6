//! `pgevents check`: whether the structs, the migrations and the database agree.

use anyhow::{Result, ensure};
use pgevents::{Error, admin};
use sqlx::PgPool;

use crate::database::Database;
use crate::discover::Stream;
use crate::migrations::Sources;
use crate::terminal;

const EXAMPLES: &str = "Examples:
  pgevents check --offline
  sqlx migrate run && pgevents check";

/// Check that the migrations and the database fit the structs, for CI
///
/// Fails if `pgevents generate` would add a migration. With a database URL, it also checks each
/// struct's table, columns and triggers against the catalog, and that the URL's role may read its
/// stream. It changes nothing.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Check {
    /// Check only the migrations, even if there is a database URL
    #[arg(long, conflicts_with = "database_url")]
    offline: bool,

    #[command(flatten)]
    sources: Sources,

    #[command(flatten)]
    database: Database,
}

impl Check {
    pub fn run(self) -> Result<()> {
        let migrations = self.sources.read()?;
        let missing = migrations.missing(false, None)?;
        migrations.require_none(&missing, "`pgevents generate`")?;
        if self.offline {
            return Ok(());
        }
        let Some(options) = self.database.find(&migrations.config)? else {
            terminal::note("there is no database URL, so no database was checked");
            return Ok(());
        };
        self.database.run_on(options, async |pool| {
            admin::check_version(pool).await?;
            check_streams(pool, &migrations.streams).await
        })
    }
}

async fn check_streams(pool: &PgPool, streams: &[Stream]) -> Result<()> {
    let mut unfit = 0;
    for Stream {
        definition,
        type_name,
        location,
    } in streams
    {
        match admin::check_definition(pool, definition).await {
            Ok(()) => terminal::say(format_args!(
                "`{type_name}` fits stream {:?}",
                definition.stream
            ))?,
            Err(error @ Error::Setup { .. }) => {
                unfit += 1;
                terminal::say(format_args!("{location}: `{type_name}`: {error}"))?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    ensure!(
        unfit == 0,
        "{unfit} of {} struct(s) cannot read their stream",
        streams.len()
    );
    Ok(())
}
