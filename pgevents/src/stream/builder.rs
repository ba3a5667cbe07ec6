//! A stream's options.

use std::sync::Arc;

use futures::StreamExt;
use futures::future::BoxFuture;

use super::buffer::Batch;
use super::reader::StreamReader;
use super::{EventStream, Fanouts, Filter};
use crate::setup::Open;
use crate::shared::Handle;
use crate::{Event, Position, Result};

/// Options for an [`EventStream`]. Await it to get the stream.
#[must_use = "await this to get the stream"]
pub struct StreamBuilder<I> {
    handle: Handle,
    fanouts: Arc<Fanouts>,
    open: Open<I>,
    current_rows: bool,
    after: Option<Position>,
    filters: Vec<Filter<I>>,
}

impl<I> StreamBuilder<I> {
    pub(crate) fn new(handle: Handle, fanouts: Arc<Fanouts>, open: Open<I>) -> Self {
        Self {
            handle,
            fanouts,
            open,
            current_rows: false,
            after: None,
            filters: Vec::new(),
        }
    }

    /// Begins after an earlier event of this stream instead of now. If events since then are no
    /// longer kept, the first item is [`Error::Gap`](crate::Error::Gap). A position from amid
    /// the current rows gives [`Change::Reset`](crate::Change::Reset) and all the rows again.
    pub fn after(mut self, position: Position) -> Self {
        self.after = Some(position);
        self
    }

    /// Yields only the events that `keep` returns true for, and all errors.
    pub fn filter(mut self, keep: impl FnMut(&I) -> bool + Send + 'static) -> Self {
        self.filters.push(Box::new(keep));
        self
    }
}

impl<T> StreamBuilder<Event<T>> {
    /// Begins with the table's rows as [`Change::Current`](crate::Change::Current), then
    /// [`Change::Ready`](crate::Change::Ready), then changes, with none missed or repeated.
    ///
    /// After a gap or a lag come [`Change::Reset`](crate::Change::Reset) and the rows again.
    /// Together with [`after`](Self::after), the rows are sent only then.
    pub fn with_current_rows(mut self) -> Self {
        self.current_rows = true;
        self
    }
}

impl<I: Clone + Send + Sync + 'static> IntoFuture for StreamBuilder<I> {
    type Output = Result<EventStream<I>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            handle,
            fanouts,
            open,
            current_rows,
            after,
            filters,
        } = self;
        Box::pin(async move {
            let shared = &handle.shared;
            let start = async {
                let fanout = fanouts.of(open(&shared.db, shared.config.if_missing).await?);
                StreamReader::start(handle.clone(), fanout, current_rows, after).await
            };
            let reader = shared.until_closed(start).await?;
            let batches = futures::stream::unfold(reader, |mut reader| async move {
                Some((reader.next().await?, reader))
            });
            Ok(EventStream {
                batch: Batch::default(),
                batches: batches.boxed().fuse(),
                filters,
            })
        })
    }
}

impl<I> std::fmt::Debug for StreamBuilder<I> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StreamBuilder")
            .field("after", &self.after)
            .finish_non_exhaustive()
    }
}
