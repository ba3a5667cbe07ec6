//! Short runs of the `operations` program.

use std::process::Command;

use anyhow::Result;

/// Whether the run passed, and all that it printed.
fn operations(args: &[&str]) -> Result<(bool, String)> {
    let output = Command::new(env!("CARGO_BIN_EXE_operations"))
        .args(args)
        .output()?;
    Ok((
        output.status.success(),
        String::from_utf8([output.stdout, output.stderr].concat())?,
    ))
}

#[test]
fn random_operations_leave_every_ledger_exact() -> Result<()> {
    let (passed, report) = operations(&["--seed", "1", "--operations", "30"])?;
    assert!(passed, "{report}");
    let counts = report
        .lines()
        .filter_map(|line| line.strip_prefix("operation ")?.split_once(": "));
    assert_eq!(
        counts
            .map(|(_, count)| count.parse::<u32>())
            .sum::<Result<u32, _>>()?,
        30
    );
    Ok(())
}

#[test]
fn the_oracle_catches_version_1() -> Result<()> {
    let (passed, report) = operations(&["--seed", "1", "--operations", "30", "--release", "v1"])?;
    assert!(!passed, "{report}");
    assert!(report.contains("at operation"), "{report}");
    Ok(())
}
