//! For the tests that need a program beside PostgreSQL.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

/// Only a hang takes this long.
pub const DEADLINE: Duration = Duration::from_secs(180);

/// Passes on a program that was found. A missing one skips the test, or fails it under `CI`.
pub fn installed(package: &str, program: Option<PathBuf>) -> Option<PathBuf> {
    if program.is_none() {
        let advice = format!("{package} is not installed; run: sudo apt-get install -y {package}");
        assert!(std::env::var_os("CI").is_none(), "{advice}");
        // The test harness would hide what `eprintln!` prints.
        let _ = writeln!(std::io::stderr(), "skipped: {advice}");
    }
    program
}
