//! A setup error names its cause, and its fix works.

use anyhow::{Context, Result};
use pgevents::{Listener, PgEvent};
use pgevents_testdb::Database;
use pgevents_tests::{Fixture, Item, assert_refused, install, setup_error, take};

use crate::mirror::ITEMS;

/// The SQL that ends the fix of the error that `T` gets, whose cause must say `words`.
pub async fn sql_fix<T: PgEvent>(listener: &Listener, words: &str) -> Result<String> {
    let (cause, fix) = setup_error(T::events(listener).await).context(words.to_owned())?;
    assert!(cause.contains(words), "{cause:?} lacks {words:?}");
    Ok(fix[fix.find("SELECT pgevents.").context(fix.clone())?..].to_owned())
}

#[tokio::test]
async fn a_missing_or_newer_schema_is_named() -> Result<()> {
    let db = Database::fresh().await?;
    let pool = db.pool().await?;
    let (cause, fix) = setup_error(Listener::connect(&pool).await)?;
    assert!(cause.contains("not installed") && fix.contains("sqlx migrate run"));

    install(&db).await?;
    db.execute(
        "CREATE OR REPLACE FUNCTION pgevents.version() RETURNS integer LANGUAGE sql RETURN 99;
         CREATE OR REPLACE FUNCTION pgevents.oldest_client() RETURNS integer LANGUAGE sql RETURN 99",
    )
    .await?;
    let (cause, fix) = setup_error(Listener::connect(&pool).await)?;
    assert!(cause.contains("version 99") && fix.contains("Upgrade"));
    assert_refused(
        db.execute(pgevents::INSTALL_SQL).await,
        "newer than this script",
    );
    Ok(())
}

#[tokio::test]
async fn a_missing_table_or_column_is_named() -> Result<()> {
    let fixture = Fixture::new().await?;
    for (ddl, words, advice) in [
        ("", "table public.items does not exist", "#[pg_event(schema"),
        (
            "CREATE TABLE items (id bigint)",
            "has no column value",
            "#[sqlx(rename",
        ),
    ] {
        fixture.sql(ddl).await?;
        let (cause, fix) = setup_error(Item::events(&fixture.listener).await)?;
        assert!(
            cause.contains(words) && fix.contains(advice),
            "{cause} {fix}"
        );
        assert_refused(fixture.sql(Item::TRIGGER_SQL).await, words);
    }
    let view = "DROP TABLE items; CREATE VIEW items AS SELECT 1 AS id, 2 AS value";
    assert_refused(fixture.watch::<Item>(view).await, "not a permanent table");
    Ok(())
}

#[derive(sqlx::FromRow, PgEvent, PartialEq)]
#[pg_event(table = "it's")]
struct Mistyped {
    #[sqlx(rename = "o'clock")]
    hour: i64,
}

#[tokio::test]
async fn a_column_of_another_type_is_named_with_the_sql_that_changes_it() -> Result<()> {
    let fixture = Fixture::new().await?;
    fixture
        .watch::<Mistyped>(r#"CREATE TABLE "it's" ("o'clock" integer)"#)
        .await?;
    let sql = sql_fix::<Mistyped>(
        &fixture.listener,
        "is integer, which sqlx does not decode as i64",
    )
    .await?;
    fixture.sql(&sql.replace("...", "bigint")).await?;
    let _stream = Mistyped::events(&fixture.listener).await?;
    Ok(())
}

#[tokio::test]
async fn the_sql_in_the_error_puts_any_trigger_right() -> Result<()> {
    let fixture = Fixture::new().await?;
    let watch = |change: &str| {
        format!(
            "SELECT pgevents.watch($${}$$::jsonb || '{change}')",
            Item::DEFINITION
        )
    };
    for (damage, words) in [
        (ITEMS, "has no triggers"),
        (
            "ALTER TABLE items DISABLE TRIGGER pgevents_1_update",
            "is disabled",
        ),
        (
            "ALTER TABLE items ENABLE REPLICA TRIGGER pgevents_1_insert",
            "is disabled",
        ),
        ("DROP TRIGGER pgevents_1_delete ON items", "delete trigger"),
        (
            "ALTER TRIGGER pgevents_1_insert ON items RENAME TO mine",
            "insert trigger",
        ),
        (
            "CREATE OR REPLACE TRIGGER pgevents_1_insert AFTER INSERT ON items EXECUTE FUNCTION pgevents.never_called()",
            "was altered",
        ),
        (
            "ALTER FUNCTION pgevents.capture_1(pgevents.seal[], record) SECURITY INVOKER",
            "was altered",
        ),
        (
            &watch(r#"{"columns": ["id"]}"#),
            "do not capture column value",
        ),
        ("SELECT pgevents.unwatch('public.items')", "has no triggers"),
        (
            &format!("ALTER TABLE items RENAME TO former; {ITEMS}"),
            "watches public.former",
        ),
    ] {
        fixture.sql(damage).await?;
        let sql = sql_fix::<Item>(&fixture.listener, words).await?;
        fixture.sql(&sql).await?;
        let mut stream = Item::events(&fixture.listener).await?;
        fixture
            .sql("INSERT INTO items VALUES (1); DELETE FROM items")
            .await?;
        let events = take(&mut stream, 2).await.context(damage.to_owned())?;
        assert_eq!(events[1].action(), pgevents::Action::Delete, "{damage}");
    }
    Ok(())
}
