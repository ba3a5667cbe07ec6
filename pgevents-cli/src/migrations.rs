//! A project's structs beside its migrations folder, for `generate` and `check`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use pgevents_migrate::plan::{Folder, Request, Step};
use similar::TextDiff;

use crate::discover::{Stream, discover};
use crate::project::{Project, Selection, shown};
use crate::sqlx_config::SqlxConfig;
use crate::terminal;

/// The options that find the structs and the folder.
#[derive(Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Sources {
    /// The migrations folder [default: from sqlx.toml, or `migrations` beside Cargo.toml]
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,

    /// sqlx's configuration file [default: sqlx.toml beside Cargo.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    selection: Selection,
}

/// What [`Sources`] led to.
pub struct Migrations {
    pub config: SqlxConfig,
    pub folder: Folder,
    pub streams: Vec<Stream>,
    path: PathBuf,
}

impl Sources {
    pub fn read(&self) -> Result<Migrations> {
        let project = Project::locate(&self.selection)?;
        let config = SqlxConfig::load(project.root(), self.config.as_deref())?;
        let path = match &self.source {
            Some(source) => source.clone(),
            None => default_folder(&project, &config)?,
        };
        Ok(Migrations {
            streams: streams(&project)?,
            folder: Folder::read(&path)?,
            config,
            path,
        })
    }
}

impl Migrations {
    /// The migrations that the folder lacks. It says so if there are none.
    pub fn missing(&self, prune: bool, unlogged: Option<bool>) -> Result<Vec<Step>> {
        let definitions = self.streams.iter().map(|stream| stream.definition.clone());
        let plan = self.folder.plan(&Request {
            definitions: definitions.collect(),
            prune,
            unlogged,
        });
        for orphan in &plan.orphans {
            terminal::warn(format_args!(
                "no struct defines the stream {:?} any more, and its triggers stay; \
                 run `pgevents generate --prune` to remove them",
                orphan.stream
            ));
        }
        if plan.steps.is_empty() {
            terminal::say(format_args!("{} is up to date", shown(&self.path)))?;
        }
        Ok(plan.steps)
    }

    /// Prints a diff and fails if any migration is missing; `fix` is what to run then.
    pub fn require_none(&self, missing: &[Step], fix: &str) -> Result<()> {
        for step in missing {
            terminal::say(diff(step).trim_end())?;
        }
        if !missing.is_empty() {
            bail!(
                "{} lacks {} migration(s); run {fix} and commit the new files",
                shown(&self.path),
                missing.len()
            );
        }
        Ok(())
    }
}

fn streams(project: &Project) -> Result<Vec<Stream>> {
    let found = discover(project)?;
    found.warnings.iter().for_each(terminal::warn);
    if found.streams.is_empty() {
        terminal::warn(format_args!(
            "found no `#[derive(PgEvent)]` struct in {}; if they are in another package, \
             pass `--package <NAME>` or `--workspace`",
            project.package_names().join(", ")
        ));
    }
    Ok(found.streams)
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
