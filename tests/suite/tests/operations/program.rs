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

/// Version 1 cannot load a dump of the shop at all, which takes no oracle to see. The rest that is
/// left out depends on the server, and would change what the seed draws.
const LEFT_OUT: &str =
    "restore,restore-older-dump,pg-upgrade,subscription,pg-createsubscriber,pg-repack,pg-partman";

#[test]
fn the_oracle_catches_version_1() -> Result<()> {
    for (seed, finding) in [
        ("2", "it got a gap in Visits, although nothing was missed"),
        ("3", "`status` is healthy, although the database is damaged"),
    ] {
        let (passed, report) =
            operations(&["--release", "v1", "--seed", seed, "--without", LEFT_OUT])?;
        assert!(!passed && report.contains(finding), "{report}");
    }
    Ok(())
}
