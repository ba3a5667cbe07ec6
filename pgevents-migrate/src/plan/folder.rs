//! Reads a migrations folder and adds files to it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::history::History;
use super::numbering::Version;
use super::{Error, Numbering, Plan, Request, Step};
use crate::SCHEMA_VERSION;

/// How to write new files. What is `None` follows the folder's last migration; an empty folder
/// gets timestamps and no down files, as it would from sqlx-cli.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// How to number them.
    pub numbering: Option<Numbering>,
    /// Whether to write `.up.sql` and `.down.sql` pairs.
    pub reversible: Option<bool>,
}

/// A sqlx migrations folder, as it was when read.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    last: Option<Migration>,
    history: History,
}

/// A migration that `sqlx migrate run` would apply.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Migration {
    version: Version,
    path: PathBuf,
    reversible: bool,
}

impl Folder {
    /// Reads the folder. One that does not exist yet is empty.
    ///
    /// # Errors
    ///
    /// If a migration is unreadable, or a generated one is damaged or from a later release.
    pub fn read(path: impl Into<PathBuf>) -> Result<Self, Error> {
        let path = path.into();
        let mut migrations = list(&path).map_err(unreadable(&path))?;
        migrations.sort();
        let mut history = History::default();
        for Migration { path, .. } in &migrations {
            let sql = fs::read_to_string(path).map_err(unreadable(path))?;
            history.replay(&sql).map_err(|cause| Error::Damaged {
                path: path.clone(),
                cause: cause.to_string(),
            })?;
        }
        match history.schema_version {
            Some(found) if found > SCHEMA_VERSION => Err(Error::NewerSchema { found }),
            _ => Ok(Self {
                path,
                last: migrations.pop(),
                history,
            }),
        }
    }

    /// The steps that would make this folder's migrations give what `request` asks for.
    pub fn plan(&self, request: &Request) -> Plan {
        self.history.plan(request)
    }

    /// Writes one migration for each step and returns the new files. Never replaces a file.
    ///
    /// # Errors
    ///
    /// If a file cannot be created. The migrations before it stay, and a later run adds the rest.
    pub fn append(
        self,
        steps: &[Step],
        style: Style,
        now: SystemTime,
    ) -> Result<Vec<PathBuf>, Error> {
        let last = self.last.as_ref().map(|last| last.version);
        let numbering = style.numbering.unwrap_or(Numbering::infer(last));
        let reversible = style.reversible.or(self.last.map(|last| last.reversible));
        let versions = numbering.versions(last, steps.len(), now)?;
        fs::create_dir_all(&self.path).map_err(unwritable(&self.path))?;
        let mut written = Vec::new();
        for (step, version) in steps.iter().zip(versions) {
            let files = match reversible {
                Some(true) => vec![("up.sql", step.up_sql()), ("down.sql", step.down_sql())],
                _ => vec![("sql", step.up_sql())],
            };
            for (suffix, sql) in files {
                let path = self
                    .path
                    .join(format!("{version}_{}.{suffix}", step.description()));
                create(&path, &sql).map_err(unwritable(&path))?;
                written.push(path);
            }
        }
        Ok(written)
    }
}

impl Migration {
    /// Follows sqlx's rule for names: `<version>_<description>[.up|.down].sql`.
    fn at(path: PathBuf) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy();
        let (digits, description) = name.strip_suffix(".sql")?.split_once('_')?;
        let version = Version {
            number: digits.parse().ok()?,
            width: digits.len(),
        };
        let reversible = description.ends_with(".up");
        let applied = !description.ends_with(".down") && path.is_file();
        applied.then_some(Self {
            version,
            path,
            reversible,
        })
    }
}

fn list(folder: &Path) -> io::Result<Vec<Migration>> {
    if !folder.try_exists()? {
        return Ok(Vec::new());
    }
    let entries = fs::read_dir(folder)?.map(|entry| Ok(Migration::at(entry?.path())));
    entries.filter_map(Result::transpose).collect()
}

/// Creates a file whole or not at all: a truncated one would be read back as done.
fn create(path: &Path, sql: &str) -> io::Result<()> {
    let outcome = File::create_new(path)?.write_all(sql.as_bytes());
    outcome.or_else(|error| fs::remove_file(path).and(Err(error)))
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Error {
    |source| Error::Read {
        path: path.to_owned(),
        source,
    }
}

fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> Error {
    |source| Error::Write {
        path: path.to_owned(),
        source,
    }
}
