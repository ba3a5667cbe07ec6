//! `pgevents generate`: appends the migrations that the project's structs need.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, bail};
use pgevents_migrate::plan::{Folder, Request, Step};
use similar::TextDiff;

use crate::discover::discover;
use crate::project::{Project, Selection, shown};
use crate::sqlx_config::SqlxConfig;
use crate::terminal;

/// Add sqlx migrations for new and changed #[derive(PgEvent)] structs
///
/// Reads the source without compiling it, and needs no database. New files follow the folder's
/// own style, and existing files are never changed. Apply them with `sqlx migrate run`.
#[derive(Debug, clap::Args)]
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

    /// The migrations folder [default: from sqlx.toml, or `migrations` beside Cargo.toml]
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,

    /// sqlx's configuration file [default: sqlx.toml beside Cargo.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    selection: Selection,
}

impl Generate {
    pub fn run(self) -> Result<()> {
        let project = Project::locate(&self.selection)?;
        let config = SqlxConfig::load(project.root(), self.config.as_deref())?;
        let path = match &self.source {
            Some(source) => source.clone(),
            None => default_folder(&project, &config)?,
        };
        let request = self.request(&project)?;
        let folder = Folder::read(&path)?;
        let plan = folder.plan(&request);
        for orphan in &plan.orphans {
            terminal::warn(format_args!(
                "no struct defines the stream {:?} any more, and its triggers stay; \
                 run `pgevents generate --prune` to remove them",
                orphan.stream
            ));
        }
        if plan.steps.is_empty() {
            terminal::say(format_args!("{} is up to date", shown(&path)))?;
        } else if self.check {
            report_missing(&plan.steps, &path)?;
        } else {
            for file in folder.append(&plan.steps, config.style(), SystemTime::now())? {
                terminal::say(format_args!("created {}", shown(&file)))?;
            }
        }
        Ok(())
    }

    fn request(&self, project: &Project) -> Result<Request> {
        let found = discover(project)?;
        found.warnings.iter().for_each(terminal::warn);
        if found.streams.is_empty() {
            terminal::warn(format_args!(
                "found no `#[derive(PgEvent)]` struct in {}; if they are in another package, \
                 pass `--package <NAME>` or `--workspace`",
                project.package_names().join(", ")
            ));
        }
        Ok(Request {
            definitions: found
                .streams
                .into_iter()
                .map(|stream| stream.definition)
                .collect(),
            prune: self.prune,
            unlogged: (self.unlogged || self.logged).then_some(self.unlogged),
        })
    }
}

/// Refuses to start a second folder at the root of a workspace whose member already has one.
fn default_folder(project: &Project, config: &SqlxConfig) -> Result<PathBuf> {
    if let Some(folder) = config.migrations_dir() {
        return Ok(project.root().join(folder));
    }
    let folder = project.root().join("migrations");
    if !folder.exists() {
        for directory in project.package_directories() {
            let members = SqlxConfig::load(directory, None)?;
            let other = directory.join(members.migrations_dir().unwrap_or(Path::new("migrations")));
            if other.is_dir() {
                let (folder, other) = (shown(&folder), shown(&other));
                bail!(
                    "{folder} does not exist, but {other} does; \
                     pass `--source {other}` to add to it, or `--source {folder}` to start anew"
                );
            }
        }
    }
    Ok(folder)
}

fn report_missing(steps: &[Step], folder: &Path) -> Result<()> {
    for step in steps {
        terminal::say(diff(step).trim_end())?;
    }
    bail!(
        "{} lacks {} migration(s); run this command without `--check` and commit the new files",
        shown(folder),
        steps.len()
    )
}

fn diff(step: &Step) -> String {
    let (old, new) = match step {
        Step::Watch { old, new } => {
            let old = old.as_ref().map(|old| old.trigger_sql());
            (old.unwrap_or_default(), new.trigger_sql())
        }
        Step::Unwatch(old) => (old.trigger_sql(), old.unwatch_sql()),
        Step::Install | Step::Upgrade => (String::new(), "-- pgevents::INSTALL_SQL\n".into()),
        Step::SetUnlogged(_) => (String::new(), step.up_sql()),
    };
    let needed = format!("needed: {}", step.description());
    let diff = TextDiff::from_lines(&old, &new);
    diff.unified_diff().header("migrated", &needed).to_string()
}
