//! Decoding a table's events with its struct's `FromRow`.

use std::marker::PhantomData;
use std::sync::Arc;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use pgevents_migrate::quote_ident;
use sqlx::{Column as _, Row};

use super::cast::{Cast, is_stale_type};
use super::shapes::PerShape;
use super::{Decoded, Source, StreamInfo, change, guarded};
use crate::db::TimedConnection;
use crate::protocol::{self, CastQuery, Op, OpenedStream, Page, RawEvent, StreamColumn, Target};
use crate::{Error, Event, PgEvent, Result};

struct Table<T> {
    info: StreamInfo,
    binding: Mutex<Arc<Binding>>,
    row: PhantomData<fn() -> T>,
}

struct Binding {
    targets: Vec<Target>,
    casts: PerShape<Cast>,
}

/// The decoder of `T`. It fails if sqlx would not decode a column as its field's type.
pub(crate) async fn table<T: PgEvent>(
    connection: &mut TimedConnection,
    opened: OpenedStream,
) -> Result<Arc<dyn Source<Event<T>>>> {
    let target = |column: StreamColumn| {
        let field = T::COLUMNS.iter().find(|field| field.name == column.name)?;
        Some(Target {
            name: field.name,
            column_id: column.id,
            sql_type: column.sql_type,
        })
    };
    let targets: Vec<_> = opened.columns.into_iter().filter_map(target).collect();
    check_types::<T>(connection, &targets).await?;
    Ok(Arc::new(Table {
        info: StreamInfo {
            id: opened.id,
            name: T::STREAM.to_owned(),
            kind: None,
            schema: T::SCHEMA.into(),
            table: T::TABLE.into(),
        },
        binding: Mutex::new(Arc::new(Binding {
            targets,
            casts: PerShape::default(),
        })),
        row: PhantomData,
    }))
}

/// Casts a row of NULLs, to learn each column's type as sqlx sees it.
async fn check_types<T: PgEvent>(
    connection: &mut TimedConnection,
    targets: &[Target],
) -> Result<()> {
    let column_ids: Vec<_> = targets.iter().map(|target| target.column_id).collect();
    let query = CastQuery::new(targets, &column_ids);
    let rows = query
        .run(connection, &[b"()"], std::convert::identity)
        .await?;
    for (target, found) in targets.iter().zip(rows.iter().flat_map(Row::columns)) {
        if let Some(field) = T::COLUMNS
            .iter()
            .find(|field| field.name == target.name && !(field.accepts)(found.type_info()))
        {
            let (table, column) = (
                format!("{}.{}", quote_ident(T::SCHEMA), quote_ident(T::TABLE)),
                quote_ident(field.name),
            );
            return Err(Error::setup(
                format!(
                    "column {column} of {table} is {}, which sqlx does not decode as {}",
                    target.sql_type,
                    (field.rust_type)()
                ),
                format!(
                    "Change the field's type, or the column's with: {}",
                    protocol::retype_advice(&table, &column)
                ),
            ));
        }
    }
    Ok(())
}

impl<T: PgEvent> Table<T> {
    async fn decode_events(
        &self,
        connection: &mut TimedConnection,
        page: &Page,
        events: &[(usize, &RawEvent)],
    ) -> Result<Vec<Decoded<Event<T>>>> {
        let binding = Arc::clone(&self.binding.lock());
        let mut shapes = Vec::new();
        for (shape, cast) in binding
            .casts
            .load(connection, events, |shape| {
                Cast::new(&binding.targets, shape)
            })
            .await?
        {
            let rows = events
                .iter()
                .filter(|(_, event)| event.shape == shape && event.op != Op::Gap);
            let records: Vec<_> = rows
                .flat_map(|(_, event)| [page.old(event), page.new_record(event)])
                .flatten()
                .collect();
            let rows = cast.rows(connection, &records, |row| guarded(|| T::from_row(&row)));
            shapes.push((shape, rows.await?.into_iter(), cast));
        }

        Ok(self.info.items(page, events, |event, meta| {
            let Some((_, rows, cast)) = shapes.iter_mut().find(|(shape, ..)| *shape == event.shape)
            else {
                return Err(("its shape is unknown".to_owned(), Arc::default()));
            };
            let mut next = |_| {
                rows.next()
                    .unwrap_or_else(|| Err("the server returned too few rows".to_owned()))
            };
            match (
                page.old(event).map(&mut next).transpose(),
                page.new_record(event).map(&mut next).transpose(),
            ) {
                (Ok(old), Ok(new)) => Ok(Event::new(change(event.op, old, new), meta)),
                (Err(cause), _) | (_, Err(cause)) => Err((cause, Arc::clone(&cast.columns))),
            }
        }))
    }

    /// Takes up the columns' present types. A column that is gone keeps its text.
    async fn rebind(&self, connection: &mut TimedConnection) -> Result<()> {
        let opened = protocol::open(connection, T::STREAM, None).await?;
        let mut binding = self.binding.lock();
        let mut targets = binding.targets.clone();
        for target in &mut targets {
            let column = opened
                .columns
                .iter()
                .find(|column| column.id == target.column_id);
            target.sql_type = column.map_or("text", |column| &column.sql_type).to_owned();
        }
        *binding = Arc::new(Binding {
            targets,
            casts: PerShape::default(),
        });
        Ok(())
    }
}

impl<T: PgEvent> Source<Event<T>> for Table<T> {
    fn stream(&self) -> &StreamInfo {
        &self.info
    }

    fn decode<'a>(
        &'a self,
        connection: &'a mut TimedConnection,
        page: &'a Page,
    ) -> BoxFuture<'a, Result<Vec<Decoded<Event<T>>>>> {
        Box::pin(async move {
            let events = self.info.select(page);
            match self.decode_events(connection, page, &events).await {
                Err(error) if is_stale_type(&error) => {
                    self.rebind(connection).await?;
                    self.decode_events(connection, page, &events).await
                }
                items => items,
            }
        })
    }
}
