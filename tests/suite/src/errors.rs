//! Checks on refusals.

use anyhow::{Result, bail};
use pgevents::Error;

/// The cause and the fix of a setup error.
pub fn setup_error<T>(result: pgevents::Result<T>) -> Result<(String, String)> {
    match result {
        Err(Error::Setup { cause, fix, .. }) => Ok((cause, fix)),
        Err(other) => bail!("not a setup error: {other}"),
        Ok(_) => bail!("it was not refused"),
    }
}

/// Checks that SQL failed, and said `words`.
#[track_caller]
pub fn assert_refused(result: Result<()>, words: &str) {
    let said = format!("{:#}", result.expect_err(words));
    assert!(said.contains(words), "{said:?} lacks {words:?}");
}
