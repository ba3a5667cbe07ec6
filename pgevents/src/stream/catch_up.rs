//! A stream's own reads, from its cursor to the point where it is attached.

use std::sync::Arc;

use sqlx::Row;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::inbox::Batch;
use crate::decode::Source;
use crate::listener::Shared;
use crate::outbox::{Cursor, PAGE_BYTES, PAGE_EVENTS, Page, Step};
use crate::{Error, Position, Result};

/// A page being decoded, and the cursor after it.
type InFlight<I> = (AbortOnDropHandle<Result<Batch<I>>>, Cursor);

/// Reads ahead in tasks of its own, so that one page is fetched while others are decoded, and
/// so that a stream which is no longer polled holds no connection.
pub(super) struct CatchUp<I> {
    pages: mpsc::Receiver<InFlight<I>>,
    reader: AbortOnDropHandle<Result<bool>>,
}

pub(super) enum Progress<I> {
    /// Events, and the cursor after them.
    Page(Batch<I>, Cursor),
    Arrived,
    /// The cursor cannot go on as it is: see [`resume`].
    Lost,
}

impl<I: Send + Sync + 'static> CatchUp<I> {
    pub fn start(
        shared: &Arc<Shared>,
        source: Arc<dyn Source<I>>,
        from: Cursor,
        target: Cursor,
    ) -> Self {
        let (sender, pages) = mpsc::channel(2);
        let reader = tokio::spawn(read_ahead(Arc::clone(shared), source, from, target, sender));
        Self {
            pages,
            reader: AbortOnDropHandle::new(reader),
        }
    }

    pub async fn next(&mut self) -> Result<Progress<I>> {
        match self.pages.recv().await {
            Some((batch, cursor)) => Ok(Progress::Page(joined(batch.await)?, cursor)),
            None if joined((&mut self.reader).await)? => Ok(Progress::Arrived),
            None => Ok(Progress::Lost),
        }
    }
}

/// A task ends early only when its runtime does: decoders' panics are caught where they run.
pub(crate) fn joined<T>(outcome: Result<Result<T>, tokio::task::JoinError>) -> Result<T> {
    outcome.unwrap_or(Err(Error::Closed))
}

/// Returns whether it reached the target.
async fn read_ahead<I: Send + Sync + 'static>(
    shared: Arc<Shared>,
    source: Arc<dyn Source<I>>,
    mut cursor: Cursor,
    target: Cursor,
    pages: mpsc::Sender<InFlight<I>>,
) -> Result<bool> {
    while cursor.upto.is_some() || cursor.done != target.done {
        let Ok(slot) = pages.reserve().await else {
            break;
        };
        let window = cursor.towards(&target);
        let Some((step, page)) = read(&shared, source.stream().id, &window).await? else {
            return Ok(false);
        };
        cursor = step.next();
        let decode = tokio::spawn(decode(Arc::clone(&shared), Arc::clone(&source), page));
        slot.send((AbortOnDropHandle::new(decode), cursor.clone()));
    }
    Ok(true)
}

async fn read(shared: &Shared, stream: i32, cursor: &Cursor) -> Result<Option<(Step, Page)>> {
    let mut tries = shared.tries();
    let row = loop {
        let query = sqlx::query(
            "SELECT epoch, upto, at, last, complete, lost, (page).* FROM pgevents.read(ARRAY[$1], $2, $3::pg_snapshot, $4::pg_snapshot, $5, $6, $7)",
        )
        .bind(stream)
        .bind(&*cursor.epoch.text)
        .bind(&*cursor.done)
        .bind(cursor.upto.as_deref())
        .bind(cursor.after)
        .bind(PAGE_EVENTS)
        .bind(PAGE_BYTES);
        let row = tries.link(shared.reading()).one(query).await;
        match row {
            Ok(row) => break row,
            Err(error) => tries.absorb(error).await?,
        }
    };
    if !row.try_get::<Vec<i32>, _>("lost")?.is_empty() {
        return Ok(None);
    }
    let mut step = Cursor::step(Some(cursor), &row)?;
    let page = Page::from_row(&row, &mut step)?;
    Ok(Some((step, page)))
}

pub(super) async fn decode<I: 'static>(
    shared: Arc<Shared>,
    source: Arc<dyn Source<I>>,
    page: Page,
) -> Result<Batch<I>> {
    let mut tries = shared.tries();
    loop {
        let error = match source
            .decode(&mut tries.link(shared.reading()), &page)
            .await
        {
            Ok(items) => return Ok(Batch::new(&page, items)),
            Err(error) => error,
        };
        tries.absorb(error).await?;
    }
}

/// The cursor from which a position of `stream` goes on, and why events are missing if some are.
pub(super) async fn resume(
    shared: &Shared,
    stream: i32,
    position: &Position,
) -> Result<(Cursor, Option<String>)> {
    let query = sqlx::query("SELECT * FROM pgevents.resume(ARRAY[$1], $2)")
        .bind(stream)
        .bind(position.to_string());
    // In a task, so that a stream which is left unpolled holds no connection.
    let mut link = shared.reading().link(crate::db::PATIENCE * 4);
    let call = tokio::spawn(async move { link.one(query).await });
    let row = joined(AbortOnDropHandle::new(call).await)?;
    Ok((Cursor::from_row(&row)?, row.try_get("gap")?))
}
