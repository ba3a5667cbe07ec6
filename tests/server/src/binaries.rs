//! Finds the installed PostgreSQL programs.

use std::env;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

const USUAL_FOLDERS: [&str; 6] = [
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/usr/local/pgsql/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
];

const INSTALL: &str = if cfg!(target_os = "macos") {
    "brew install postgresql@18"
} else {
    "sudo apt-get install -y postgresql"
};

/// A command for one of PostgreSQL's programs, such as `psql` or `pg_dump`, from the same
/// installation as the servers.
pub fn tool(name: &str) -> Result<Command> {
    Ok(Command::new(folder()?.join(name)))
}

/// Passes on a program that only some tests need. If it is missing they should be skipped, and
/// this says so; under `CI` it fails them.
pub fn installed(package: &str, program: Option<PathBuf>) -> Option<PathBuf> {
    if program.is_none() {
        let advice = format!("{package} is not installed");
        assert!(env::var_os("CI").is_none(), "{advice}");
        // The test harness would hide what `eprintln!` prints.
        let _ = writeln!(std::io::stderr(), "skipped: {advice}");
    }
    program
}

/// The folder of programs that an environment variable names, if it is set.
pub(crate) fn named_by(variable: &str) -> Result<Option<PathBuf>> {
    let Some(chosen) = env::var_os(variable).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    let chosen = std::path::absolute(chosen)?;
    ensure!(
        chosen.join("initdb").is_file(),
        "{variable} is {}, which has no initdb; set it to PostgreSQL's bin folder",
        chosen.display()
    );
    Ok(Some(chosen))
}

pub(crate) fn folder() -> Result<PathBuf> {
    if let Some(chosen) = named_by("PGEVENTS_PG_BIN")? {
        return Ok(chosen);
    }
    on_path()
        .into_iter()
        .chain(std::iter::once_with(from_pg_config).flatten())
        .chain(usual_folders())
        // Client-only packages ship some of the programs, but not the server.
        .find(|folder| folder.join("postgres").is_file())
        .with_context(|| {
            format!("no PostgreSQL server is installed; set DATABASE_URL, or run: {INSTALL}")
        })
}

fn on_path() -> Option<PathBuf> {
    let initdb = which::which("initdb").ok()?.canonicalize().ok()?;
    Some(initdb.parent()?.to_owned())
}

fn from_pg_config() -> Option<PathBuf> {
    let output = Command::new("pg_config").arg("--bindir").output().ok()?;
    let folder = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| folder.trim().into())
}

/// Newest version first within each layout.
fn usual_folders() -> impl Iterator<Item = PathBuf> {
    USUAL_FOLDERS
        .into_iter()
        .flat_map(glob::glob)
        .flat_map(|matches| matches.flatten().collect::<Vec<_>>().into_iter().rev())
}
