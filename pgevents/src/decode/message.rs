//! Decoding one kind of a topic's messages from JSON.

use std::marker::PhantomData;
use std::sync::Arc;

use futures::future::BoxFuture;
use sqlx::Row;

use super::{Decoded, Open, Source, StreamInfo, guarded};
use crate::db::{Link, UNHURRIED};
use crate::outbox::{Page, record};
use crate::{Message, PgMessage, Result};

struct Topic<M> {
    info: StreamInfo,
    message: PhantomData<fn() -> M>,
}

pub(crate) fn topic<M: PgMessage>() -> Open<Message<M>> {
    Box::new(|listener| {
        Box::pin(async move {
            let query = sqlx::query("SELECT pgevents.create_topic($1)").bind(M::TOPIC);
            let id = listener.db().link(UNHURRIED).one(query).await?.try_get(0)?;
            let info = StreamInfo {
                id,
                name: M::TOPIC.to_owned(),
                kind: Some(M::KIND),
                schema: "".into(),
                table: "".into(),
            };
            Ok(Arc::new(Topic {
                info,
                message: PhantomData,
            }) as _)
        })
    })
}

impl<M: PgMessage> Source<Message<M>> for Topic<M> {
    fn stream(&self) -> &StreamInfo {
        &self.info
    }

    fn decode<'a>(
        &'a self,
        _: &'a mut Link,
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
