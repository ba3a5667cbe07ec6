//! Unusual settings on the database change nothing that a reader gets.

use anyhow::{Context, Result, ensure};
use pgevents::{Listener, PgEvent, admin};
use pgevents_testdb::Database;
use pgevents_tests::{install, receive_all, run, take};
use serde_json::json;

const SETTINGS: [&str; 14] = [
    "bytea_output = escape",
    "DateStyle = 'German, DMY'",
    "IntervalStyle = sql_standard",
    "extra_float_digits = -10",
    "TimeZone = 'Pacific/Chatham'",
    "search_path = ''",
    "quote_all_identifiers = on",
    "standard_conforming_strings = off",
    "array_nulls = off",
    "transform_null_equals = on",
    "xmloption = document",
    "row_security = off",
    "plan_cache_mode = force_custom_plan",
    "default_transaction_isolation = 'repeatable read'",
];

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, PgEvent)]
#[pg_event(when = "id > 0")]
struct Samples {
    id: i64,
    bytes: Vec<u8>,
    day: chrono::NaiveDate,
    words: Vec<Option<String>>,
}

const TABLE: &str =
    "CREATE TABLE public.samples (id bigint PRIMARY KEY, bytes bytea, day date, words text[])";

const INSERT: &str = "
    INSERT INTO public.samples
    VALUES (1, decode('00ff', 'hex'), make_date(2024, 2, 3), ARRAY[NULL, 'a' || chr(92) || ')'])";

async fn set(db: &Database, settings: &[&str]) -> Result<()> {
    let alter = format!("ALTER DATABASE {}", db.database_name());
    let changes: String = (settings.iter())
        .map(|setting| format!("{alter} SET {setting};"))
        .collect();
    db.execute(&format!("{alter} RESET ALL; {changes}")).await
}

async fn watch(db: &Database) -> Result<()> {
    let subscribe = "SELECT pgevents.subscribe('c', 'public.samples')";
    db.execute(&format!("{TABLE}; {} {subscribe}", Samples::TRIGGER_SQL))
        .await
}

/// Writes and reads in each way, in sessions that have the database's present settings.
async fn everything_works(db: &Database) -> Result<()> {
    let row = Samples {
        id: 1,
        bytes: vec![0, 255],
        day: "2024-02-03".parse()?,
        words: vec![None, Some("a\\)".to_owned())],
    };
    let pool = db.pool().await?;
    let listener = Listener::connect(&pool).await?;
    let mut live = Samples::events(&listener).await?;
    db.execute(INSERT).await?;
    let mut current = Samples::events(&listener).with_current_rows().await?;
    for stream in [&mut live, &mut current] {
        let event = take(stream, 1).await?.remove(0);
        ensure!(event.row() == Some(&row), "{event:?}");
    }
    listener.close().await;

    run(&pool, "DELETE FROM public.samples").await?;
    let events = receive_all(&pool, "c").await?;
    let expected = json!({"id": 1, "bytes": "\\x00ff", "day": "2024-02-03", "words": row.words});
    ensure!(
        events.len() == 2 && events[0].event["new"] == expected,
        "{events:?}"
    );
    let problems = admin::status(&pool).await?;
    ensure!(problems.is_empty(), "{problems:?}");
    pool.close().await;
    Ok(())
}

#[tokio::test]
async fn each_setting_can_be_made_after_the_install() -> Result<()> {
    let db = Database::fresh().await?.unprivileged().await?;
    install(&db).await?;
    watch(&db).await?;
    for setting in SETTINGS {
        set(&db, &[setting]).await?;
        everything_works(&db).await.context(setting)?;
    }
    Ok(())
}

#[tokio::test]
async fn all_of_them_can_hold_during_the_install_and_be_undone() -> Result<()> {
    let db = Database::fresh().await?.unprivileged().await?;
    set(&db, &SETTINGS).await?;
    db.execute(pgevents::INSTALL_SQL).await?;
    watch(&db).await?;
    everything_works(&db).await.context("with the settings")?;
    set(&db, &[]).await?;
    everything_works(&db).await.context("without them")
}
