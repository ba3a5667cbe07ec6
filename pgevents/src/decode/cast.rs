//! Having the server turn captured text back into typed rows. sqlx can decode only what a
//! server sends, so this is how an event gets the very value that a query would.

use std::sync::Arc;

use pgevents_migrate::quote_ident;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArgumentBuffer, PgRow, PgTypeInfo};
use sqlx::{AssertSqlSafe, Connection, Encode, Postgres, Type};

use super::shapes::Shape;
use crate::Result;
use crate::db::{Link, PATIENCE, within};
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
    sql: Arc<str>,
    /// For each field of a record, whether it is a parameter.
    sent: Vec<bool>,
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
        let select = |(index, target): (usize, &&Target)| {
            format!(
                "pg_catalog.unnest(${})::{} AS {}",
                index + 2,
                target.sql_type,
                quote_ident(target.name)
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
        Self {
            columns: shape.columns,
            sql: sql.into(),
            sent: found.iter().map(Option::is_some).collect(),
        }
    }

    /// A row or a refusal for each record. One bad value fails a whole query, so a run that
    /// fails is halved until the value stands alone.
    pub async fn rows(
        &self,
        link: &mut Link,
        records: &[&[u8]],
    ) -> Result<Vec<Result<PgRow, String>>> {
        let mut rows = Vec::with_capacity(records.len());
        let mut runs = vec![records];
        let mut prepared_anew = false;
        while let Some(run) = runs.pop().filter(|run| !run.is_empty()) {
            match self.query(link, run).await {
                Ok(cast) => rows.extend(cast.into_iter().map(Ok)),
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

    pub async fn query(&self, link: &mut Link, records: &[&[u8]]) -> Result<Vec<PgRow>> {
        let count = i32::try_from(records.len()).unwrap_or(i32::MAX);
        let mut arrays: Vec<_> = self
            .sent
            .iter()
            .map(|sent| sent.then(|| TextArray::new(count)))
            .collect();
        for record in records {
            let mut fields = record::fields(record);
            for array in &mut arrays {
                let field = fields.next().flatten();
                if let Some(array) = array {
                    array.push(field.as_deref());
                }
            }
        }
        let query = sqlx::query(AssertSqlSafe(Arc::clone(&self.sql))).bind(count);
        link.all(
            arrays
                .into_iter()
                .flatten()
                .fold(query, |query, array| query.bind(array)),
        )
        .await
    }
}

/// A `text[]` in the binary protocol's form, built with no string per element.
struct TextArray(Vec<u8>);

impl TextArray {
    fn new(length: i32) -> Self {
        // One dimension, may hold NULL, of type text, this long, from index 1.
        let mut bytes = Vec::with_capacity(20 + 16 * length.unsigned_abs() as usize);
        bytes.extend([1, 1, 25, length, 1].into_iter().flat_map(i32::to_be_bytes));
        Self(bytes)
    }

    fn push(&mut self, text: Option<&[u8]>) {
        self.0
            .extend(text.map_or(-1, |text| text.len() as i32).to_be_bytes());
        self.0.extend_from_slice(text.unwrap_or_default());
    }
}

impl Type<Postgres> for TextArray {
    fn type_info() -> PgTypeInfo {
        <Vec<String> as Type<Postgres>>::type_info()
    }
}

impl Encode<'_, Postgres> for TextArray {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }
}
