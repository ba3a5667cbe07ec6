//! The crate's layout, checked against its source.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Each module may import only from those before it.
const LAYERS: [&str; 17] = [
    "event",
    "model",
    "error",
    "task",
    "telemetry",
    "db",
    "protocol",
    "decode",
    "setup",
    "shared",
    "stream",
    "consumer",
    "schedule",
    "listener",
    "admin",
    "table",
    "send",
];

/// Users implement these, and their methods are the way in, so any layer may name them.
const PUBLIC_TRAITS: [&str; 2] = ["PgEvent", "PgMessage"];

/// What only `protocol` may hold: SQL text, binds and the names of columns.
const SIGNS_OF_SQL: [&str; 12] = [
    "SELECT ",
    "INSERT ",
    "UPDATE ",
    "DELETE ",
    "SAVEPOINT",
    "pg_catalog",
    "sqlx::query(",
    "query_as",
    "query_scalar",
    "raw_sql",
    ".bind(",
    ".try_get",
];

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(name)
}

/// The code of a file, or of all under a folder, without comments.
fn code(path: &Path) -> String {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries.map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let lines = text.split_inclusive('\n');
    lines
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect()
}

/// The code of each module of the crate's root.
fn modules() -> BTreeMap<String, String> {
    let paths = fs::read_dir(source(""))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let named = paths.map(|path| {
        (
            path.file_stem().unwrap().to_string_lossy().into_owned(),
            code(&path),
        )
    });
    named.filter(|(name, _)| name != "lib").collect()
}

fn first_word(text: &str) -> &str {
    let mut words = text
        .trim_start()
        .split(|c: char| !c.is_alphanumeric() && c != '_');
    words.next().unwrap_or_default()
}

/// The names that `path` begins with: `a` for `a::b`, and `a` and `c` for `{a::b, c}`.
fn first_names(path: &str) -> Vec<&str> {
    match path.strip_prefix('{').and_then(|list| list.split_once('}')) {
        Some((list, _)) => list
            .split(',')
            .map(first_word)
            .filter(|name| !name.is_empty())
            .collect(),
        None => vec![first_word(path)],
    }
}

#[test]
fn imports_run_one_way() {
    let root = code(&source("lib.rs"));
    let mut home = BTreeMap::from(LAYERS.map(|module| (module, module)));
    for (module, names) in root
        .split("\npub use ")
        .skip(1)
        .filter_map(|path| path.split_once("::"))
    {
        home.extend(first_names(names).into_iter().map(|name| (name, module)));
    }
    let layer = |module: &str| {
        let found = LAYERS.iter().position(|layer| *layer == module);
        found.unwrap_or_else(|| panic!("{module} has no place among the layers"))
    };
    for (module, code) in modules() {
        let own = layer(&module);
        let names = code.split("crate::").skip(1).flat_map(first_names);
        for name in names.filter(|name| !PUBLIC_TRAITS.contains(name)) {
            assert!(
                layer(home[name]) <= own,
                "{module} imports {name}, from a later layer"
            );
        }
    }
}

#[test]
fn only_the_protocol_holds_sql() {
    let mut modules = modules();
    assert!(
        modules
            .remove("protocol")
            .unwrap()
            .contains(SIGNS_OF_SQL[0])
    );
    for (module, code) in modules {
        for sign in SIGNS_OF_SQL {
            assert!(!code.contains(sign), "{module} holds {sign:?}");
        }
    }
}
