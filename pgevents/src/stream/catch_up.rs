//! A stream's own reads, from its cursor to the point where it is attached.

use std::sync::Arc;

use super::read_ahead::{Ending, PageSink, ReadAhead};
use crate::db::{TimedConnection, limits};
use crate::decode::Source;
use crate::error::Result;
use crate::event::{Cursor, Position};
use crate::protocol::{self, PAGE_EVENTS, Reading, Resumed};
use crate::shared::Shared;
use crate::task::Task;

pub(super) fn start<I: Send + Sync + 'static>(
    shared: &Arc<Shared>,
    source: Arc<dyn Source<I>>,
    from: Cursor,
    target: Cursor,
) -> ReadAhead<I> {
    ReadAhead::start(shared, source, |sink| fetch_pages(sink, from, target))
}

async fn fetch_pages<I: Send + Sync + 'static>(
    sink: PageSink<I>,
    mut cursor: Cursor,
    target: Cursor,
) -> Result<Ending> {
    let mut kept = None;
    while !cursor.has_reached(&target) {
        // A closed history is read a window at a time, and the database says what comes next.
        if cursor.epoch != target.epoch && cursor.is_between_windows() {
            return Ok(Ending::CursorLost);
        }
        if !sink.has_room() || !sink.shared.db.can_spare_connection() {
            kept = None;
        }
        sink.room().await?;
        let window = cursor.towards(&target);
        let reading = read(&sink.shared, &mut kept, sink.source.stream().id, &window).await?;
        if !reading.lost.is_empty() {
            return Ok(Ending::CursorLost);
        }
        cursor = reading.next;
        sink.send(reading.page, cursor.clone()).await?;
    }
    Ok(Ending::Complete)
}

/// Reads on the `kept` connection if there is one, and leaves there the one that it used.
async fn read(
    shared: &Shared,
    kept: &mut Option<TimedConnection>,
    stream: i32,
    from: &Cursor,
) -> Result<Reading> {
    let mut retry = shared.retry();
    loop {
        let connection = kept.get_or_insert_with(|| shared.reading().connection(retry.limit));
        let error = match protocol::read(connection, &[stream], from, PAGE_EVENTS).await {
            Ok(reading) => return Ok(reading),
            Err(error) => error,
        };
        *kept = None;
        retry.absorb(error).await?;
    }
}

/// Checks a position of `stream` against the database.
pub(super) async fn resume(shared: &Shared, stream: i32, position: Position) -> Result<Resumed> {
    let mut connection = shared.reading().connection(limits::RESUME);
    // In a task, so that a stream which is left unpolled holds no connection.
    let call = async move { protocol::resume(&mut connection, stream, &position).await };
    Task::spawn(call).join().await
}
