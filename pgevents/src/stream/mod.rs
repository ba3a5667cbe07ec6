//! Live streams.
//!
//! A stream is *attached* while the listener's one poll fills its buffer. It attaches only between
//! two windows of that poll, and whatever lies between its own cursor and that point (after a
//! position, the current rows, an overflow or a crash) it reads for itself.

mod buffer;
mod builder;
mod catch_up;
mod current_rows;
mod fanout;
mod read_ahead;
mod reader;
mod registry;

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::stream::{BoxStream, FusedStream, Stream, StreamExt};

use buffer::Batch;
pub use builder::StreamBuilder;
pub(crate) use fanout::AnyFanout;
pub(crate) use registry::Fanouts;

use crate::Result;

type Filter<I> = Box<dyn FnMut(&I) -> bool + Send>;

/// Committed events, each once and in order: [`Event`](crate::Event)s or [`Message`](crate::Message)s.
///
/// It waits out lost connections. Where events are missing or unreadable it yields an
/// [`Error`](crate::Error) and goes on. It ends only when its listener or pool is closed, under
/// [`Overflow::Disconnect`](crate::Overflow::Disconnect), or after yielding the error with which
/// its listener [failed](crate::Health::Failed).
///
/// # Cancel safety
///
/// Dropping the future of `next()` loses nothing.
#[must_use = "streams do nothing unless polled"]
pub struct EventStream<I> {
    batch: Batch<I>,
    batches: futures::stream::Fuse<BoxStream<'static, Batch<I>>>,
    filters: Vec<Filter<I>>,
}

impl<I: Clone> Stream for EventStream<I> {
    type Item = Result<I>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        loop {
            match this.batch.next() {
                Some(Ok(item)) if !this.filters.iter_mut().all(|keep| keep(&item)) => {}
                Some(item) => return Poll::Ready(Some(item)),
                None => match ready!(this.batches.poll_next_unpin(cx)) {
                    Some(batch) => this.batch = batch,
                    None => return Poll::Ready(None),
                },
            }
        }
    }
}

impl<I: Clone> FusedStream for EventStream<I> {
    fn is_terminated(&self) -> bool {
        self.batches.is_terminated()
    }
}

impl<I> std::fmt::Debug for EventStream<I> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("EventStream").finish_non_exhaustive()
    }
}
