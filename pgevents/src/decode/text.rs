//! Reading any stream with no struct.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::shapes::PerShape;
use super::table::Opened;
use super::{Decoded, Open, Source, StreamInfo, change};
use crate::db::{Link, UNHURRIED};
use crate::outbox::{Page, record};
use crate::{Event, Result, TextRow};

struct Text {
    info: StreamInfo,
    columns: PerShape<Arc<[String]>>,
}

pub(crate) fn text(name: String) -> Open<Event<TextRow>> {
    Box::new(move |listener| {
        let name = name.clone();
        Box::pin(async move {
            let opened = Opened::fetch(&mut listener.db().link(UNHURRIED), &name, None).await?;
            let (schema, table) = (
                opened.schema_name.unwrap_or_default().into(),
                opened.table_name.unwrap_or_default().into(),
            );
            let info = StreamInfo {
                id: opened.id,
                name,
                kind: None,
                schema,
                table,
            };
            Ok(Arc::new(Text {
                info,
                columns: PerShape::default(),
            }) as _)
        })
    })
}

pub(super) fn row(columns: &[String], record: &[u8]) -> TextRow {
    let values = record::fields(record)
        .map(|field| field.map(|text| String::from_utf8_lossy(&text).into_owned()));
    TextRow(columns.iter().cloned().zip(values).collect())
}

impl Source<Event<TextRow>> for Text {
    fn stream(&self) -> &StreamInfo {
        &self.info
    }

    fn decode<'a>(
        &'a self,
        link: &'a mut Link,
        page: &'a Page,
    ) -> BoxFuture<'a, Result<Vec<Decoded<Event<TextRow>>>>> {
        Box::pin(async move {
            let events = self.info.select(page);
            let shapes = self
                .columns
                .load(link, &events, |shape| shape.columns)
                .await?;
            Ok(self.info.items(page, &events, |event, meta| {
                let columns = shapes
                    .iter()
                    .find(|(shape, _)| *shape == event.shape)
                    .map_or(&[][..], |(_, columns)| columns);
                let old = page.old(event).map(|record| row(columns, record));
                let mut new = page.new_record(event).map(|record| row(columns, record));
                if let (Some(new), Some(kind)) = (&mut new, page.kind(event)) {
                    new.0
                        .insert(0, ("kind".to_owned(), Some(kind.into_owned())));
                }
                Ok(Event::new(change(event.op, old, new), meta))
            }))
        })
    }
}
