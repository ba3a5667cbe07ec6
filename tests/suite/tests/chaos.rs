//! Short runs of the `chaos` program.

use std::collections::HashMap;
use std::process::{Command, Output};

use anyhow::Result;

fn chaos(args: &[&str]) -> Result<Output> {
    Ok(Command::new(env!("CARGO_BIN_EXE_chaos"))
        .args(args)
        .output()?)
}

#[test]
fn every_replay_equals_the_table_through_kills_restarts_and_cleanup() -> Result<()> {
    let output = chaos(&["--seed", "1", "--duration", "10s"])?;
    let (report, errors) = (
        String::from_utf8(output.stdout)?,
        String::from_utf8(output.stderr)?,
    );
    assert!(output.status.success(), "{report}{errors}");

    let counts: HashMap<_, _> = report
        .lines()
        .filter_map(|line| line.split_once(": "))
        .collect();
    for what in [
        "events",
        "transactions committed",
        "transactions rolled back",
        "savepoints rolled back",
        "workers killed",
        "backends killed",
        "server restarts",
        "server crashes",
        "cleanups without retention",
        "gaps reported to mirrors",
    ] {
        assert!(
            counts.get(what).is_some_and(|count| *count != "0"),
            "no {what} in:\n{report}"
        );
    }
    Ok(())
}

#[test]
fn the_oracle_catches_a_naive_cursor_skipping_a_late_commit() -> Result<()> {
    let output = chaos(&["--naive-cursor"])?;
    let errors = String::from_utf8(output.stderr)?;
    assert!(!output.status.success());
    let missed_insert = "new: Item { id: -1, value: -2 } } does not follow None";
    assert!(errors.contains(missed_insert), "{errors}");
    Ok(())
}
