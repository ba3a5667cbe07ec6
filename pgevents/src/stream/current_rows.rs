//! Reading a table's rows from one snapshot, a page at a time.

use std::sync::Arc;

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, PgConnection, Row};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::catch_up::{decode, joined};
use super::inbox::Batch;
use crate::Result;
use crate::db::{BEGIN, PATIENCE, UNHURRIED, within};
use crate::decode::Source;
use crate::listener::Shared;
use crate::outbox::{Cursor, Op, PAGE_BYTES, PAGE_EVENTS, Page};

/// The head, a page, and one result more to tell whether the table goes on.
const FIRST_FETCH: usize = 3;

/// The rows of one snapshot, between an optional `Reset` and `Ready`.
pub(super) struct CurrentRows<I> {
    /// Where changes begin.
    pub cursor: Cursor,
    pages: mpsc::Receiver<AbortOnDropHandle<Result<Batch<I>>>>,
    reader: AbortOnDropHandle<Result<()>>,
}

/// The first results of the server's cursor, and its connection if it has more.
struct Opened {
    head: PgRow,
    first: Vec<PgRow>,
    rest: Option<PgConnection>,
}

impl<I: Send + Sync + 'static> CurrentRows<I> {
    /// Takes the snapshot before it returns.
    pub async fn open(
        shared: &Arc<Shared>,
        source: Arc<dyn Source<I>>,
        reset: bool,
    ) -> Result<Self> {
        // In a task, so that the transaction ends even if this future is left unpolled.
        let opened = joined(tokio::spawn(start(Arc::clone(shared), source.stream().id)).await)?;
        let cursor = Cursor::from_row(&opened.head)?;
        let (sender, pages) = mpsc::channel(2);
        let reader = tokio::spawn(read_ahead(
            Arc::clone(shared),
            source,
            cursor.clone(),
            opened,
            reset,
            sender,
        ));
        Ok(Self {
            cursor,
            pages,
            reader: AbortOnDropHandle::new(reader),
        })
    }

    pub async fn next(&mut self) -> Result<Option<Batch<I>>> {
        match self.pages.recv().await {
            Some(batch) => joined(batch.await).map(Some),
            None => joined((&mut self.reader).await).map(|()| None),
        }
    }
}

async fn fetch(conn: &mut PgConnection, count: usize) -> sqlx::Result<Vec<PgRow>> {
    sqlx::query(AssertSqlSafe(format!("FETCH {count} FROM pgevents_rows")))
        .persistent(false)
        .fetch_all(conn)
        .await
}

/// Only a table of more than a page takes its connection out of the pool, to be read at the
/// stream's own pace.
async fn start(shared: Arc<Shared>, stream: i32) -> Result<Opened> {
    let mut link = shared.reading().link(PATIENCE * 6);
    let declare = declare(link.connection().await?, stream, shared.db.proxied);
    let first = shared.until_closed(within(UNHURRIED, declare)).await;
    // After an error the connection may be amid its transaction, so it is closed.
    let finished = first.as_ref().is_ok_and(|first| first.len() < FIRST_FETCH);
    let rest = if finished { None } else { link.into_detached() };
    let mut first = first?.into_iter();
    let head = first.next().ok_or(sqlx::Error::RowNotFound)?;
    Ok(Opened {
        head,
        first: first.collect(),
        rest,
    })
}

/// A held cursor keeps its rows on the server's disk, and so holds no snapshot or lock while a
/// slow reader works. Behind a pooler the transaction has to stay open instead.
async fn declare(conn: &mut PgConnection, stream: i32, proxied: bool) -> sqlx::Result<Vec<PgRow>> {
    let declare = format!(
        "{BEGIN}; DECLARE pgevents_rows NO SCROLL CURSOR {hold} FOR
         SELECT *, NULL::text AS upto, 0::bigint AS after FROM pgevents.current_rows({stream}, {PAGE_EVENTS}, {PAGE_BYTES})",
        hold = if proxied { "" } else { "WITH HOLD" },
    );
    sqlx::raw_sql(AssertSqlSafe(declare))
        .execute(&mut *conn)
        .await?;
    let first = fetch(conn, FIRST_FETCH).await?;
    if first.len() < FIRST_FETCH {
        sqlx::raw_sql("CLOSE pgevents_rows; COMMIT")
            .execute(conn)
            .await?;
    } else if !proxied {
        sqlx::raw_sql("COMMIT").execute(conn).await?;
    }
    Ok(first)
}

async fn read_ahead<I: Send + Sync + 'static>(
    shared: Arc<Shared>,
    source: Arc<dyn Source<I>>,
    cursor: Cursor,
    Opened {
        head,
        first: mut rows,
        mut rest,
    }: Opened,
    reset: bool,
    pages: mpsc::Sender<AbortOnDropHandle<Result<Batch<I>>>>,
) -> Result<()> {
    let shape = (source.stream().id, head.try_get("shape")?);
    let mut read = 0;
    let mut page = |op, count: i32, data| {
        let page = Page::of_rows(&cursor, shape, op, read, count, data);
        read += i64::from(count);
        page
    };
    let send = |page| {
        let (shared, source, pages) = (Arc::clone(&shared), Arc::clone(&source), pages.clone());
        async move {
            if let Ok(slot) = pages.reserve().await {
                slot.send(AbortOnDropHandle::new(tokio::spawn(decode(
                    shared, source, page,
                ))));
            }
        }
    };

    if reset {
        send(page(Op::Reset, 1, Vec::new())?).await;
    }
    while !rows.is_empty() {
        for row in std::mem::take(&mut rows) {
            send(page(Op::Current, row.try_get("n")?, row.try_get("data")?)?).await;
        }
        if let Some(conn) = &mut rest {
            rows = within(PATIENCE * 6, fetch(conn, 1)).await?;
        }
    }
    if let Some(conn) = rest {
        // Every row is in hand, so how the connection ends no longer matters.
        let _ = within(PATIENCE, sqlx::Connection::close(conn)).await;
    }
    send(page(Op::Ready, 1, Vec::new())?).await;
    Ok(())
}
