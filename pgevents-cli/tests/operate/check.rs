//! `pgevents check`, and the real sqlx-cli on generated files.

use std::process::Command;

use pgevents_testdb::Database;
use sqlx::migrate::Migrator;

use crate::binary::{Run, pgevents};
use crate::project::{Output, Project, assert_has, row};
use crate::shop::Shop;

fn project() -> Project {
    let project = Project::new(&row("Orders"));
    let table = "CREATE TABLE orders (id bigint PRIMARY KEY, note text);";
    project.write("migrations/1_orders.up.sql", table);
    project.write("migrations/1_orders.down.sql", "DROP TABLE orders;");
    project
}

fn add_field(project: &Project, field: &str) {
    let source = row("Orders").replace("id: i64", &format!("id: i64, {field}: String"));
    project.write("src/main.rs", &source);
}

#[track_caller]
fn check(project: &Project, args: &[&str], status: i32) -> Output {
    let mut command = pgevents(&["check"]);
    command
        .args(args)
        .current_dir(project.path(""))
        .exits(status)
}

#[test]
fn with_no_database_it_checks_the_migrations() {
    let project = project();
    assert_has(&check(&project, &[], 1).stderr, "run `pgevents generate`");
    assert_eq!(project.files("migrations").len(), 2);
    project.generate(&[]);
    assert_has(&check(&project, &[], 0).stderr, "no database was checked");

    project.write(".env", "DATABASE_URL='unclosed\n");
    assert_has(&check(&project, &[], 1).stderr, "cannot read .env");
    check(&project, &["--offline"], 0);
    add_field(&project, "note");
    assert_has(&check(&project, &["--offline"], 1).stdout, "+    \"note\"");
}

#[tokio::test]
async fn with_a_database_it_checks_table_columns_grant_and_triggers() {
    let (project, shop) = (
        project(),
        Shop::empty(Database::fresh().await.unwrap()).await,
    );
    let url = ["-D", shop.db.url()];
    project.generate(&[]);
    assert_has(&check(&project, &url, 1).stderr, "not installed");
    let migrator = Migrator::new(project.path("migrations")).await.unwrap();
    migrator.run(&shop.pool).await.unwrap();
    assert_has(&check(&project, &url, 0).stdout, "`Orders` fits");

    let reader = shop.db.role().await.unwrap();
    let refusal = check(&project, &["-D", reader.url()], 1).stdout;
    shop.sql(refusal.split_once("run: ").unwrap().1).await;
    check(&project, &["-D", reader.url()], 0);

    shop.sql("ALTER TABLE orders DISABLE TRIGGER USER").await;
    let output = check(&project, &url, 1);
    assert_has(&output.stdout, "src/main.rs:2:");
    assert_has(&output.stdout, "is disabled");
    shop.sql("ALTER TABLE orders ENABLE TRIGGER USER").await;
    check(&project, &url, 0);
    assert!(shop.holds("NOT EXISTS (SELECT FROM pgevents.outbox)").await);

    for (field, fault) in [
        ("note", "do not capture column note"),
        ("nite", "has no column nite"),
    ] {
        add_field(&project, field);
        project.generate(&[]);
        assert_has(&check(&project, &url, 1).stdout, fault);
    }
    shop.sql("DROP TABLE orders").await;
    assert_has(&check(&project, &url, 1).stdout, "does not exist");
}

#[tokio::test]
async fn sqlx_cli_applies_and_reverts_the_generated_files() {
    if pgevents_testdb::installed("sqlx-cli", which::which("sqlx").ok()).is_none() {
        return;
    }
    let (project, shop) = (
        project(),
        Shop::empty(Database::fresh().await.unwrap()).await,
    );
    project.write(".env", &format!("DATABASE_URL={}\n", shop.db.url()));
    let migrate = |args: &[&str]| {
        let mut sqlx = Command::new("sqlx");
        sqlx.env_remove("DATABASE_URL")
            .current_dir(project.path(""));
        sqlx.arg("migrate").args(args).exits(0);
    };
    project.generate(&[]);
    migrate(&["run"]);
    add_field(&project, "note");
    project.generate(&[]);
    check(&project, &[], 1);
    migrate(&["run"]);
    check(&project, &[], 0);

    migrate(&["revert"]);
    assert_has(
        &check(&project, &[], 1).stdout,
        "do not capture column note",
    );
    migrate(&["revert", "--target-version", "1"]);
    assert!(shop.holds("to_regnamespace('pgevents') IS NULL").await);
    shop.sql("INSERT INTO orders VALUES (1)").await;
    migrate(&["run"]);
    check(&project, &[], 0);
}
