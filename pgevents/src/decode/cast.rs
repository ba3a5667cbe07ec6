//! Having the server turn captured text back into typed rows. sqlx can decode only what a
//! server sends, so this is how an event gets the very value that a query would.

use std::sync::Arc;

use pgevents_migrate::quote_ident;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Connection};

use super::array::{Array, Element};
use super::shapes::Shape;
use crate::Result;
use crate::db::{Link, PATIENCE, Query, within};
use crate::outbox::record;

/// A column that the struct reads, as the table has it.
#[derive(Clone, Debug)]
pub(super) struct Target {
    pub name: &'static str,
    pub column_id: i32,
    /// As `format_type` quotes it.
    pub sql_type: String,
}

/// The query that gives the struct's columns from records of one shape.
pub(super) struct Cast {
    pub columns: Arc<[String]>,
    parsed: Statement,
    /// For records with a value that only the server can parse.
    as_text: Statement,
}

struct Statement {
    sql: Arc<str>,
    /// For each field of a record, how it is sent, if it is.
    sent: Vec<Option<Element>>,
}

/// The errors of a cast to a type that was renamed or dropped.
pub(super) const STALE_TYPE: [&str; 2] = ["42704", "3F000"];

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

impl Cast {
    /// Columns that the shape lacks are left out, for `#[sqlx(default)]` to fill.
    pub fn new(targets: &[Target], shape: Shape) -> Self {
        let found: Vec<_> = shape
            .column_ids
            .iter()
            .map(|id| targets.iter().find(|target| target.column_id == *id))
            .collect();
        Self {
            columns: shape.columns,
            parsed: Statement::new(&found, Element::for_type),
            as_text: Statement::new(&found, |_| Element::Text),
        }
    }

    /// A row or a refusal for each record. One bad value fails a whole query, so a run that
    /// fails is halved until the value stands alone.
    pub async fn rows<T>(
        &self,
        link: &mut Link,
        records: &[&[u8]],
        decode: impl Fn(PgRow) -> Result<T, String>,
    ) -> Result<Vec<Result<T, String>>> {
        let mut rows = Vec::with_capacity(records.len());
        let mut runs = vec![records];
        let mut prepared_anew = false;
        while let Some(run) = runs.pop().filter(|run| !run.is_empty()) {
            match link.map(self.query(run)?, &decode).await {
                Ok(cast) => rows.extend(cast),
                // A type or schema that is gone is the fault of the query, not of a value.
                Err(error)
                    if error.is_transient()
                        || error.code().is_none_or(|code| STALE_TYPE.contains(&code)) =>
                {
                    return Err(error);
                }
                // A prepared statement keeps its type even after another has taken the name.
                Err(_) if !prepared_anew => {
                    within(PATIENCE, link.connection().await?.clear_cached_statements()).await?;
                    prepared_anew = true;
                    runs.push(run);
                }
                Err(error) if run.len() == 1 => rows.push(Err(error.to_string())),
                Err(_) => {
                    let (front, back) = run.split_at(run.len() / 2);
                    runs.extend([back, front]);
                }
            }
        }
        Ok(rows)
    }

    pub fn query(&self, records: &[&[u8]]) -> sqlx::Result<Query<'static>> {
        self.parsed
            .bind(records)
            .or_else(|| self.as_text.bind(records))
            .ok_or_else(|| sqlx::Error::Encode("a page is too large".into()))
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
                 pg_catalog.set_config('xmloption', 'content', true), pg_catalog.set_config('array_nulls', 'on', true)) IS NOT NULL",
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
