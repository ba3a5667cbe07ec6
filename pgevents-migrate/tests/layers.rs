//! The SQL's layout, checked against its source.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use pgevents_migrate::INSTALL_SQL;
use regex::Regex;

/// The folders that define functions. The others hold steps and templates, which run later.
const FOLDERS: [&str; 4] = ["writer", "internal", "client", "api"];

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path];
    }
    fs::read_dir(path)
        .unwrap()
        .flat_map(|entry| files_under(entry.unwrap().path()))
        .collect()
}

/// Each file with its text, in the order of the install script.
fn installed_files() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("sql");
    let mut files: Vec<_> = FOLDERS
        .into_iter()
        .flat_map(|folder| files_under(root.join(folder)))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect();
    files.sort_by_cached_key(|(path, text)| {
        INSTALL_SQL
            .find(text.as_str())
            .unwrap_or_else(|| panic!("{} is not in the install script", path.display()))
    });
    files
}

#[test]
fn a_file_calls_only_its_own_functions_and_earlier_ones() {
    let definition = Regex::new(r"(?m)^CREATE (?:OR REPLACE )?FUNCTION (\w+\.\w+)\(").unwrap();
    let call = Regex::new(r"(pgevents\w*\.\w+)\(").unwrap();
    // A hint may name any function, so comments and quoted text do not count.
    let prose = Regex::new(r"--.*|'[^'\n]*'").unwrap();

    let files = installed_files();
    let mut defined_in = HashMap::new();
    for (place, (_, text)) in files.iter().enumerate() {
        for found in definition.captures_iter(text) {
            defined_in.entry(found[1].to_owned()).or_insert(place);
        }
    }
    assert!(defined_in.contains_key("pgevents.receive"));

    for (place, (path, text)) in files.iter().enumerate() {
        for found in call.captures_iter(&prose.replace_all(text, "")) {
            let is_later = defined_in.get(&found[1]).is_some_and(|at| *at > place);
            assert!(!is_later, "{} calls {}", path.display(), &found[1]);
        }
    }
}
