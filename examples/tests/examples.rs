//! Runs the examples that need only PostgreSQL, and checks their migrations.

use std::process::Command;

use anyhow::Result;
use pgevents::PgEvent;
use pgevents_examples::Order;
use pgevents_testdb::Database;

const QUICKSTART: &str = env!("CARGO_BIN_EXE_quickstart");

fn lines(example: &mut Command) -> Result<Vec<String>> {
    let output = example.output()?;
    assert!(output.status.success(), "{output:?}");
    Ok(String::from_utf8(output.stdout)?
        .lines()
        .map(Into::into)
        .collect())
}

#[test]
fn the_migrations_hold_the_current_sql() {
    let migrator = sqlx::migrate!();
    for sql in [pgevents::INSTALL_SQL, Order::TRIGGER_SQL] {
        assert!(
            migrator
                .iter()
                .any(|file| file.sql.as_str().contains(sql.trim())),
            "in examples/, run: rm migrations/*_pgevents_* && cargo run -p pgevents-cli -- generate"
        );
    }
}

#[test]
fn the_quickstart_prints_the_committed_changes() -> Result<()> {
    assert_eq!(
        lines(&mut Command::new(QUICKSTART))?,
        [
            r#"inserted Order { id: 1, item: "Teapot", cents: 2400, status: Placed }"#,
            r#"inserted Order { id: 2, item: "Mug", cents: 900, status: Placed }"#,
            "updated  order 1: Placed -> Paid",
            r#"deleted  Order { id: 2, item: "Mug", cents: 900, status: Placed }"#,
        ]
    );
    Ok(())
}

#[tokio::test]
async fn the_database_that_the_url_names_is_left_alone() -> Result<()> {
    let db = Database::fresh().await?;
    db.execute("CREATE TABLE orders AS SELECT 'Mug' AS item")
        .await?;
    lines(Command::new(QUICKSTART).env("DATABASE_URL", db.url()))?;

    let sql = "SELECT (SELECT string_agg(item, ',') FROM orders), string_agg(relname, ',') FROM pg_stat_user_tables";
    let found: (String, String) = sqlx::query_as(sql)
        .fetch_one(&mut db.connect().await?)
        .await?;
    assert_eq!(found, ("Mug".into(), "orders".into()));
    Ok(())
}

#[test]
fn the_cache_has_the_earlier_rows_and_then_the_changes() -> Result<()> {
    assert_eq!(
        lines(&mut Command::new(env!("CARGO_BIN_EXE_cache")))?,
        [
            "loaded:",
            r#"  Order { id: 1, item: "Teapot", cents: 2400, status: Placed }"#,
            r#"  Order { id: 2, item: "Mug", cents: 900, status: Placed }"#,
            "after three changes:",
            r#"  Order { id: 1, item: "Teapot", cents: 2400, status: Paid }"#,
            r#"  Order { id: 3, item: "Kettle", cents: 5900, status: Placed }"#,
        ]
    );
    Ok(())
}

#[test]
fn billing_invoices_a_retried_order_once_and_a_dead_letter_never() -> Result<()> {
    assert_eq!(
        lines(&mut Command::new(env!("CARGO_BIN_EXE_billing")))?,
        [
            "order 1, attempt 1: the credit check is busy",
            "order 2, attempt 1: the price is not positive",
            "order 2, attempt 2: the price is not positive",
            "order 2, attempt 3: the price is not positive",
            "invoice for order 1: 5900 cents",
            "invoice for order 3: 2400 cents",
            "dead letter after 3 attempts: the price is not positive",
        ]
    );
    Ok(())
}
