//! The pipeline for a stream's own reads.
//!
//! One task fetches pages, and each page is decoded in a task of its own. So a page is fetched
//! while others are decoded, and a stream that is no longer polled holds none of the pool's
//! connections.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::buffer::Batch;
use crate::decode::Source;
use crate::error::{Error, Result};
use crate::event::Cursor;
use crate::protocol::Page;
use crate::shared::Shared;
use crate::task::Task;

/// The most pages that wait for the stream.
const DEPTH: usize = 2;

/// A page being decoded, and the cursor after it.
type InFlight<I> = (Task<Batch<I>>, Cursor);

/// The stream's end of the pipeline. Dropping it stops the tasks.
pub(super) struct ReadAhead<I> {
    pages: mpsc::Receiver<InFlight<I>>,
    fetcher: Task<Ending>,
}

/// The fetching task's end.
pub(super) struct PageSink<I> {
    pub shared: Arc<Shared>,
    pub source: Arc<dyn Source<I>>,
    pages: mpsc::Sender<InFlight<I>>,
}

pub(super) enum Progress<I> {
    /// Events, and the cursor after them.
    Page(Batch<I>, Cursor),
    Ended(Ending),
}

pub(super) enum Ending {
    Complete,
    /// The cursor cannot go on as it is, and has to be resumed.
    CursorLost,
}

impl<I: Send + Sync + 'static> ReadAhead<I> {
    pub fn start<F: Future<Output = Result<Ending>> + Send + 'static>(
        shared: &Arc<Shared>,
        source: Arc<dyn Source<I>>,
        fetch: impl FnOnce(PageSink<I>) -> F,
    ) -> Self {
        let (sender, pages) = mpsc::channel(DEPTH);
        let sink = PageSink {
            shared: Arc::clone(shared),
            source,
            pages: sender,
        };
        Self {
            pages,
            fetcher: Task::spawn(fetch(sink)),
        }
    }

    /// After an error or the end, it must not be called again.
    pub async fn next(&mut self) -> Result<Progress<I>> {
        match self.pages.recv().await {
            Some((mut decoding, cursor)) => Ok(Progress::Page(decoding.join().await?, cursor)),
            None => self.fetcher.join().await.map(Progress::Ended),
        }
    }
}

impl<I: Send + Sync + 'static> PageSink<I> {
    pub fn has_room(&self) -> bool {
        self.pages.capacity() > 0
    }

    /// Waits until a page can be sent at once, so that none is fetched only to wait in memory.
    pub async fn room(&self) -> Result<()> {
        self.pages
            .reserve()
            .await
            .map(drop)
            .map_err(|_| Error::Closed)
    }

    pub async fn send(&self, page: Page, cursor_after: Cursor) -> Result<()> {
        let place = self.pages.reserve().await.map_err(|_| Error::Closed)?;
        let decoding = decode(Arc::clone(&self.shared), Arc::clone(&self.source), page);
        place.send((Task::spawn(decoding), cursor_after));
        Ok(())
    }
}

async fn decode<I: 'static>(
    shared: Arc<Shared>,
    source: Arc<dyn Source<I>>,
    page: Page,
) -> Result<Batch<I>> {
    let mut retry = shared.retry();
    loop {
        let error = match source
            .decode(&mut shared.reading().connection(retry.limit), &page)
            .await
        {
            Ok(items) => return Ok(Batch::new(&page, items)),
            Err(error) => error,
        };
        retry.absorb(error).await?;
    }
}
