//! Comparing long texts, with each other and with files that are checked in.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use similar::TextDiff;

/// Fails with `advice` and the lines that differ, if any do.
pub fn assert_same_text(expected: &str, found: &str, advice: &str) -> Result<()> {
    ensure!(
        expected == found,
        "{advice}\n{}",
        TextDiff::from_lines(expected, found).unified_diff()
    );
    Ok(())
}

/// Checks that `file`, a path within this package, holds `text`. With `PGEVENTS_RECORD=1` it
/// writes the file instead. `when_to_record` tells whoever sees the failure what to check first.
pub fn assert_recorded(file: &str, text: &str, when_to_record: &str) -> Result<()> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    if env::var_os("PGEVENTS_RECORD").is_some_and(|value| value == "1") {
        fs::create_dir_all(path.parent().context("the file has no folder")?)?;
        return Ok(fs::write(path, text)?);
    }
    let advice = format!(
        "{file} is out of date. {when_to_record} To record it, run this test with PGEVENTS_RECORD=1."
    );
    let recorded = fs::read_to_string(path).with_context(|| advice.clone())?;
    assert_same_text(&recorded, text, &advice)
}
