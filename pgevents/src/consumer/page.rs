//! A page of events, as a consumer's sources decode it.

use std::sync::Arc;

use crate::db::TimedConnection;
use crate::decode::Source;
use crate::error::Result;
use crate::protocol::Page;

pub(super) type Sources<I> = Arc<[Arc<dyn Source<I>>]>;

pub(super) struct DecodedPage<I> {
    pub page: Page,
    /// What each of its events decodes to. `None` is for one that no source reads.
    pub items: Vec<Option<Result<I>>>,
}

impl<I: 'static> DecodedPage<I> {
    pub async fn new(
        connection: &mut TimedConnection,
        sources: &Sources<I>,
        page: Page,
    ) -> Result<Self> {
        let mut items: Vec<_> = page.events.iter().map(|_| None).collect();
        for source in sources.iter() {
            for (index, item) in source.decode(connection, &page).await? {
                items[index] = Some(item);
            }
        }
        Ok(Self { page, items })
    }
}
