//! Which packages are read.

use pgevents_cli::project::Selection;

use crate::project::{Project, assert_has, manifest, row, tables};

/// `app` depends on `models`, which depends on `base`. Only the tests of `app` use `other`.
fn workspace() -> Project {
    let project = Project::empty();
    project.write(
        "Cargo.toml",
        "[workspace]\nresolver = '3'\nmembers = ['crates/*']",
    );
    for (name, dependencies) in [
        (
            "app",
            "dependencies.models.path = '../models'\ndev-dependencies.other.path = '../other'",
        ),
        ("models", "dependencies.base.path = '../base'"),
        ("base", ""),
        ("other", ""),
    ] {
        let manifest = format!("{dependencies}\n{}", manifest(name));
        project.write(&format!("crates/{name}/Cargo.toml"), &manifest);
        project.write(&format!("crates/{name}/src/lib.rs"), &row(name));
    }
    project.write("crates/models/examples/demo.rs", &row("Demo"));
    project
}

#[test]
fn the_root_means_every_member_and_a_member_means_what_it_links() {
    let project = workspace();
    let found = |selection, directory| tables(&project.discover(selection, directory));
    let all = "app base demo models other";
    assert_eq!(found(Selection::default(), "."), all);
    assert_eq!(found(Selection::default(), "crates/app"), "app base models");
    assert_eq!(
        found(
            Selection {
                workspace: true,
                ..Selection::default()
            },
            "crates/app"
        ),
        all
    );
    let package = vec!["app".into(), "other".into()];
    assert_eq!(
        found(
            Selection {
                package,
                ..Selection::default()
            },
            "."
        ),
        "app other"
    );
}

#[test]
fn a_second_folder_is_not_started_beside_a_members() {
    let project = workspace();
    project.write("crates/app/migrations/1_t.sql", "");
    assert_has(&project.fail(&[]).stderr, "--source crates/app/migrations");
    project.run_in("crates/app", &[], 0);
    assert_eq!(project.files("crates/app/migrations").len(), 5);
    assert!(!project.path("migrations").exists());
}

#[test]
fn a_wrong_package_or_manifest_is_named() {
    let project = workspace();
    assert_has(
        &project.fail(&["-p", "ap"]).stderr,
        "no package \"ap\"; choose from app",
    );
    let stderr = project.fail(&["--manifest-path", "none/Cargo.toml"]).stderr;
    assert_has(&stderr, "cannot load none/Cargo.toml");
}
