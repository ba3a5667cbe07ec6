//! Reading and decoding a consumer's next batch while this one is handled.
//!
//! Nothing is leased ahead. Within a window, the page after a batch is fixed, so it is read as a
//! live stream would read it. The next checkout names the range that is in hand, and the server
//! leases that range only if the consumer's cursor stands exactly at its start. After a failure, a
//! seek, or a batch that went to another instance it does not, and the page is thrown away.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::instance::Instance;
use super::page::{DecodedPage, Sources};
use crate::db::limits;
use crate::error::{Error, Result};
use crate::event::Cursor;
use crate::protocol::{self, HeldRange};
use crate::task::Task;

/// The most pages that are read and not yet asked for.
const DEPTH: usize = 2;

/// A page that is being decoded, and the range of the outbox that it holds.
type InFlight<I> = (HeldRange, Task<DecodedPage<I>>);

/// The rest of a window, a page at a time. Dropping it stops the tasks.
pub(super) struct ReadAhead<I> {
    pages: mpsc::Receiver<InFlight<I>>,
    _reader: Task<()>,
}

impl<I: Send + 'static> ReadAhead<I> {
    pub fn start(instance: &Arc<Instance>, sources: &Sources<I>, from: Cursor) -> Self {
        let (sender, pages) = mpsc::channel(DEPTH);
        let shared = Arc::clone(&instance.shared);
        let read = read_pages(Arc::clone(instance), Arc::clone(sources), from, sender);
        Self {
            pages,
            _reader: Task::spawn(async move { shared.until_closed(read).await }),
        }
    }

    /// The next page, unless the window is over or something failed. A checkout that holds no
    /// page meets any lasting failure for itself.
    pub async fn next(&mut self) -> Option<(HeldRange, DecodedPage<I>)> {
        let (range, mut decoding) = self.pages.recv().await?;
        Some((range, decoding.join().await.ok()?))
    }
}

/// It holds no connection while it waits for the consumer.
async fn read_pages<I: Send + 'static>(
    instance: Arc<Instance>,
    sources: Sources<I>,
    mut from: Cursor,
    pages: mpsc::Sender<InFlight<I>>,
) -> Result<()> {
    let streams = &instance.waiter.streams;
    let db = &instance.shared.db;
    let connection = || db.connection(limits::FIRST_TRY);
    let mut kept = connection();
    while !from.is_between_windows() {
        if pages.capacity() == 0 || !db.can_spare_connection() {
            kept = connection();
        }
        let place = pages.reserve().await.map_err(|_| Error::Closed)?;
        let reading = protocol::read(&mut kept, streams, &from, instance.batch_size).await?;
        let (Some(last), []) = (reading.page.events.last(), &reading.lost[..]) else {
            break;
        };
        let range = HeldRange {
            streams: streams.clone(),
            last_seq: last.seq,
            ends_window: reading.next.is_between_windows(),
            from: std::mem::replace(&mut from, reading.next),
        };
        let (mut connection, sources) = (connection(), Arc::clone(&sources));
        let decode = async move { DecodedPage::new(&mut connection, &sources, reading.page).await };
        place.send((range, Task::spawn(decode)));
    }
    Ok(())
}
