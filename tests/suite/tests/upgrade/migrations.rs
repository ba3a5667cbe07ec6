//! A migrations folder of version 1, with what this release adds to it, under sqlx.

use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;
use pgevents::admin;
use pgevents_migrate::SCHEMA_VERSION;
use pgevents_migrate::plan::{Folder, Request, Step, Style};
use pgevents_testdb::Database;
use pgevents_tests::releases::{Layout, write_v1_migrations};
use pgevents_tests::{receive_all, run, summaries, texts};
use sqlx::PgPool;
use sqlx::migrate::Migrator;

use crate::v1::version;

const SUBSCRIBE: &str = "SELECT pgevents.subscribe('c', 'public.orders')";
const ORDER: &str = "INSERT INTO orders (item, cents) VALUES ('tea', 450)";

/// Adds the upgrade, which must be all that the folder lacks.
async fn with_upgrade(path: &Path) -> Result<Migrator> {
    let folder = Folder::read(path)?;
    let steps = folder.plan(&Request::default()).steps;
    assert_eq!(steps, [Step::Upgrade]);
    folder.append(&steps, Style::default(), SystemTime::now())?;
    assert_eq!(Folder::read(path)?.plan(&Request::default()).steps, []);
    Ok(Migrator::new(path).await?)
}

async fn assert_working(db: &Database, pool: &PgPool, expected: &[&str]) -> Result<()> {
    assert_eq!(version(db).await?, SCHEMA_VERSION);
    run(pool, &format!("{SUBSCRIBE}; {ORDER}")).await?;
    assert_eq!(summaries(&receive_all(pool, "c").await?), expected);
    assert_eq!(admin::status(pool).await?, []);
    Ok(())
}

async fn v1_project(layout: Layout) -> Result<(tempfile::TempDir, Database, PgPool)> {
    let folder = tempfile::tempdir()?;
    write_v1_migrations(folder.path(), layout)?;
    let db = Database::fresh().await?.unprivileged().await?;
    let pool = db.pool().await?;
    Ok((folder, db, pool))
}

#[tokio::test]
async fn the_whole_folder_builds_a_fresh_database() -> Result<()> {
    let (folder, db, pool) = v1_project(Layout::Simple).await?;
    with_upgrade(folder.path()).await?.run(&pool).await?;
    assert_working(&db, &pool, &["insert 1"]).await
}

#[tokio::test]
async fn the_added_file_upgrades_a_database_that_the_folder_built() -> Result<()> {
    let (folder, db, pool) = v1_project(Layout::Simple).await?;
    Migrator::new(folder.path()).await?.run(&pool).await?;
    run(&pool, &format!("{SUBSCRIBE}; {ORDER}")).await?;
    with_upgrade(folder.path()).await?.run(&pool).await?;
    assert_working(&db, &pool, &["insert 1", "insert 2"]).await
}

#[tokio::test]
async fn a_reversible_folder_reverts_to_nothing_and_runs_again() -> Result<()> {
    const LAST_OF_V1: i64 = 3;
    let (folder, db, pool) = v1_project(Layout::Reversible).await?;
    let migrator = with_upgrade(folder.path()).await?;
    migrator.run(&pool).await?;
    assert_working(&db, &pool, &["insert 1"]).await?;

    migrator.undo(&pool, LAST_OF_V1).await?;
    run(&pool, ORDER).await?;
    migrator.run(&pool).await?;
    assert_working(&db, &pool, &["insert 2", "insert 3"]).await?;

    migrator.undo(&pool, 0).await?;
    let schemas = "SELECT nspname::text FROM pg_namespace WHERE nspname ~ '^pgevents'";
    assert_eq!(texts(&pool, schemas).await?, [""; 0]);
    migrator.run(&pool).await?;
    assert_working(&db, &pool, &["insert 1"]).await
}
