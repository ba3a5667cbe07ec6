//! sqlx applies and reverts the generated files on a real PostgreSQL.

use pgevents_testdb::Database;
use sqlx::PgPool;
use sqlx::migrate::Migrator;

use crate::project::{Project, row};

/// Whether the `pgevents` schema exists, and whether `orders` has triggers.
async fn installed(pool: &PgPool) -> (bool, bool) {
    let sql = "SELECT to_regnamespace('pgevents') IS NOT NULL,
        EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'orders'::regclass)";
    sqlx::query_as(sql).fetch_one(pool).await.unwrap()
}

#[tokio::test]
async fn a_folder_applies_and_reverts_step_by_step() {
    let project = Project::new(&row("Orders"));
    let table = "CREATE TABLE orders (id bigint PRIMARY KEY, note text);";
    project.write("migrations/1_orders.up.sql", table);
    project.write("migrations/1_orders.down.sql", "DROP TABLE orders;");
    project.generate(&[]);
    project.write(
        "src/main.rs",
        &row("Orders").replace("id: i64", "id: i64, note: String"),
    );
    project.generate(&["--unlogged"]);
    project.write("src/main.rs", "");
    project.generate(&["--prune"]);

    let database = Database::fresh().await.unwrap();
    let pool = database.pool().await.unwrap();
    let migrator = Migrator::new(project.path("migrations")).await.unwrap();
    migrator.run(&pool).await.unwrap();
    assert_eq!(installed(&pool).await, (true, false));
    for version in (1..=5).rev() {
        migrator.undo(&pool, version).await.unwrap();
        assert_eq!(
            installed(&pool).await,
            (version >= 2, version >= 3),
            "at {version}"
        );
        let write = sqlx::query("INSERT INTO orders VALUES ($1)").bind(version);
        write.execute(&pool).await.unwrap();
    }
}
