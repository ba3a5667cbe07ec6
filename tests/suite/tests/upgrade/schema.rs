//! The SQL changes only with its version, and every way to a version gives the same schema.

use std::path::Path;

use anyhow::Result;
use pgevents::INSTALL_SQL;
use pgevents_migrate::SCHEMA_VERSION;
use pgevents_testdb::Database;
use pgevents_tests::releases::V1_INSTALL_SQL;
use pgevents_tests::{
    EACH_KIND, assert_recorded, assert_same_text, installed, major_version, run, texts,
};
use sha2::{Digest, Sha256};

use crate::v1::{schema_dump, upgrade};

fn hash_line(sql: &str) -> String {
    format!("{}\n", hex::encode(Sha256::digest(sql)))
}

#[test]
fn the_sql_changes_only_with_its_version() -> Result<()> {
    let folder = format!("releases/v{SCHEMA_VERSION}");
    let raise = "raise SCHEMA_VERSION: a database that has this version never gets the change.";
    let frozen = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("{folder}/install.sql"));
    if frozen.try_exists()? {
        let advice = format!("Version {SCHEMA_VERSION} is released, so {raise}");
        assert_same_text(&std::fs::read_to_string(frozen)?, INSTALL_SQL, &advice)?;
    }
    assert_recorded(
        &format!("{folder}/install.sha256"),
        &hash_line(INSTALL_SQL),
        &format!("Record it only while version {SCHEMA_VERSION} is unreleased. Otherwise {raise}"),
    )
}

#[test]
fn the_frozen_version_1_is_as_it_was_released() {
    let released = include_str!("../../releases/v1/install.sha256");
    assert_eq!(hash_line(V1_INSTALL_SQL), released);
}

/// Builds a database in both ways, with `before` run ahead of the first install and `after` it.
async fn fresh_equals_upgraded(before: &str, after: &str) -> Result<()> {
    let build = async |script| {
        let db = Database::fresh().await?.unprivileged().await?;
        for sql in [before, script, after] {
            db.execute(sql).await?;
        }
        anyhow::Ok(db)
    };
    let (fresh, upgraded) = tokio::try_join!(build(INSTALL_SQL), build(V1_INSTALL_SQL))?;
    upgrade(&upgraded).await?;
    let expected = schema_dump(&fresh)?;
    let advice = "The upgraded schema (+) differs from a fresh one (-).";
    assert_same_text(&expected, &schema_dump(&upgraded)?, advice)?;

    upgrade(&upgraded).await?;
    let advice = "Running the script again changed the schema.";
    assert_same_text(&expected, &schema_dump(&upgraded)?, advice)
}

#[tokio::test]
async fn an_empty_schema_is_the_same_fresh_or_upgraded() -> Result<()> {
    fresh_equals_upgraded("", "").await
}

#[tokio::test]
async fn streams_of_each_kind_are_the_same_fresh_or_upgraded() -> Result<()> {
    fresh_equals_upgraded("", EACH_KIND).await
}

#[tokio::test]
async fn generous_default_privileges_give_the_same_grants_fresh_or_upgraded() -> Result<()> {
    let grants = ["TABLES", "SEQUENCES", "FUNCTIONS", "TYPES", "SCHEMAS"]
        .map(|kind| format!("ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO PUBLIC;"));
    fresh_equals_upgraded(&grants.concat(), EACH_KIND).await
}

#[tokio::test]
async fn status_and_repair_know_every_index_that_the_migrations_make() -> Result<()> {
    let (_db, pool) = installed().await?;
    let made = "SELECT relname::text FROM pg_class
                WHERE relnamespace = 'pgevents'::regnamespace AND relkind = 'i' ORDER BY relname";
    let known = "SELECT name FROM pgevents_internal.required_indexes() ORDER BY name::name";
    assert_eq!(texts(&pool, known).await?, texts(&pool, made).await?);
    Ok(())
}

/// Each major version prints expressions in its own way, so the snapshot is of one.
const SNAPSHOT_SERVER: i32 = 15;

const GENERATED: &str = r"
    SELECT definition FROM (
        SELECT split_part(tgname, '_', 2), tgname::text, pg_get_triggerdef(oid, true) || E';\n'
        FROM pg_trigger WHERE tgname ~ '^pgevents_\d+_' AND tgparentid = 0
        UNION ALL
        SELECT substring(proname FROM '\d+$'), oid::regprocedure::text, pg_get_functiondef(oid)
        FROM pg_proc WHERE pronamespace = 'pgevents'::regnamespace AND proname ~ '_\d+$'
    ) generated (stream, name, definition)
    ORDER BY stream::integer, name";

#[tokio::test]
async fn generated_triggers_and_functions_match_the_snapshot() -> Result<()> {
    let (_db, pool) = installed().await?;
    if major_version(&pool).await? != SNAPSHOT_SERVER {
        eprintln!("skipped: the snapshot is of PostgreSQL {SNAPSHOT_SERVER}");
        return Ok(());
    }
    run(&pool, EACH_KIND).await?;
    assert_recorded(
        "tests/upgrade/generated.snapshot",
        &texts(&pool, GENERATED).await?.join("\n"),
        "Check that each difference is meant: this code runs in every write to a watched table.",
    )
}
