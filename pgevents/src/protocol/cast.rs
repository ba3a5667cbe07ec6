//! The query that has the server turn captured text back into typed rows.

use std::borrow::Cow;

use pgevents_migrate::{quote_ident, quote_literal};
use sqlx::postgres::{PgRow, PgValue};
use sqlx::{AssertSqlSafe, Decode, Postgres, Row, Type, Value, ValueRef};

use super::array::{Array, Element};
use super::record::Text;
use crate::db::{Query, TimedConnection};
use crate::error::Result;

/// A column that the struct reads, as the table has it.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub name: &'static str,
    pub column_id: i32,
    /// As `format_type` quotes it.
    pub sql_type: String,
}

/// Texts to be cast to a column's type.
pub(crate) struct CastColumn<'a> {
    pub target: &'a Target,
    pub texts: &'a [Text<'a>],
}

/// A row of the answer, for reading value by value.
pub(crate) struct CastRow(pub PgRow);

/// Types whose input no setting changes.
const PLAIN: [&str; 15] = [
    "boolean",
    "smallint",
    "integer",
    "bigint",
    "numeric",
    "real",
    "double precision",
    "text",
    "character varying",
    "uuid",
    "json",
    "jsonb",
    "date",
    "timestamp with time zone",
    "timestamp without time zone",
];

/// Gives the settings that the input of other types depends on the values that capture assumes.
const PIN_SETTINGS: &str = " WHERE pg_catalog.concat(
    pg_catalog.set_config('lc_monetary', 'C', true),
    pg_catalog.set_config('xmloption', 'content', true),
    pg_catalog.set_config('array_nulls', 'on', true)) IS NOT NULL";

impl Target {
    /// Whether a value of its type depends on nothing but its text.
    pub fn is_plain(&self) -> bool {
        PLAIN.contains(&self.sql_type.as_str())
    }
}

/// Gives `count` converted rows, which is the length of the longest column; NULL fills the others.
/// One bad value fails the whole query.
pub(crate) async fn cast<T>(
    connection: &mut TimedConnection,
    columns: &[CastColumn<'_>],
    count: usize,
    convert: impl Fn(PgRow) -> T,
) -> Result<Vec<T>> {
    let too_large = || sqlx::Error::Encode("a page is too large".into());
    let query = cast_query(columns, count).ok_or_else(too_large)?;
    connection.fast_map(query, convert).await
}

fn cast_query(columns: &[CastColumn<'_>], count: usize) -> Option<Query<'static>> {
    let (mut list, mut arrays) = (Vec::new(), Vec::new());
    for (parameter, column) in (2..).zip(columns) {
        let Target { name, sql_type, .. } = column.target;
        let parsed = column.array(Element::for_type(sql_type));
        let array = parsed.or_else(|| column.array(Element::Text))?;
        let (sent, ..) = array.element.catalog();
        list.push(format!(
            "pg_catalog.unnest(${parameter}::pg_catalog.{sent}[])::{sql_type} AS {}",
            quote_ident(name)
        ));
        arrays.push(array);
    }
    if list.is_empty() {
        list.push("pg_catalog.generate_series(1, $1)".to_owned());
    }
    let mut sql = format!("SELECT {}", list.join(", "));
    if !columns.iter().all(|column| column.target.is_plain()) {
        sql.push_str(PIN_SETTINGS);
    }
    let query = sqlx::query(AssertSqlSafe(sql)).bind(i32::try_from(count).ok()?);
    Some(arrays.into_iter().fold(query, Query::bind))
}

impl CastColumn<'_> {
    /// `None` if a text cannot be sent as this kind of element.
    fn array(&self, element: Element) -> Option<Array> {
        let mut array = Array::new(element, self.texts.len().try_into().ok()?);
        for text in self.texts {
            let input = (text.as_deref()).map(|text| input_text(&self.target.sql_type, text));
            array.push(input.as_deref())?;
        }
        Some(array)
    }
}

/// The text from which the server makes a value that it prints as `text`.
///
/// Each time that PostgreSQL prints or sends an `xml` value, it drops a newline that the value
/// begins with. Capture has done that once, as a query would, so the cast gets one more to drop.
fn input_text<'a>(sql_type: &str, text: &'a [u8]) -> Cow<'a, [u8]> {
    match sql_type {
        "xml" if text.starts_with(b"\n") => [b"\n", text].concat().into(),
        "xml[]" => {
            let mut input = Vec::with_capacity(text.len());
            for line in text.split_inclusive(|byte| *byte == b'\n') {
                input.extend(line);
                // Such a quote opens an element, for one within an element follows a backslash.
                if line.ends_with(b"{\"\n") || line.ends_with(b",\"\n") {
                    input.push(b'\n');
                }
            }
            input.into()
        }
        _ => text.into(),
    }
}

impl CastRow {
    pub fn decode<T: for<'r> Decode<'r, Postgres> + Type<Postgres>>(
        &self,
        column: usize,
    ) -> Option<T> {
        self.0.try_get(column).ok()
    }

    /// A value that does not keep the connection's read buffer alive.
    pub fn copy(&self, column: usize) -> Option<PgValue> {
        // sqlx shares the bytes of a value that is borrowed from a row, and copies any other's.
        let shared = ValueRef::to_owned(&self.0.try_get_raw(column).ok()?);
        Some(ValueRef::to_owned(&shared.as_ref()))
    }
}

/// The statement with which a user changes the type of a captured column. Both names are quoted.
pub(crate) fn retype_advice(table: &str, column: &str) -> String {
    let (table, action) = (
        quote_literal(table),
        quote_literal(&format!("ALTER {column} TYPE ...")),
    );
    format!("SELECT pgevents.alter_table({table}, {action});")
}
