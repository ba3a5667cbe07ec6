//! Reading a table's rows from one snapshot, a page at a time.

use std::sync::Arc;

use super::read_ahead::{Ending, PageSink, ReadAhead};
use crate::db::limits;
use crate::decode::Source;
use crate::error::Result;
use crate::event::Cursor;
use crate::protocol::{Op, Page, RowsCursor};
use crate::shared::Shared;
use crate::task::Task;

/// What comes first. The rows always end with `Ready`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Opening {
    Rows,
    Reset,
}

/// Takes the snapshot before it returns. Gives the cursor at which changes begin, and the rows.
pub(super) async fn open<I: Send + Sync + 'static>(
    shared: &Arc<Shared>,
    source: Arc<dyn Source<I>>,
    opening: Opening,
) -> Result<(Cursor, ReadAhead<I>)> {
    let connection = shared.reading().connection(limits::CURRENT_ROWS);
    // In a task, so that the transaction ends even if this future is left unpolled or dropped.
    let closed = shared.shutdown.clone().cancelled_owned();
    let declare = RowsCursor::open(connection, source.stream().id, closed);
    let rows = Task::spawn(declare).finish_regardless().await?;
    let changes_from = rows.changes_from.clone();
    let pages = ReadAhead::start(shared, source, |sink| fetch_pages(sink, rows, opening));
    Ok((changes_from, pages))
}

async fn fetch_pages<I: Send + Sync + 'static>(
    sink: PageSink<I>,
    mut rows: RowsCursor,
    opening: Opening,
) -> Result<Ending> {
    let (cursor, shape) = (
        rows.changes_from.clone(),
        (sink.source.stream().id, rows.shape),
    );
    let mut events_before = 0;
    let mut page = |op, count: i32, records| {
        let page = Page::of_rows(&cursor, shape, op, events_before, count, records);
        events_before += i64::from(count);
        page
    };
    if opening == Opening::Reset {
        sink.send(page(Op::Reset, 1, Vec::new())?, cursor.clone())
            .await?;
    }
    while let Some(run) = rows.next().await? {
        sink.send(page(Op::Current, run.count, run.records)?, cursor.clone())
            .await?;
    }
    sink.send(page(Op::Ready, 1, Vec::new())?, cursor.clone())
        .await?;
    Ok(Ending::Complete)
}
