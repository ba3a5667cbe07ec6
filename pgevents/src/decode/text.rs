//! Reading any stream with no struct.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::shapes::PerShape;
use super::{Decoded, Source, StreamInfo, change};
use crate::db::TimedConnection;
use crate::protocol::{OpenedStream, Page, record};
use crate::{Event, Result, TextRow};

struct Text {
    info: StreamInfo,
    columns: PerShape<Arc<[String]>>,
}

pub(crate) fn text(name: String, opened: OpenedStream) -> Arc<dyn Source<Event<TextRow>>> {
    let info = StreamInfo {
        id: opened.id,
        name,
        kind: None,
        schema: opened.schema.unwrap_or_default().into(),
        table: opened.table.unwrap_or_default().into(),
    };
    Arc::new(Text {
        info,
        columns: PerShape::default(),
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
        connection: &'a mut TimedConnection,
        page: &'a Page,
    ) -> BoxFuture<'a, Result<Vec<Decoded<Event<TextRow>>>>> {
        Box::pin(async move {
            let events = self.info.select(page);
            let shapes = self
                .columns
                .load(connection, &events, |shape| shape.columns)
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
