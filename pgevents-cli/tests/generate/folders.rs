//! New files go where sqlx looks, in the folder's own style.

use pgevents_migrate::{INSTALL_SQL, UNINSTALL_SQL};

use crate::project::{Project, assert_has, row};

#[test]
fn a_second_run_writes_nothing_in_any_style() {
    for (existing, added) in [
        (&["01_t.sql"][..], 2),
        (&["20240101000000_t.sql"], 2),
        (&["0001_t.up.sql", "0001_t.down.sql"], 4),
        (&["20240101000000_t.up.sql", "20240101000000_t.down.sql"], 4),
    ] {
        let project = Project::new(&row("Orders"));
        for name in existing {
            project.write(&format!("migrations/{name}"), "SELECT 1;");
        }
        let names = project.added(&[]);
        assert_eq!(names.len(), added, "{names:?}");
        for name in &names {
            assert_eq!(name.find('_'), existing[0].find('_'), "{name}");
            assert!(name.as_str() > existing[0], "{name}");
        }
        assert!(project.added(&[]).is_empty());
        assert_has(
            &project.generate(&["--check"]).stdout,
            "migrations is up to date",
        );
    }
}

#[test]
fn each_down_file_restores_what_was_there_before() {
    let project = Project::new(&row("Orders"));
    project.write("migrations/1_t.up.sql", "");
    project.generate(&[]);
    project.write("src/main.rs", &row("Orders").replace("id:", "number:"));
    project.generate(&["--unlogged"]);
    project.write("src/main.rs", "");
    project.generate(&["--prune"]);

    let files = project.files("migrations");
    let file = |name: &str| &files[&format!("{name}.sql")];
    assert!(file("2_pgevents_install.up").ends_with(INSTALL_SQL));
    assert!(file("2_pgevents_install.down").ends_with(UNINSTALL_SQL));
    let unwatch = file("6_pgevents_unwatch_public_orders.up");
    assert_has(unwatch, "SELECT pgevents.unwatch('public.orders');");
    assert_eq!(file("3_pgevents_watch_public_orders.down"), unwatch);
    assert_has(
        file("4_pgevents_unlogged.down"),
        "SELECT pgevents.set_unlogged(false);",
    );
    for (down, up) in [("5_pgevents_watch", 3), ("6_pgevents_unwatch", 5)] {
        let up = file(&format!("{up}_pgevents_watch_public_orders.up"));
        assert_eq!(file(&format!("{down}_public_orders.down")), up);
    }
}

#[test]
fn sqlx_toml_sets_the_folder_and_style_and_source_overrides_the_folder() {
    let project = Project::new("");
    let config = "\u{feff}[common]\r\ndatabase-url-var = 'URL'\r\n\
        [migrate]\r\nmigrations-dir = 'db/sql'\r\n\
        [migrate.defaults]\r\nmigration-type = 'reversible'\r\nmigration-versioning = 'sequential'";
    project.write("sqlx.toml", config);
    project.run_in("src", &[], 0);
    project.generate(&["--source", "other"]);
    for folder in ["db/sql", "other"] {
        let names: Vec<_> = project.files(folder).into_keys().collect();
        assert_eq!(
            names,
            [
                "0001_pgevents_install.down.sql",
                "0001_pgevents_install.up.sql"
            ]
        );
    }
    assert!(!project.path("migrations").exists());
}

#[test]
fn a_broken_or_missing_config_is_named() {
    let project = Project::new("");
    assert_has(
        &project.fail(&["--config", "none.toml"]).stderr,
        "cannot read none.toml",
    );
    project.write("sqlx.toml", "[migrate.defaults]\nmigration-type = 'both'");
    let stderr = project.fail(&[]).stderr;
    assert_has(&stderr, "cannot read sqlx.toml");
    assert_has(&stderr, "`simple`, `reversible`");
    project.write("sqlx.toml", "migrate.migrations-dir = ''");
    assert_has(&project.fail(&[]).stderr, "`migrations-dir` is empty");
}

#[test]
fn a_stream_name_cannot_leave_the_folder_or_drive_the_terminal() {
    let name = r#"#[pg_event(name = "../a.down\n\u{1b}[2J\u{9b}'\\$json$")]"#;
    let project = Project::new(&(name.to_owned() + &row("Orders")));
    project.write("migrations/1_t.sql", "");
    let diff = project.fail(&["--check"]).stdout;
    assert!(!diff.contains(['\u{1b}', '\u{9b}']), "{diff:?}");
    assert_eq!(project.added(&[])[1], "3_pgevents_watch_a_down_2j_json.sql");
    assert!(project.added(&[]).is_empty());

    project.write("src/main.rs", "");
    assert_eq!(project.added(&["--prune"]).len(), 1);
    project.rewrite("migrations", |sql| sql.replace('\n', "\r\n"));
    assert!(project.added(&["--prune"]).is_empty());
}
