//! New migrations sort after the old ones, in the folder's own numbering.

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use pgevents_migrate::plan::{Error, Folder, Step, Style};

/// The versions of two migrations added at 2024-03-01 00:00:01 UTC to a folder of `existing`.
fn versions(existing: &[&str]) -> Result<Vec<String>, Error> {
    let directory = tempfile::tempdir().unwrap();
    for name in existing {
        fs::write(directory.path().join(name), "").unwrap();
    }
    let now = UNIX_EPOCH + Duration::from_secs(1_709_251_201);
    let steps = [Step::Install, Step::SetUnlogged(true)];
    let files = Folder::read(directory.path())?.append(&steps, Style::default(), now)?;
    let names = files
        .iter()
        .map(|file| file.file_name().unwrap().to_str().unwrap());
    Ok(names
        .map(|name| name.split('_').next().unwrap().to_owned())
        .collect())
}

#[test]
fn counts_go_on_at_the_same_width() {
    assert_eq!(versions(&["001_a.sql"]).unwrap(), ["002", "003"]);
    assert_eq!(
        versions(&["0010_a.sql", "0020_b.sql"]).unwrap(),
        ["0021", "0022"]
    );
    assert_eq!(versions(&["9_a.sql", "10_b.sql"]).unwrap(), ["11", "12"]);
    assert_eq!(versions(&["98_a.sql"]).unwrap(), ["99", "100"]);
}

#[test]
fn timestamps_end_at_the_present() {
    let expected = ["20240229235959", "20240301000001"];
    for existing in [&[][..], &["20230101120000_a.sql"], &["20230101_a.sql"]] {
        assert_eq!(versions(existing).unwrap(), expected);
    }
}

#[test]
fn timestamps_follow_one_from_the_future_without_looking_sequential() {
    let found = versions(&["20990101000000_a.sql"]).unwrap();
    assert_eq!(found, ["20990101000002", "20990101000004"]);
}

#[test]
fn files_that_sqlx_would_not_apply_set_no_style() {
    let existing = [
        "1_a.sql",
        "7_notes.md",
        "8_b.sql.bak",
        "9_c.down.sql",
        "seed.sql",
    ];
    assert_eq!(versions(&existing).unwrap(), ["2", "3"]);
}

#[test]
fn the_largest_version_is_an_error_rather_than_an_overflow() {
    let error = versions(&["9223372036854775807_a.sql"]).unwrap_err();
    assert!(matches!(error, Error::VersionsExhausted { last: i64::MAX }));
}
