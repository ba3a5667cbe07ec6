//! Decoding one kind of a topic's messages from JSON.

use std::marker::PhantomData;
use std::sync::Arc;

use futures::future::BoxFuture;

use super::{Decoded, Source, StreamInfo, guarded};
use crate::db::TimedConnection;
use crate::protocol::{Page, record};
use crate::{Message, PgMessage, Result};

struct Topic<M> {
    info: StreamInfo,
    message: PhantomData<fn() -> M>,
}

/// The decoder of `M`, whose topic has this id.
pub(crate) fn topic<M: PgMessage>(id: i32) -> Arc<dyn Source<Message<M>>> {
    let info = StreamInfo {
        id,
        name: M::TOPIC.to_owned(),
        kind: Some(M::KIND),
        schema: "".into(),
        table: "".into(),
    };
    Arc::new(Topic {
        info,
        message: PhantomData,
    })
}

impl<M: PgMessage> Source<Message<M>> for Topic<M> {
    fn stream(&self) -> &StreamInfo {
        &self.info
    }

    fn decode<'a>(
        &'a self,
        _: &'a mut TimedConnection,
        page: &'a Page,
    ) -> BoxFuture<'a, Result<Vec<Decoded<Message<M>>>>> {
        let items = self
            .info
            .items(page, &self.info.select(page), |event, meta| {
                let mut fields = record::fields(page.new_record(event).unwrap_or_default());
                let key = fields
                    .next()
                    .flatten()
                    .map(|key| String::from_utf8_lossy(&key).into_owned());
                let json = fields.next().flatten().unwrap_or_default();
                match guarded(|| serde_json::from_slice(&json)) {
                    Ok(payload) => Ok(Message::new(payload, key, meta)),
                    Err(cause) => Err((cause, ["key", "payload"].map(String::from).into())),
                }
            });
        Box::pin(std::future::ready(Ok(items)))
    }
}
