//! Whole structs: what goes to the server, sqlx's attributes, and a `FromRow` written by hand.

#![allow(dead_code, reason = "the fields are compared as they print")]

use anyhow::Result;
use pgevents::PgEvent;
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgRow, PgTypeInfo, PgValueRef};
use sqlx::types::Json;
use sqlx::{ColumnIndex, Decode, FromRow, Postgres, Row, Type};

use crate::oracle::{Cost, FREE, Oracle};

const ONE_TRIP: Cost = Cost {
    trips: 1,
    errors: 0,
};

#[derive(Debug, Type)]
#[sqlx(type_name = "mood", rename_all = "lowercase")]
enum Mood {
    Calm,
    Glad,
}

#[derive(Debug, FromRow, PgEvent)]
struct Moods {
    mood: Option<Mood>,
    history: Vec<Mood>,
}

#[tokio::test]
async fn a_label_goes_to_the_server_once() -> Result<()> {
    let oracle = Oracle::new("CREATE TYPE mood AS ENUM ('calm', 'glad')").await?;
    let columns = "mood mood, history mood[] DEFAULT '{calm,glad}'";
    let mut stream = oracle.follow::<Moods>(columns).await?;
    for labels in ["('calm'), (NULL), ('calm')", "('glad'), ('calm')"] {
        let insert = format!("INSERT INTO moods (mood) VALUES {labels}");
        assert_eq!(oracle.check(&mut stream, &insert).await?, ONE_TRIP);
        assert_eq!(oracle.check(&mut stream, &insert).await?, FREE);
    }
    oracle.db.execute("ALTER TYPE mood ADD VALUE 'sad'").await?;
    for _ in 0..2 {
        let insert = "INSERT INTO moods (mood) VALUES ('calm'), ('sad'), ('glad')";
        assert_eq!(oracle.check(&mut stream, insert).await?.errors, 1);
    }
    Ok(())
}

#[derive(Debug, Type)]
#[sqlx(transparent)]
struct Id(i64);

#[derive(Debug, FromRow, PgEvent)]
struct Mixed {
    id: Id,
    parent: Option<Id>,
    ratio: f64,
    name: String,
}

#[tokio::test]
async fn all_that_a_page_leaves_to_the_server_is_one_query() -> Result<()> {
    let oracle = Oracle::new("").await?;
    let columns = "id bigint, parent bigint, ratio float8, name name";
    let mut stream = oracle.follow::<Mixed>(columns).await?;
    let insert = "INSERT INTO mixed (id, parent, ratio, name)
                  SELECT i, nullif(i % 7, 0), CASE i % 9 WHEN 0 THEN float8 'NaN' ELSE i END, i % 3
                  FROM generate_series(1, 1500) i";
    // The second time, some of the ids are known and the rest are not.
    for _ in 0..2 {
        assert_eq!(oracle.check(&mut stream, insert).await?, ONE_TRIP);
    }
    Ok(())
}

#[derive(Debug, Default, serde::Deserialize)]
struct Extra {
    gift: bool,
}

#[derive(Debug, FromRow, PgEvent)]
#[sqlx(rename_all = "UPPERCASE", default)]
struct Attributes {
    r#type: String,
    #[sqlx(rename = "TYPE")]
    again: Option<String>,
    absent: i32,
    #[sqlx(default)]
    also_absent: i32,
    #[sqlx(skip)]
    skipped: i32,
    #[sqlx(try_from = "i64")]
    age: u8,
    #[sqlx(json)]
    extra: Extra,
    #[sqlx(json(nullable))]
    more: Option<Extra>,
    #[sqlx(json, try_from = "i64")]
    size: u8,
    wrapped: Option<Json<Extra>>,
}

impl Default for Attributes {
    fn default() -> Self {
        Self {
            r#type: String::new(),
            again: None,
            absent: 7,
            also_absent: 8,
            skipped: 9,
            age: 10,
            extra: Extra::default(),
            more: None,
            size: 11,
            wrapped: None,
        }
    }
}

#[tokio::test]
async fn each_attribute_means_what_it_does_to_sqlx() -> Result<()> {
    let oracle = Oracle::new("").await?;
    let columns = r#""TYPE" text DEFAULT 'a', "AGE" bigint DEFAULT 1, "SIZE" json DEFAULT '2',
                     "EXTRA" jsonb DEFAULT '{"gift": true}', "MORE" jsonb, "WRAPPED" json"#;
    let mut stream = oracle.follow::<Attributes>(columns).await?;
    let insert = r#"INSERT INTO attributes ("MORE", "WRAPPED")
                    VALUES (NULL, NULL), ('null', '{"gift":true}'), ('{"gift": false}', NULL)"#;
    assert_eq!(oracle.check(&mut stream, insert).await?, FREE);
    for (column, misfit) in [
        ("TYPE", "NULL"),
        ("AGE", "256"),
        ("SIZE", "'-1'"),
        ("EXTRA", "NULL"),
        ("EXTRA", "'null'"),
        ("MORE", "'{}'"),
        ("WRAPPED", "'null'"),
    ] {
        let insert = format!(
            r#"INSERT INTO attributes ("{column}") VALUES (DEFAULT), ({misfit}), (DEFAULT)"#
        );
        assert_eq!(
            oracle.check(&mut stream, &insert).await?.errors,
            1,
            "{insert}"
        );
    }
    Ok(())
}

/// Panics on 13, however it is decoded.
#[derive(Debug, serde::Deserialize)]
#[serde(from = "i64")]
struct Wary(i64);

impl From<i64> for Wary {
    fn from(number: i64) -> Self {
        assert_ne!(number, 13, "unlucky");
        Self(number)
    }
}

impl Type<Postgres> for Wary {
    fn type_info() -> PgTypeInfo {
        <i64 as Type<Postgres>>::type_info()
    }
}

impl Decode<'_, Postgres> for Wary {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        <i64 as Decode<Postgres>>::decode(value).map(Self::from)
    }
}

#[derive(Debug, FromRow, PgEvent)]
struct Panics {
    decoded: Wary,
    #[sqlx(try_from = "i64")]
    converted: Wary,
    #[sqlx(json)]
    parsed: Wary,
}

#[tokio::test]
async fn a_panic_spoils_only_its_event() -> Result<()> {
    let oracle = Oracle::new("").await?;
    let columns = "decoded bigint, converted bigint, parsed json";
    let mut stream = oracle.follow::<Panics>(columns).await?;
    let insert = "INSERT INTO panics (decoded, converted, parsed)
                  VALUES (13, 1, '1'), (2, 13, '2'), (3, 3, '13'), (4, 4, '4')";
    for _ in 0..2 {
        assert_eq!(oracle.check(&mut stream, insert).await?.errors, 3);
    }
    Ok(())
}

/// Has none of the traits that a derived `FromRow` would ask for.
#[derive(Debug)]
struct Opaque(i64);

impl Type<Postgres> for Opaque {
    fn type_info() -> PgTypeInfo {
        <i64 as Type<Postgres>>::type_info()
    }
}

#[derive(Debug, PgEvent)]
struct Underivable {
    id: Opaque,
    #[sqlx(skip)]
    twice: Opaque,
}

impl FromRow<'_, PgRow> for Underivable {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        let id = row.try_get("id")?;
        Ok(Self {
            id: Opaque(id),
            twice: Opaque(id * 2),
        })
    }
}

/// Declares a struct whose `FromRow`, with this header, adds 1 to its id.
macro_rules! by_hand {
    ($name:ident, $row:ty, $($header:tt)*) => {
        #[derive(Debug, PgEvent)]
        struct $name {
            id: i64,
        }

        $($header)* {
            fn from_row(row: $row) -> sqlx::Result<Self> {
                let id = row.try_get::<i64, _>("id")? + 1;
                Ok(Self { id })
            }
        }
    };
}

by_hand!(ForPgRow, &PgRow, impl FromRow<'_, PgRow> for ForPgRow);
by_hand!(ForPostgres, &'r R,
    impl<'r, R: Row<Database = Postgres>> FromRow<'r, R> for ForPostgres
    where &'r str: ColumnIndex<R>);
by_hand!(ForAnyLifetime, &'r R,
    impl<'r, R: Row> FromRow<'r, R> for ForAnyLifetime
    where &'r str: ColumnIndex<R>, i64: for<'a> Decode<'a, R::Database> + Type<R::Database>);
// This one cannot be told from a derived impl, but it must compile.
by_hand!(ForStaticNames, &'r R,
    impl<'r, R: Row> FromRow<'r, R> for ForStaticNames
    where &'static str: ColumnIndex<R>, i64: Decode<'r, R::Database> + Type<R::Database>);
by_hand!(ForAnyName, &'r R,
    impl<'r, R: Row> FromRow<'r, R> for ForAnyName
    where for<'a> &'a str: ColumnIndex<R>, i64: Decode<'r, R::Database> + Type<R::Database>);

#[tokio::test]
async fn a_from_row_written_by_hand_is_honoured() -> Result<()> {
    async fn check<T: crate::oracle::Row>(oracle: &Oracle) -> Result<()> {
        let mut stream = oracle.follow::<T>("id bigint").await?;
        let insert = format!("INSERT INTO {} (id) VALUES (1), (2)", T::TABLE);
        assert_eq!(oracle.check(&mut stream, &insert).await?, ONE_TRIP);
        Ok(())
    }
    let oracle = Oracle::new("").await?;
    check::<Underivable>(&oracle).await?;
    check::<ForPgRow>(&oracle).await?;
    check::<ForPostgres>(&oracle).await?;
    check::<ForAnyLifetime>(&oracle).await?;
    check::<ForAnyName>(&oracle).await
}

#[derive(Debug, Type)]
#[sqlx(type_name = "xml")]
struct Markup(String);

#[derive(Debug, FromRow, PgEvent)]
struct Pages {
    body: Markup,
    parts: Vec<Markup>,
}

#[tokio::test]
async fn xml_keeps_its_leading_newlines() -> Result<()> {
    let oracle = Oracle::new("").await?;
    let mut stream = oracle.follow::<Pages>("body xml, parts xml[]").await?;
    let insert = r#"INSERT INTO pages (body, parts) SELECT text::xml, ARRAY[text, text]::xml[]
                    FROM unnest(ARRAY['<a/>', E'\n<a/>', E'\n\n<a/>', E'\n\n\n,"\n',
                                      E'<?xml version="1.0"?>\n\n<a/>',
                                      E'<?xml version="1.0" standalone="yes"?>\n\n<a/>']) text"#;
    assert_eq!(oracle.check(&mut stream, insert).await?, ONE_TRIP);
    Ok(())
}
