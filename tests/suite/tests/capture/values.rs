//! An event's row is what `query_as` returns.

use anyhow::{Context, Result};
use pgevents::{Error, PgEvent};
use pgevents_tests::take;
use rust_decimal::Decimal;
use sqlx::postgres::types::{PgCiText, PgInterval, PgMoney, PgPoint, PgRange};

use crate::mirror::{Mirror, Row};

#[derive(Clone, Debug, PartialEq, sqlx::Type)]
#[sqlx(type_name = "mood", rename_all = "lowercase")]
enum Mood {
    Calm,
    Glad,
}

#[derive(Clone, Debug, PartialEq, sqlx::Type)]
#[sqlx(type_name = "visit")]
struct Visit {
    place: Option<String>,
    day: chrono::NaiveDate,
}

both_ways! {
    samples(table = "samples") {
        id: i64,
        amount: Option<Decimal>,
        single: Option<f32>,
        double: Option<f64>,
        document: Option<serde_json::Value>,
        words: Option<Vec<Option<String>>>,
        bytes: Option<Vec<u8>>,
        padded: Option<String>,
        mood: Option<Mood>,
        moods: Option<Vec<Mood>>,
        positive: Option<i32>,
        visit: Option<Visit>,
        span: Option<PgRange<chrono::DateTime<chrono::Utc>>>,
        wait: Option<PgInterval>,
        note: Option<String>,
        day: Option<time::Date>,
        local: Option<chrono::NaiveDateTime>,
        moment: Option<time::OffsetDateTime>,
        clock: Option<chrono::NaiveTime>,
        price: Option<PgMoney>,
        token: Option<uuid::Uuid>,
        flag: Option<bool>,
    }
    every_type_equals_query_as_whatever_the_writers_settings,
}

const SAMPLES: &str = "
    CREATE TYPE mood AS ENUM ('calm', 'glad');
    CREATE TYPE visit AS (place text, day date);
    CREATE DOMAIN positive AS integer CHECK (VALUE > 0);
    CREATE TABLE samples (
        id bigint PRIMARY KEY, amount numeric, single real, double float8, document jsonb, words text[], bytes bytea,
        padded char(5), mood mood, moods mood[], positive positive, visit visit, span tstzrange, wait interval,
        note text, day date, local timestamp, moment timestamptz, clock time, price money, token uuid, flag boolean)";

const SAMPLE: &str = r#"
    INSERT INTO samples VALUES (
        9223372036854775807, 12345678901234567890.123456789, 1.2345678, 0.1::float8 + 0.2, 'null',
        ARRAY['a,b', NULL, 'NULL', '', '"\'], '\x00ff5c22', 'ab', 'glad', '{calm,glad}', 1, ('Zoë, "(x)"', '2024-02-03'),
        '[2024-02-03 04:05:06.789+00,)', '-1 year -2 days -03:04:05.678', E'日本語 🦀 \\ ") \n', '2024-02-03',
        '2024-02-03 04:05:06.000007', '1890-02-03 04:05:06+00', '23:59:59.999999', 1234.56, gen_random_uuid(), true)"#;

const ODD_SETTINGS: &str = "
    SET LOCAL DateStyle = 'SQL, DMY'; SET LOCAL IntervalStyle = sql_standard; SET LOCAL extra_float_digits = -5;
    SET LOCAL bytea_output = escape; SET LOCAL TimeZone = 'Asia/Kolkata';";

const SETTINGS_KEPT: &str = "DO $$ BEGIN
    ASSERT ARRAY(SELECT current_setting(name)
                 FROM unnest('{DateStyle,IntervalStyle,extra_float_digits,bytea_output,TimeZone}'::text[]) name)
        = ARRAY['SQL, DMY', 'sql_standard', '-5', 'escape', 'Asia/Kolkata'];
    END $$";

async fn every_type_equals_query_as_whatever_the_writers_settings<T: Row>() -> Result<()> {
    let mut m = Mirror::<T>::new(SAMPLES).await?;
    m.expect(&[
        (SAMPLE, "I"),
        (
            &format!("{ODD_SETTINGS} UPDATE samples SET id = 1; {SETTINGS_KEPT}"),
            "U",
        ),
        (&format!("{ODD_SETTINGS} {SAMPLE}; {SETTINGS_KEPT}"), "I"),
        ("DELETE FROM samples WHERE id = 1", "D"),
    ])
    .await?;
    m.expect(&[("UPDATE samples SET flag = false", "U")])
        .await?;
    let mut current = T::events(&m.listener).with_current_rows().await?;
    assert_eq!(take(&mut current, 1).await?[0].row(), m.rows().first());

    m.expect(&[
        ("INSERT INTO samples (id) VALUES (2)", "I"),
        ("UPDATE samples SET note = '', words = '{}', bytes = '', document = 'null' WHERE id = 2", "U"),
    ])
    .await
}

/// Any value's bytes on the wire.
#[derive(Clone, Debug, PartialEq)]
pub struct Wire(pub Vec<u8>);

impl sqlx::Type<sqlx::Postgres> for Wire {
    fn type_info() -> sqlx::postgres::PgTypeInfo {
        <String as sqlx::Type<sqlx::Postgres>>::type_info()
    }

    fn compatible(_: &sqlx::postgres::PgTypeInfo) -> bool {
        true
    }
}

impl sqlx::Decode<'_, sqlx::Postgres> for Wire {
    fn decode(value: sqlx::postgres::PgValueRef<'_>) -> Result<Self, sqlx::error::BoxDynError> {
        Ok(Self(value.as_bytes()?.to_vec()))
    }
}

both_ways! {
    odd(table = "odd", update_of(document, markup, place, name)) {
        document: Wire,
        markup: Wire,
        place: PgPoint,
        name: Option<PgCiText>,
    }
    types_with_no_equality_or_a_loose_one_show_their_changes,
}

async fn types_with_no_equality_or_a_loose_one_show_their_changes<T: Row>() -> Result<()> {
    let mut m = Mirror::<T>::new(
        "CREATE EXTENSION citext;
         CREATE TABLE odd (document json, markup xml, place point, name citext, uncaptured json)",
    )
    .await?;
    m.expect(&[
        (
            r#"INSERT INTO odd VALUES ('{"a":"\u0000"}', '<a/>', '(1,2)', NULL, '{"a":"\u0000"}')"#,
            "I",
        ),
        ("UPDATE odd SET name = 'a'", "U"),
        ("UPDATE odd SET name = 'A'", "U"),
        ("UPDATE odd SET markup = 'text <b/>'", "U"),
        ("UPDATE odd SET place = '(1,2.0000000001)'", "U"),
        ("UPDATE odd SET document = '{ }'", "U"),
        ("UPDATE odd SET document = document, uncaptured = '1'", ""),
    ])
    .await
}

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, PgEvent)]
struct Strict {
    id: i64,
    day: chrono::NaiveDate,
    amount: Decimal,
    mood: Mood,
}

#[tokio::test]
async fn a_value_that_cannot_be_decoded_spoils_only_its_event() -> Result<()> {
    let mut m = Mirror::<Strict>::new(
        "CREATE TYPE mood AS ENUM ('calm', 'glad', 'cross');
         CREATE TABLE strict (id bigserial, day date DEFAULT '2024-01-01', amount numeric DEFAULT 1, mood mood DEFAULT 'calm')",
    )
    .await?;
    for (column, value, text, then) in [
        ("day", "'-infinity'", Some("-infinity"), ""),
        ("amount", "'NaN'", Some("NaN"), ""),
        ("amount", "NULL", None, ""),
        ("mood", "'cross'", Some("cross"), ""),
        (
            "mood",
            "'glad'",
            Some("glad"),
            "ALTER TYPE mood RENAME VALUE 'glad' TO 'happy'",
        ),
    ] {
        let sql =
            format!("INSERT INTO strict ({column}) VALUES (DEFAULT), ({value}), (DEFAULT); {then}");
        assert_eq!(m.events(&sql).await?, "IEI", "{sql}");
        let Err(Error::Decode(error)) = &m.items[1] else {
            unreachable!()
        };
        assert_eq!(error.new.as_ref().context("no raw row")?.get(column), text);
    }
    Ok(())
}

both_ways! {
    fragile(table = "fragile") { moment: Option<Wire>, markup: Option<Wire> }
    a_time_in_any_zone_reads_back_the_same_or_not_at_all,
    xml_reads_back_the_same_or_not_at_all,
}

/// Each insert must give the row that `query_as` gives, or else a decode error.
async fn same_or_undecodable<T: Row>(inserts: &[String]) -> Result<()> {
    let mut m = Mirror::<T>::new("CREATE TABLE fragile (moment timestamptz, markup xml)").await?;
    for insert in inserts {
        match &*m.events(&format!("TRUNCATE fragile; {insert}")).await? {
            "TE" => {}
            "TI" => assert_eq!(m.rows(), m.table().await?, "{insert}"),
            other => panic!("{insert} gave {other}"),
        }
    }
    Ok(())
}

async fn a_time_in_any_zone_reads_back_the_same_or_not_at_all<T: Row>() -> Result<()> {
    let insert = |zone| {
        format!(
            "SET LOCAL TimeZone = '{zone}';
             INSERT INTO fragile (moment) VALUES ('2024-02-03 04:05:06+00')"
        )
    };
    same_or_undecodable::<T>(&["X+101", "X-101", "X+16", "X-100:30", "X+1:02:03"].map(insert)).await
}

async fn xml_reads_back_the_same_or_not_at_all<T: Row>() -> Result<()> {
    let values = [
        r"\n<a/>",
        r"\n\n<a/>",
        r"\n\n\ntext",
        r#"<?xml version="1.0"?>\n\n<a/>"#,
        r#"<?xml version="1.1" standalone="yes"?>\n<a/>"#,
    ];
    let insert = |value| format!("INSERT INTO fragile (markup) VALUES (E'{value}')");
    same_or_undecodable::<T>(&values.map(insert)).await
}
