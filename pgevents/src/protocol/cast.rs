//! The query that has the server turn captured text back into typed rows.

use std::sync::Arc;

use pgevents_migrate::{quote_ident, quote_literal};
use sqlx::AssertSqlSafe;
use sqlx::postgres::PgRow;

use super::array::{Array, Element};
use super::record;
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

/// Gives a struct's columns from records of one shape.
pub(crate) struct CastQuery {
    parsed: Statement,
    /// For records with a value that only the server can parse.
    as_text: Statement,
}

struct Statement {
    sql: Arc<str>,
    /// For each field of a record, how it is sent, if it is.
    sent: Vec<Option<Element>>,
}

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

impl CastQuery {
    /// `column_ids` are those of a record's fields. Targets that are not among them are left out,
    /// for `#[sqlx(default)]` to fill.
    pub fn new(targets: &[Target], column_ids: &[i32]) -> Self {
        let found: Vec<_> = column_ids
            .iter()
            .map(|id| targets.iter().find(|target| target.column_id == *id))
            .collect();
        Self {
            parsed: Statement::new(&found, Element::for_type),
            as_text: Statement::new(&found, |_| Element::Text),
        }
    }

    /// A converted row for each record. One bad value fails the whole query.
    pub async fn run<T>(
        &self,
        connection: &mut TimedConnection,
        records: &[&[u8]],
        convert: impl Fn(PgRow) -> T,
    ) -> Result<Vec<T>> {
        let query = (self.parsed.bind(records))
            .or_else(|| self.as_text.bind(records))
            .ok_or_else(|| sqlx::Error::Encode("a page is too large".into()))?;
        connection.fast_map(query, convert).await
    }
}

impl Statement {
    /// `found` has the struct's column, if any, for each field of a record.
    fn new(found: &[Option<&Target>], element: fn(&str) -> Element) -> Self {
        let select = |(index, target): (usize, &&Target)| {
            let (sent, ..) = element(&target.sql_type).catalog();
            let name = quote_ident(target.name);
            format!(
                "pg_catalog.unnest(${}::pg_catalog.{sent}[])::{} AS {name}",
                index + 2,
                target.sql_type
            )
        };
        let mut list: Vec<_> = found.iter().flatten().enumerate().map(select).collect();
        if list.is_empty() {
            list.push("pg_catalog.generate_series(1, $1)".to_owned());
        }
        let mut sql = format!("SELECT {}", list.join(", "));
        if found
            .iter()
            .flatten()
            .any(|target| !PLAIN.contains(&target.sql_type.as_str()))
        {
            sql.push_str(
                " WHERE pg_catalog.concat(pg_catalog.set_config('lc_monetary', 'C', true), \
                 pg_catalog.set_config('xmloption', 'content', true), \
                 pg_catalog.set_config('array_nulls', 'on', true)) IS NOT NULL",
            );
        }
        let sent = found
            .iter()
            .map(|target| target.map(|target| element(&target.sql_type)))
            .collect();
        Self {
            sql: sql.into(),
            sent,
        }
    }

    fn bind(&self, records: &[&[u8]]) -> Option<Query<'static>> {
        let count = i32::try_from(records.len()).ok()?;
        let mut arrays: Vec<_> = self
            .sent
            .iter()
            .map(|sent| sent.map(|element| Array::new(element, count.unsigned_abs())))
            .collect();
        for record in records {
            let mut fields = record::fields(record);
            for array in &mut arrays {
                let field = fields.next().flatten();
                if let Some(array) = array {
                    array.push(field.as_deref())?;
                }
            }
        }
        let query = sqlx::query(AssertSqlSafe(Arc::clone(&self.sql))).bind(count);
        Some(arrays.into_iter().flatten().fold(query, Query::bind))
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
