//! In SQL, an event's row is what `to_jsonb` gives.

use anyhow::Result;
use pgevents_migrate::quote_ident;
use pgevents_tests::{installed, receive_all, run, scalar};
use serde_json::{Value, json};
use sqlx::PgPool;

/// Watches these columns of the table `things`, and subscribes `c`.
async fn watch(pool: &PgPool, columns: &[&str]) -> Result<()> {
    let definition = json!({
        "stream": "things", "schema": "public", "table": "things", "columns": columns, "on": ["insert"]
    });
    let sql =
        format!("SELECT pgevents.watch('{definition}'); SELECT pgevents.subscribe('c', 'things')");
    run(pool, &sql).await
}

/// Checks that the events since the last call give the table's rows.
async fn assert_as_to_jsonb(pool: &PgPool, context: &str) -> Result<()> {
    let table: Value = scalar(pool, "SELECT jsonb_agg(things.*) FROM things").await?;
    let events = receive_all(pool, "c").await?;
    let rows: Value = events
        .iter()
        .map(|event| event.event["new"].clone())
        .collect();
    assert_eq!(rows, table, "{context}");
    run(pool, "DELETE FROM things").await
}

#[tokio::test]
async fn a_column_can_have_any_name() -> Result<()> {
    let names = "record records r f f1 o h i u data event typed name type value old new ordinality";
    let names: Vec<_> = names.split(' ').collect();
    let columns: Vec<_> = (names.iter().zip(1..))
        .map(|(name, value)| format!("{} integer DEFAULT {value}", quote_ident(name)))
        .collect();
    let (_db, pool) = installed().await?;
    run(
        &pool,
        &format!("CREATE TABLE things ({})", columns.join(", ")),
    )
    .await?;
    watch(&pool, &names).await?;
    run(&pool, "INSERT INTO things DEFAULT VALUES").await?;
    assert_as_to_jsonb(&pool, "").await
}

#[tokio::test]
async fn values_keep_their_form_when_a_type_is_renamed_or_moved() -> Result<()> {
    const INSERT: &str = r#"
        INSERT INTO things VALUES (
            false, 'calm', '{calm,NULL}', 1, '{{1,2},{3,4}}', '(2024-02-03,t,"{calm}",5)',
            '{"(2024-02-03,f,,)"}')"#;
    let (_db, pool) = installed().await?;
    let types = "
        CREATE SCHEMA other;
        CREATE TYPE mood AS ENUM ('calm');
        CREATE DOMAIN positive AS integer CHECK (VALUE > 0);
        CREATE TYPE visit AS (day date, paid boolean, moods mood[], guests positive);
        CREATE TABLE things (
            flag boolean, mood mood, moods mood[], count positive, counts positive[], visit visit,
            visits visit[])";
    run(&pool, types).await?;
    let columns = [
        "flag", "mood", "moods", "count", "counts", "visit", "visits",
    ];
    watch(&pool, &columns).await?;
    for change in [
        "",
        "ALTER TYPE mood RENAME TO feeling",
        "CREATE TYPE mood AS (unrelated integer)",
        "ALTER DOMAIN positive RENAME TO natural_number",
        "ALTER TYPE visit RENAME TO stay",
        "ALTER TYPE feeling SET SCHEMA other; ALTER TYPE stay SET SCHEMA other",
        "ALTER SCHEMA other RENAME TO another",
    ] {
        for sql in [INSERT, change, INSERT] {
            run(&pool, sql).await?;
        }
        assert_as_to_jsonb(&pool, change).await?;
    }
    Ok(())
}
