//! What is written depends on what the generated files already say.

use pgevents_migrate::SCHEMA_VERSION;

use crate::project::{Project, assert_has, row};

const WATCH: &str = "3_pgevents_watch_public_orders.sql";

/// A project whose `Orders` and `Users` have their migrations, numbered up to 4.
fn generated() -> Project {
    let project = Project::new(&(row("Orders") + &row("Users")));
    project.write("migrations/1_t.sql", "");
    assert_eq!(project.added(&[]).len(), 3);
    project
}

fn add_a_field(project: &Project) {
    let orders = row("Orders").replace("id: i64", "id: i64, note: String");
    project.write("src/main.rs", &(orders + &row("Users")));
}

#[test]
fn a_changed_struct_gives_one_new_file() {
    let project = generated();
    add_a_field(&project);
    assert_eq!(project.added(&[]), ["5_pgevents_watch_public_orders.sql"]);
    assert!(project.added(&[]).is_empty());
}

#[test]
fn a_change_that_leaves_the_definition_alone_gives_none() {
    let project = generated();
    let renamed = row("Order").replace("i64", "OrderId");
    let source = format!("{} #[pg_event(table = \"orders\")] {renamed}", row("Users"));
    project.write("src/main.rs", &source);
    assert!(project.added(&[]).is_empty());
}

#[test]
fn check_fails_with_a_diff_and_writes_nothing() {
    let project = generated();
    let before = project.files("migrations");
    add_a_field(&project);
    let output = project.fail(&["--check"]);
    assert_has(&output.stdout, "-    \"id\"\n+    \"id\",\n+    \"note\"\n");
    assert_has(&output.stdout, "pgevents_watch_public_orders");
    assert_has(&output.stderr, "without `--check`");
    assert_eq!(project.files("migrations"), before);

    let fresh = Project::new(&row("Orders"));
    assert_has(&fresh.fail(&["--check"]).stdout, "INSTALL_SQL");
    assert!(!fresh.path("migrations").exists());
}

#[test]
fn a_struct_that_is_gone_is_reported_and_dropped_only_when_asked() {
    let project = generated();
    project.write("src/main.rs", &row("Orders"));
    assert!(project.added(&[]).is_empty());
    let warning = project.generate(&["--check"]).stderr;
    assert_has(&warning, "\"public.users\"");
    assert_has(&warning, "--prune");
    project.fail(&["--check", "--prune"]);

    assert_eq!(
        project.added(&["--prune"]),
        ["5_pgevents_unwatch_public_users.sql"]
    );
    assert_eq!(project.generate(&[]).stderr, "");
    project.write("src/main.rs", &(row("Orders") + &row("Users")));
    assert_eq!(project.added(&[]), ["6_pgevents_watch_public_users.sql"]);
}

#[test]
fn a_crlf_checkout_with_byte_order_marks_is_up_to_date() {
    let when = "#[pg_event(when = r\"id > 0\n AND id < 9\")]\n";
    let project = Project::new(&(when.to_owned() + &row("Orders")));
    project.generate(&["--unlogged"]);
    for folder in ["src", "migrations"] {
        project.rewrite(folder, |text| {
            format!("\u{feff}{}", text.replace('\n', "\r\n"))
        });
    }
    assert!(project.added(&["--unlogged"]).is_empty());
    project.rewrite("migrations", |sql| sql.replace('\n', ""));
    assert!(
        project.added(&["--unlogged"]).is_empty(),
        "CR alone ends a line of SQL"
    );
}

#[test]
fn reformatted_and_squashed_migrations_are_still_read() {
    let project = generated();
    let all: String = project.files("migrations").into_values().collect();
    std::fs::remove_dir_all(project.path("migrations")).unwrap();
    let all = all.replace("SELECT pgevents.watch(", "select\n\tPGEVENTS.WATCH (\n");
    project.write(
        "migrations/1_squashed.sql",
        &format!("-- no-transaction\n{all}"),
    );
    assert!(project.added(&[]).is_empty());
}

#[test]
fn statements_in_comments_and_hand_written_files_do_not_count() {
    let project = generated();
    project.write(
        "migrations/5_mine.sql",
        "SELECT pgevents.unwatch('public.users');",
    );
    let watch = &project.files("migrations")[WATCH];
    project.write(&format!("migrations/{WATCH}"), &format!("/*\n{watch}*/"));
    assert_eq!(project.added(&[]), ["6_pgevents_watch_public_orders.sql"]);
}

#[test]
fn a_damaged_generated_file_is_named() {
    let project = generated();
    project.rewrite("migrations", |sql| sql.replace("\"orders\"", "orders"));
    let stderr = project.fail(&[]).stderr;
    assert_has(&stderr, WATCH);
    assert_has(&stderr, "restore it");
}

#[test]
fn the_schema_is_installed_again_only_over_an_older_version() {
    let holding = |version: i32| {
        let project = generated();
        let mark = |version| format!("schema version: {version}\n");
        project.rewrite("migrations", |sql| {
            sql.replace(&mark(SCHEMA_VERSION), &mark(version))
        });
        project
    };
    let older = holding(SCHEMA_VERSION - 1);
    assert_eq!(
        older.added(&[]),
        [format!("5_pgevents_upgrade_to_v{SCHEMA_VERSION}.sql")]
    );
    assert!(older.added(&[]).is_empty());
    assert_has(
        &holding(SCHEMA_VERSION + 1).fail(&[]).stderr,
        "upgrade pgevents-cli",
    );
}

#[test]
fn the_outbox_is_switched_only_when_it_differs() {
    let project = generated();
    assert!(project.added(&["--logged"]).is_empty());
    assert_eq!(project.added(&["--unlogged"]), ["5_pgevents_unlogged.sql"]);
    assert!(project.added(&["--unlogged"]).is_empty());
    assert!(project.added(&[]).is_empty());
    assert_eq!(project.added(&["--logged"]), ["6_pgevents_logged.sql"]);
}

#[test]
fn five_hundred_structs_get_a_migration_each() {
    let project = Project::new(&(0..500).map(|n| row(&format!("T{n}"))).collect::<String>());
    assert_eq!(project.added(&[]).len(), 501);
    assert!(project.added(&[]).is_empty());
}
