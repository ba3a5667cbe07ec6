//! PostgreSQL reads back exactly the text that was quoted.

use pgevents_migrate::{Definition, Operation, quote_ident, quote_literal};
use pgevents_testdb::Database;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Column, PgConnection, Row};

/// At most 60 bytes, and rich in the characters that mean something to a SQL lexer.
const AWKWARD: &str = r#"(['"\\$;.\n\r nE/*-]|[^\x00]){1,15}"#;

fn samples<S: Strategy>(strategy: S) -> Vec<S::Value> {
    let mut runner = TestRunner::deterministic();
    let sample = |_| strategy.new_tree(&mut runner).unwrap().current();
    (0..500).map(sample).collect()
}

async fn fetch(connection: &mut PgConnection, sql: String) -> PgRow {
    sqlx::raw_sql(AssertSqlSafe(sql))
        .fetch_one(connection)
        .await
        .unwrap()
}

#[tokio::test]
async fn a_literal_keeps_its_value_under_either_string_syntax() {
    let database = Database::fresh().await.unwrap();
    let mut connection = database.connect().await.unwrap();
    for setting in ["on", "off"] {
        let set = format!("SELECT set_config('standard_conforming_strings', '{setting}', false)");
        fetch(&mut connection, set).await;
        for text in samples(AWKWARD).into_iter().chain([String::new()]) {
            let literal = quote_literal(&text);
            assert!(!literal.contains(['\n', '\r']), "{literal:?}");
            let row = fetch(&mut connection, format!("SELECT {literal}::text")).await;
            assert_eq!(row.get::<String, _>(0), text, "{setting}: {literal}");
        }
    }
}

#[tokio::test]
async fn an_identifier_keeps_its_spelling() {
    let database = Database::fresh().await.unwrap();
    let mut connection = database.connect().await.unwrap();
    for name in samples(AWKWARD) {
        let row = fetch(
            &mut connection,
            format!("SELECT 1 AS {}", quote_ident(&name)),
        )
        .await;
        assert_eq!(row.column(0).name(), name);
    }
}

#[tokio::test]
async fn no_text_in_a_definition_can_end_its_dollar_quotes() {
    let database = Database::fresh().await.unwrap();
    let mut connection = database.connect().await.unwrap();
    let echo = "CREATE SCHEMA pgevents;
        CREATE FUNCTION pgevents.watch(jsonb) RETURNS text RETURN $1::text";
    database.execute(echo).await.unwrap();
    for text in samples(AWKWARD) {
        let definition = Definition {
            stream: format!("{text}$json$); --"),
            schema: text.clone(),
            table: text.clone(),
            columns: vec![text.clone()],
            optional: Vec::new(),
            key: Vec::new(),
            on: Operation::ALL.into(),
            update_of: Vec::new(),
            when: Some(text),
            packed: false,
            bypass_row_security: false,
        };
        let row = fetch(&mut connection, definition.trigger_sql()).await;
        let received: Definition = serde_json::from_str(row.get(0)).unwrap();
        assert_eq!(received, definition);
    }
}

#[test]
fn two_tables_never_share_a_default_stream_name() {
    let mut tables = std::collections::HashMap::new();
    for table in samples((r#"[a."]{1,3}"#, r#"[a."]{1,3}"#)) {
        let stream = Definition::default_stream(&table.0, &table.1);
        assert_eq!(tables.entry(stream).or_insert(table.clone()), &table);
    }
    assert_eq!(Definition::default_stream("a.b", "c"), r#""a.b".c"#);
}
