//! Each `FromRow` attribute, from the struct to its events.

use std::collections::BTreeMap;

use anyhow::Result;
use pgevents::PgEvent;

use crate::mirror::Mirror;

#[derive(Clone, Debug, PartialEq, sqlx::FromRow)]
struct Address {
    street: String,
    city: Option<String>,
}

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, PgEvent)]
#[sqlx(rename_all = "camelCase")]
struct People {
    first_name: String,
    #[sqlx(rename = "last name")]
    surname: String,
    #[sqlx(default)]
    present: i32,
    #[sqlx(default)]
    absent: i32,
    #[sqlx(skip)]
    skipped: Vec<String>,
    #[sqlx(try_from = "i64")]
    age: u8,
    #[sqlx(json)]
    scores: BTreeMap<String, i32>,
    #[sqlx(json(nullable))]
    tags: Option<Vec<String>>,
    #[sqlx(flatten)]
    #[pg_event(columns(street, city))]
    address: Address,
}

#[tokio::test]
async fn every_field_attribute_is_honoured() -> Result<()> {
    let mut m = Mirror::<People>::new(
        r#"CREATE TABLE people ("firstName" text, "last name" text, present integer, skipped text, age bigint,
                                scores json, tags jsonb, street text, city text)"#,
    )
    .await?;
    m.expect(&[
        (
            r#"INSERT INTO people VALUES ('a', 'b', 1, 'c', 2, '{"d": 3}', NULL, 'e', NULL)"#,
            "I",
        ),
        (r#"UPDATE people SET tags = '["f"]'"#, "U"),
        ("UPDATE people SET city = 'g'", "U"),
        ("UPDATE people SET skipped = 'h'", ""),
    ])
    .await?;
    assert_eq!(m.events("UPDATE people SET age = 256").await?, "E");
    Ok(())
}

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, PgEvent)]
#[sqlx(default)]
struct Limits {
    low: i32,
    high: i32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { low: 1, high: 9 }
    }
}

#[tokio::test]
async fn a_structs_default_fills_the_columns_that_the_table_lacks() -> Result<()> {
    let mut m = Mirror::<Limits>::new("CREATE TABLE limits (low integer)").await?;
    m.expect(&[("INSERT INTO limits VALUES (5)", "I")]).await?;
    assert_eq!(m.rows(), [Limits { low: 5, high: 9 }]);
    Ok(())
}
