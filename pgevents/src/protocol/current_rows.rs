//! A table's rows in one snapshot, through a cursor on the server.

use std::collections::VecDeque;

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};

use super::{PAGE_BYTES, PAGE_EVENTS, cursor};
use crate::db::{BEGIN, TimedConnection, limits, within};
use crate::error::{Error, Result};
use crate::event::Cursor;

/// The header, a run of rows, and one result more to tell whether the table goes on.
const FIRST_FETCH: usize = 3;

/// The rows that are still to be read.
pub(crate) struct RowsCursor {
    /// Where the changes to these rows begin.
    pub changes_from: Cursor,
    pub shape: i32,
    fetched: VecDeque<PgRow>,
    /// Held while the server has more.
    connection: Option<PgConnection>,
}

/// Some rows, as their records one after the other.
pub(crate) struct Run {
    pub count: i32,
    pub records: Vec<u8>,
}

impl RowsCursor {
    /// Takes the snapshot. Only a table of more than a page takes its connection out of the pool,
    /// to be read at the stream's own pace. It gives up when `closed` returns.
    pub async fn open(
        mut connection: TimedConnection,
        stream: i32,
        closed: impl Future<Output = ()>,
    ) -> Result<Self> {
        let proxied = connection.is_proxied();
        let declare = declare(connection.acquire().await?, stream, proxied);
        let first = tokio::select! {
            first = within(limits::UNHURRIED, declare) => first,
            () = closed => Err(Error::Closed),
        };
        // After an error the connection may be amid its transaction, so it is closed.
        let finished = first.as_ref().is_ok_and(|first| first.len() < FIRST_FETCH);
        let connection = if finished {
            None
        } else {
            connection.into_detached()
        };
        let mut fetched = VecDeque::from(first?);
        let header = fetched.pop_front().ok_or(sqlx::Error::RowNotFound)?;
        Ok(Self {
            changes_from: cursor::from_row(&header)?,
            shape: header.try_get("shape")?,
            fetched,
            connection,
        })
    }

    pub async fn next(&mut self) -> Result<Option<Run>> {
        if let (true, Some(connection)) = (self.fetched.is_empty(), &mut self.connection) {
            self.fetched = within(limits::CURRENT_ROWS, fetch(connection, 1))
                .await?
                .into();
        }
        if let Some(row) = self.fetched.pop_front() {
            return Ok(Some(Run {
                count: row.try_get("n")?,
                records: row.try_get("data")?,
            }));
        }
        if let Some(connection) = self.connection.take() {
            // Every row is in hand, so how the connection ends no longer matters.
            let _ = within(limits::DISCONNECT, connection.close()).await;
        }
        Ok(None)
    }
}

/// A held cursor keeps its rows on the server's disk, and so holds no snapshot or lock while a
/// slow reader works. Behind a pooler the transaction has to stay open instead.
async fn declare(
    connection: &mut PgConnection,
    stream: i32,
    proxied: bool,
) -> sqlx::Result<Vec<PgRow>> {
    let hold = if proxied { "" } else { "WITH HOLD" };
    let declare = format!(
        "{BEGIN}; DECLARE pgevents_rows NO SCROLL CURSOR {hold} FOR
         SELECT *, NULL::text AS target_snapshot, 0::bigint AS after_seq
         FROM pgevents.current_rows({stream}, {PAGE_EVENTS}, {PAGE_BYTES})"
    );
    connection.execute(AssertSqlSafe(declare)).await?;
    let first = fetch(connection, FIRST_FETCH).await?;
    if first.len() < FIRST_FETCH {
        connection.execute("CLOSE pgevents_rows; COMMIT").await?;
    } else if !proxied {
        connection.execute("COMMIT").await?;
    }
    Ok(first)
}

async fn fetch(connection: &mut PgConnection, count: usize) -> sqlx::Result<Vec<PgRow>> {
    sqlx::query(AssertSqlSafe(format!("FETCH {count} FROM pgevents_rows")))
        .persistent(false)
        .fetch_all(connection)
        .await
}
