//! What a project pays at build time: `pgevents generate` and the derive.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

const WITH_EVENTS: &str = "sqlx::FromRow, pgevents::PgEvent";

/// Generates the migrations of `structs` structs into an empty folder.
pub fn generate(structs: i64) -> Result<Duration> {
    let (project, program) = (project()?, cli()?);
    write_source(project.path(), structs, WITH_EVENTS)?;
    let generate = |args: &[&str]| {
        run(Command::new(&program)
            .arg("generate")
            .args(args)
            .current_dir(&project))
    };
    let elapsed = timed(|| generate(&[]))?;

    let mut triggers = 0;
    for file in fs::read_dir(project.path().join("migrations"))? {
        triggers += fs::read_to_string(file?.path())?
            .matches("\"stream\": \"public.table")
            .count();
    }
    ensure!(
        triggers == usize::try_from(structs)?,
        "{structs} structs gave {triggers} triggers"
    );
    generate(&["--check"])?;
    Ok(elapsed)
}

/// Type-checks `structs` structs that derive `FromRow` and `PgEvent`.
pub fn derive(structs: i64) -> Result<Duration> {
    check(structs, WITH_EVENTS)
}

/// The same without `PgEvent`, for comparison.
pub fn derive_baseline(structs: i64) -> Result<Duration> {
    check(structs, "sqlx::FromRow")
}

fn check(structs: i64, derives: &str) -> Result<Duration> {
    let project = project()?;
    let mut cargo = Command::new("cargo");
    cargo
        .args(["check", "--offline"])
        .env("CARGO_TARGET_DIR", workspace().join("target/bench-project"))
        .env("CARGO_INCREMENTAL", "0")
        .current_dir(&project);
    // The first run builds the dependencies.
    run(&mut cargo)?;
    write_source(project.path(), structs, derives)?;
    timed(|| run(&mut cargo))
}

/// An empty crate outside the workspace, with the workspace's versions of every dependency.
fn project() -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    let manifest = format!(
        include_str!("project.toml"),
        pgevents = workspace().join("pgevents")
    );
    fs::write(folder.path().join("Cargo.toml"), manifest)?;
    fs::copy(
        workspace().join("Cargo.lock"),
        folder.path().join("Cargo.lock"),
    )?;
    fs::write(folder.path().join("lib.rs"), "")?;
    Ok(folder)
}

fn write_source(project: &Path, structs: i64, derives: &str) -> Result<()> {
    const FIELDS: &str = "pub id: i64, pub quantity: i32, pub email: String, pub status: String, \
                          pub total: f64, pub tags: Vec<String>, pub gift: bool, pub note: Option<String>";
    let source: Vec<_> = (0..structs)
        .map(|n| format!("#[derive({derives})]\npub struct Table{n} {{ {FIELDS} }}"))
        .collect();
    Ok(fs::write(project.join("lib.rs"), source.join("\n"))?)
}

/// Builds the `pgevents` binary beside this one, with the same optimisation.
fn cli() -> Result<PathBuf> {
    let profile = if cfg!(debug_assertions) {
        "dev"
    } else {
        "release"
    };
    let mut cargo = Command::new("cargo");
    run(cargo
        .args(["build", "--package", "pgevents-cli", "--profile", profile])
        .current_dir(workspace()))?;
    Ok(env::current_exe()?.with_file_name("pgevents"))
}

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed())
}

fn run(command: &mut Command) -> Result<()> {
    let Output { status, stderr, .. } = command
        .output()
        .with_context(|| format!("cannot run {command:?}"))?;
    ensure!(
        status.success(),
        "{command:?} failed:\n{}",
        String::from_utf8_lossy(&stderr)
    );
    Ok(())
}
