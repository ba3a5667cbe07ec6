//! Each parser against the server, on seeded random values and on extremes.

use std::sync::Arc;

use anyhow::Result;
use fastrand::Rng;
use pgevents::PgEvent;
use pgevents_migrate::quote_literal;
use pgevents_tests::{next, take};
use sqlx::AssertSqlSafe;
use sqlx::types::chrono::{DateTime, FixedOffset, Local, Utc};
use sqlx::types::{BigDecimal, Json};

use crate::oracle::{FREE, Oracle, Row, from_row, next_outcome};
use crate::support::run;
use crate::values::*;

/// Settings under which capture keeps the writer's own way of printing.
const WRITERS: [&str; 3] = [
    "SET LOCAL TimeZone = UTC",
    "SET LOCAL TimeZone = 'America/St_Johns'; SET LOCAL bytea_output = escape",
    "SET LOCAL TimeZone = 'Asia/Kolkata'; SET LOCAL extra_float_digits = 3",
];

/// Inserts that give each value a row by itself and a row in an array.
fn inserts<T: Row>(sql_type: &str, text: &str) -> [String; 2] {
    let (table, value) = (T::TABLE, format!("{}::{sql_type}", quote_literal(text)));
    [
        format!("INSERT INTO {table} (value) VALUES ({value});"),
        format!("INSERT INTO {table} (list) VALUES (ARRAY[{value}, NULL, {value}]);"),
    ]
}

async fn equals_query_as<T: Row>(oracle: &Oracle, sql_type: &str, values: &Values) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    let columns = format!("value {sql_type}, list {sql_type}[]");
    let mut stream = oracle.follow::<T>(&columns).await?;
    for settings in WRITERS {
        let texts = (0..60).map(|_| (values.ordinary)(&mut rng));
        let sql: String = texts
            .flat_map(|text| inserts::<T>(sql_type, &text))
            .collect();
        let cost = oracle
            .check(&mut stream, &format!("{settings}; {sql}"))
            .await?;
        assert_eq!(cost, FREE, "{}: {settings}", T::TABLE);
    }

    let arrays = ODD_ARRAYS.map(|text| {
        format!(
            "INSERT INTO {} (list) VALUES ({});",
            T::TABLE,
            quote_literal(text)
        )
    });
    let odd = values
        .odd
        .iter()
        .flat_map(|text| inserts::<T>(sql_type, text));
    let if_valid = |insert| format!("BEGIN {insert} EXCEPTION WHEN data_exception THEN END;");
    let sql: String = odd.chain(arrays).map(if_valid).collect();
    for settings in &WRITERS[..2] {
        let sql = format!("{settings}; DO $$ BEGIN {sql} END $$");
        let cost = oracle.check(&mut stream, &sql).await?;
        assert!(cost.errors > 0, "sqlx refuses an array of two dimensions");
    }
    Ok(())
}

/// Pairs of texts for the columns `value` and `list`: the server's own, and near misses.
async fn any_texts(
    oracle: &Oracle,
    sql_type: &str,
    values: &Values,
) -> Result<Vec<[Option<String>; 2]>> {
    let mut rng = Rng::with_seed(2);
    let ordinary: Vec<_> = (0..30).map(|_| (values.ordinary)(&mut rng)).collect();
    let print = format!(
        "SELECT concat(value::{sql_type}), concat(ARRAY[value::{sql_type}]) FROM unnest($1) value"
    );
    let print = sqlx::query_as::<_, (String, String)>(AssertSqlSafe(print));
    let mut texts = Vec::new();
    for (value, list) in print.bind(ordinary).fetch_all(&oracle.pool).await? {
        texts.push([Some(mutate(&mut rng, &value)), None]);
        texts.push([None, Some(mutate(&mut rng, &list))]);
    }
    texts.extend(
        values
            .odd
            .iter()
            .map(|text| [Some((*text).to_owned()), None]),
    );
    texts.extend(ODD_ARRAYS.map(|text| [None, Some(text.to_owned())]));
    Ok(texts)
}

/// Events from when the columns were `text` must give what a cast gives, or fail as it does.
async fn equals_a_cast<T: Row>(oracle: &Oracle, sql_type: &str, values: &Values) -> Result<()> {
    let (table, pool) = (T::TABLE, &oracle.pool);
    let retype = |to: &str, list: &str| {
        format!(
            "TRUNCATE {table}; SELECT pgevents.alter_table('{table}',
                 'ALTER value TYPE {to} USING NULL, ALTER list TYPE {list} USING NULL')"
        )
    };
    let mut raw = oracle.listener.text_events(T::STREAM).await?;
    run(pool, &retype("text", "text")).await?;
    let start = take(&mut raw, 1).await?[0].position();
    drop(raw);
    let texts = any_texts(oracle, sql_type, values).await?;
    let column = |index: usize| texts.iter().map(|pair| &pair[index]).collect::<Vec<_>>();
    let insert = format!("INSERT INTO {table} (value, list) SELECT unnest($1), unnest($2)");
    let insert = sqlx::query(AssertSqlSafe(insert));
    insert.bind(column(0)).bind(column(1)).execute(pool).await?;
    run(pool, &retype(sql_type, &format!("{sql_type}[]"))).await?;

    let mut stream = T::events(&oracle.listener).after(start).await?;
    let cast = format!("SELECT $1::{sql_type} AS value, $2::{sql_type}[] AS list");
    for [value, list] in &texts {
        let row = sqlx::query(AssertSqlSafe(&*cast)).bind(value).bind(list);
        let row = row.fetch_one(pool).await.ok();
        let expected = row.and_then(|row| from_row::<T>(&row).ok());
        let found = next_outcome(&mut stream).await?.ok();
        assert_eq!(found, expected, "{table}: {value:?} {list:?}");
    }
    assert!(next(&mut stream).await??.row().is_none());
    Ok(())
}

/// A test for each family of values, with a table for each pair of Rust and SQL types.
macro_rules! families {
    ($($test:ident($values:expr) { $($name:ident: $rust:ty = $sql:literal,)* })*) => {$(
        #[tokio::test]
        async fn $test() -> Result<()> {
            let oracle = Oracle::new("").await?;
            $(
                #[derive(Debug, sqlx::FromRow, PgEvent)]
                #[allow(dead_code, reason = "the fields are compared as they print")]
                struct $name {
                    value: Option<$rust>,
                    list: Option<Vec<Option<$rust>>>,
                }
                equals_query_as::<$name>(&oracle, $sql, &$values).await?;
                equals_a_cast::<$name>(&oracle, $sql, &$values).await?;
            )*
            Ok(())
        }
    )*};
}

families! {
    integers(INTEGERS) {
        Shorts: i16 = "smallint",
        Ints: i32 = "integer",
        Longs: i64 = "bigint",
    }
    floats(FLOATS) {
        Singles: f32 = "real",
        Doubles: f64 = "float8",
    }
    booleans(BOOLEANS) {
        Flags: bool = "boolean",
    }
    texts(TEXTS) {
        Strings: String = "text",
        Boxes: Box<str> = "varchar",
        Padded: String = "bpchar",
    }
    bytes(BYTES) {
        Blobs: Vec<u8> = "bytea",
    }
    uuids(UUIDS) {
        Tokens: uuid::Uuid = "uuid",
    }
    documents(DOCUMENTS) {
        Plain: serde_json::Value = "json",
        Parsed: serde_json::Value = "jsonb",
        Raw: Json<Box<serde_json::value::RawValue>> = "jsonb",
    }
    decimals(DECIMALS) {
        Small: rust_decimal::Decimal = "numeric",
        Big: BigDecimal = "numeric",
    }
    dates(DATES) {
        ChronoDates: chrono::NaiveDate = "date",
        TimeDates: time::Date = "date",
    }
    clocks(CLOCKS) {
        ChronoClocks: chrono::NaiveTime = "time",
        TimeClocks: time::Time = "time",
    }
    timestamps(TIMESTAMPS) {
        ChronoStamps: chrono::NaiveDateTime = "timestamp",
        TimeStamps: time::PrimitiveDateTime = "timestamp",
        ChronoMoments: DateTime<Utc> = "timestamptz",
        TimeMoments: time::OffsetDateTime = "timestamptz",
    }
}

#[derive(Debug, sqlx::FromRow, PgEvent)]
#[allow(dead_code, reason = "the fields are compared as they print")]
struct Variants {
    shared: Arc<str>,
    borrowed: std::borrow::Cow<'static, str>,
    boxed: Box<i32>,
    slice: Box<[u8]>,
    digest: [u8; 2],
    pair: [i32; 2],
    fixed: DateTime<FixedOffset>,
    local: DateTime<Local>,
}

#[tokio::test]
async fn other_forms_of_the_types_are_parsed_too() -> Result<()> {
    let oracle = Oracle::new("CREATE DOMAIN positive AS integer CHECK (VALUE > 0)").await?;
    let columns = "shared char(3) DEFAULT 'a', borrowed text DEFAULT 'b', boxed positive DEFAULT 1,
                   slice bytea DEFAULT 'c', digest bytea DEFAULT 'de', pair integer[] DEFAULT '{1,2}',
                   fixed timestamptz DEFAULT now(), local timestamptz DEFAULT now()";
    let mut stream = oracle.follow::<Variants>(columns).await?;
    let insert = format!("{}; INSERT INTO variants DEFAULT VALUES", WRITERS[2]);
    assert_eq!(oracle.check(&mut stream, &insert).await?, FREE);
    let misfits = "INSERT INTO variants (digest, pair, boxed)
                   VALUES ('d', DEFAULT, 1), (DEFAULT, '{1}', 1), (DEFAULT, '{1,NULL}', 1),
                          (DEFAULT, DEFAULT, NULL)";
    assert_eq!(oracle.check(&mut stream, misfits).await?.errors, 4);
    Ok(())
}
