//! A Cargo project in a temporary directory.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use pgevents_cli::discover::{Discovery, discover};
use pgevents_cli::project::Selection;
use tempfile::TempDir;

pub struct Project(TempDir);

/// What a run of the binary printed.
pub struct Output {
    pub stdout: String,
    pub stderr: String,
}

/// A struct that watches the table of its name.
pub fn row(name: &str) -> String {
    format!("#[derive(sqlx::FromRow, PgEvent)]\nstruct {name} {{ id: i64 }}\n")
}

pub fn manifest(name: &str) -> String {
    format!("[package]\nname = \"{name}\"\nversion = \"0.1.0\"\nedition = \"2024\"\n")
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

impl Project {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A binary-only crate.
    pub fn new(main: &str) -> Self {
        let project = Self::empty();
        project.write("Cargo.toml", &(manifest("app") + "[workspace]\n"));
        project.write("src/main.rs", main);
        project
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// The name and text of every file in a folder.
    pub fn files(&self, folder: &str) -> BTreeMap<String, String> {
        let entries = fs::read_dir(self.path(folder)).unwrap().map(Result::unwrap);
        let file = |entry: fs::DirEntry| {
            let text = fs::read_to_string(entry.path()).unwrap();
            (entry.file_name().into_string().unwrap(), text)
        };
        entries.map(file).collect()
    }

    /// Rewrites every file in a folder.
    pub fn rewrite(&self, folder: &str, change: impl Fn(&str) -> String) {
        for (name, text) in self.files(folder) {
            self.write(&format!("{folder}/{name}"), &change(&text));
        }
    }

    #[track_caller]
    pub fn run_in(&self, directory: &str, args: &[&str], status: i32) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pgevents"));
        command
            .current_dir(self.path(directory))
            .arg("generate")
            .args(args);
        let output = command.output().unwrap();
        let stdout = String::from_utf8(output.stdout).unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{stdout}{stderr}");
        Output { stdout, stderr }
    }

    #[track_caller]
    pub fn generate(&self, args: &[&str]) -> Output {
        self.run_in(".", args, 0)
    }

    #[track_caller]
    pub fn fail(&self, args: &[&str]) -> Output {
        self.run_in(".", args, 1)
    }

    /// Generates, checks that the old migrations are byte-identical, and names the new ones.
    #[track_caller]
    pub fn added(&self, args: &[&str]) -> Vec<String> {
        fs::create_dir_all(self.path("migrations")).unwrap();
        let before = self.files("migrations");
        self.generate(args);
        let (old, new): (BTreeMap<_, _>, BTreeMap<_, _>) = self
            .files("migrations")
            .into_iter()
            .partition(|(name, _)| before.contains_key(name));
        assert_eq!(old, before);
        new.into_keys().collect()
    }

    pub fn discover(&self, selection: Selection, directory: &str) -> Discovery {
        let manifest_path = Some(self.path(directory).join("Cargo.toml"));
        let selection = Selection {
            manifest_path,
            ..selection
        };
        discover(&pgevents_cli::project::Project::locate(&selection).unwrap()).unwrap()
    }
}

/// The tables that were found, joined by spaces.
pub fn tables(found: &Discovery) -> String {
    let tables: Vec<_> = found
        .streams
        .iter()
        .map(|stream| &*stream.definition.table)
        .collect();
    tables.join(" ")
}
