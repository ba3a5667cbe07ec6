//! Having the server turn captured text back into typed rows. sqlx can decode only what a
//! server sends, so this is how an event gets the very value that a query would.

use std::sync::Arc;

use sqlx::postgres::PgRow;

use crate::db::TimedConnection;
use crate::error::{Error, Result, code};
use crate::protocol::{CastQuery, Shape, Target};

/// Turns records of one shape into a struct's rows.
pub(super) struct Cast {
    /// The names of the records' fields.
    pub columns: Arc<[String]>,
    query: CastQuery,
}

/// Whether a cast named a type that was renamed or dropped.
pub(super) fn is_stale_type(error: &Error) -> bool {
    error.has_code(code::NO_SUCH_TYPE) || error.has_code(code::NO_SUCH_SCHEMA)
}

impl Cast {
    pub fn new(targets: &[Target], shape: Shape) -> Self {
        Self {
            query: CastQuery::new(targets, &shape.column_ids),
            columns: shape.columns,
        }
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
            match self.query.run(connection, run, &decode).await {
                Ok(cast) => rows.extend(cast),
                // A type or schema that is gone is the fault of the query, not of a value.
                Err(error)
                    if error.is_transient()
                        || error.sqlstate().is_none()
                        || is_stale_type(&error) =>
                {
                    return Err(error);
                }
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
