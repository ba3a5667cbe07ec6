//! Having the server turn captured text back into typed rows. sqlx can decode only what a
//! server sends, so this is how a struct's own `FromRow` is given an event.

use sqlx::postgres::PgRow;

use crate::db::TimedConnection;
use crate::error::{Error, Result, code};
use crate::protocol::{self, CastColumn, Target, record};

/// Turns whole records of one shape into a struct's rows.
pub(super) struct Cast {
    /// The struct's column, if any, for each of a record's values. Columns that the records lack
    /// are not in the rows, for `#[sqlx(default)]` to fill.
    pub targets: Vec<Option<Target>>,
}

/// Whether a cast named a type that was renamed or dropped.
pub(super) fn is_stale_type(error: &Error) -> bool {
    error.has_code(code::NO_SUCH_TYPE) || error.has_code(code::NO_SUCH_SCHEMA)
}

/// Whether a cast may have failed for a value's sake, and not the connection's or the query's.
pub(super) fn is_refused_value(error: &Error) -> bool {
    error.sqlstate().is_some() && !error.is_transient() && !is_stale_type(error)
}

impl Cast {
    /// `column_ids` are those of a record's values.
    pub fn new(targets: &[Target], column_ids: &[i32]) -> Self {
        let target = |id: &i32| targets.iter().find(|target| target.column_id == *id);
        Self {
            targets: column_ids.iter().map(|id| target(id).cloned()).collect(),
        }
    }

    /// A converted row for each record, from one query.
    pub async fn run<T>(
        &self,
        connection: &mut TimedConnection,
        records: &[&[u8]],
        convert: impl Fn(PgRow) -> T,
    ) -> Result<Vec<T>> {
        let mut texts = vec![Vec::new(); self.targets.len()];
        for record in records {
            let mut fields = record::fields(record);
            for column in &mut texts {
                column.push(fields.next().flatten());
            }
        }
        let mut columns = Vec::new();
        for (target, texts) in self.targets.iter().zip(&texts) {
            columns.extend(target.as_ref().map(|target| CastColumn { target, texts }));
        }
        protocol::cast(connection, &columns, records.len(), convert).await
    }

    /// A row or a refusal for each record. One bad value fails a whole query, so a run that
    /// fails is halved until the value stands alone.
    pub async fn rows<T>(
        &self,
        connection: &mut TimedConnection,
        records: &[&[u8]],
        decode: impl Fn(PgRow) -> Result<T, String>,
    ) -> Result<Vec<Result<T, String>>> {
        let mut rows = Vec::with_capacity(records.len());
        let mut runs = vec![records];
        let mut prepared_anew = false;
        while let Some(run) = runs.pop().filter(|run| !run.is_empty()) {
            match self.run(connection, run, &decode).await {
                Ok(cast) => rows.extend(cast),
                Err(error) if !is_refused_value(&error) => return Err(error),
                // A prepared statement keeps its type even after another has taken the name.
                Err(_) if !prepared_anew => {
                    connection.forget_statements().await?;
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
}
