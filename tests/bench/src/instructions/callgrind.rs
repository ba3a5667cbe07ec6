//! Running statements in a single-user backend under callgrind.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use pgevents_testdb::{Server, tool};

use crate::preload::Preload;

/// Callgrind writes out its count, and starts again from zero, on entering this C function.
const MARKER_FUNCTION: &str = "pg_sleep";

pub fn is_installed() -> bool {
    Command::new("valgrind").arg("--version").output().is_ok()
}

/// A cluster whose server is stopped, so that one backend at a time can have its files.
pub struct SingleUser {
    data: PathBuf,
    clock: Preload,
    _server: Server,
}

impl SingleUser {
    pub async fn take_over(mut server: Server) -> Result<Self> {
        let data: String = sqlx::query_scalar("SHOW data_directory")
            .fetch_one(&mut server.superuser().connect().await?)
            .await?;
        server.stop()?;
        Ok(Self {
            data: data.into(),
            clock: Preload::compile("slow_clock", include_str!("slow_clock.c"))?,
            _server: server,
        })
    }

    /// The instructions that each section takes. All run in one backend, in order, and each
    /// statement in a transaction of its own.
    pub fn count(&self, database: &str, sections: &[Vec<String>]) -> Result<Vec<f64>> {
        let folder = tempfile::tempdir()?;
        let owner = fs::metadata(&self.data)?;
        chown(folder.path(), Some(owner.uid()), Some(owner.gid()))?;
        let input = folder.path().join("input.sql");
        fs::write(&input, script(sections))?;

        let output = Command::new("valgrind")
            .args(["--quiet", "--tool=callgrind", "--callgrind-out-file=counts"])
            .arg(format!("--dump-before={MARKER_FUNCTION}"))
            .arg(tool("postgres")?.get_program())
            .args(["--single", "-j", "-F", "-c", "exit_on_error=on", "-D"])
            .arg(&self.data)
            .arg(database)
            .env("LD_PRELOAD", self.clock.path())
            .env("LC_ALL", "C")
            .current_dir(folder.path())
            .uid(owner.uid())
            .gid(owner.gid())
            .stdin(File::open(input)?)
            .output()?;
        let log = String::from_utf8_lossy(&output.stderr);
        // The loader only warns about a library that it cannot preload.
        ensure!(
            output.status.success() && !log.contains("LD_PRELOAD"),
            "the backend failed:\n{log}"
        );
        (1..=sections.len())
            .map(|dump| total(&folder.path().join(format!("counts.{dump}"))))
            .collect()
    }
}

/// With `-j`, a statement ends at a semicolon that is followed by an empty line.
fn script(sections: &[Vec<String>]) -> String {
    let marker = format!("SELECT {MARKER_FUNCTION}(0)");
    sections
        .iter()
        .flat_map(|statements| statements.iter().chain([&marker]))
        .map(|statement| format!("{statement};\n\n"))
        .collect()
}

fn total(dump: &Path) -> Result<f64> {
    let text = fs::read_to_string(dump)
        .with_context(|| format!("callgrind did not write {}", dump.display()))?;
    let total = text.lines().find_map(|line| line.strip_prefix("totals:"));
    Ok(total.context("callgrind gave no total")?.trim().parse()?)
}
