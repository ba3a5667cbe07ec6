//! Wrapping a source's items, so that one consumer can have several sources.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::{Decoded, Source, StreamInfo};
use crate::db::TimedConnection;
use crate::error::{DecodeError, Error, Result};
use crate::protocol::{Page, RawEvent};
use crate::task;

struct Mapped<A, I> {
    source: Arc<dyn Source<A>>,
    wrap: fn(A) -> I,
}

pub(crate) fn mapped<A: Send + 'static, I: 'static>(
    source: Arc<dyn Source<A>>,
    wrap: fn(A) -> I,
) -> Arc<dyn Source<I>> {
    Arc::new(Mapped { source, wrap })
}

impl<A: 'static, I> Mapped<A, I> {
    /// The function is the last step of decoding, so its panic is that event's decode error.
    fn wrap(&self, item: A, page: &Page, event: &RawEvent) -> Result<I> {
        task::catch(|| (self.wrap)(item)).map_err(|panic| {
            let stream = self.source.stream();
            Error::Decode(Arc::new(DecodeError {
                stream: stream.name.clone(),
                cause: format!("the function that wraps it panicked: {panic}"),
                meta: page.meta(event, false, stream.schema.clone(), stream.table.clone()),
                old: None,
                new: None,
            }))
        })
    }
}

impl<A: Send + 'static, I: 'static> Source<I> for Mapped<A, I> {
    fn stream(&self) -> &StreamInfo {
        self.source.stream()
    }

    fn decode<'a>(
        &'a self,
        connection: &'a mut TimedConnection,
        page: &'a Page,
    ) -> BoxFuture<'a, Result<Vec<Decoded<I>>>> {
        Box::pin(async move {
            let items = self.source.decode(connection, page).await?;
            let wrap = |(index, item): Decoded<A>| {
                (
                    index,
                    item.and_then(|item| self.wrap(item, page, &page.events[index])),
                )
            };
            Ok(items.into_iter().map(wrap).collect())
        })
    }
}
