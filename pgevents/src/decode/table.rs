//! Decoding a table's events into its struct.
//!
//! The generated decoder takes the records first, if the struct has one. Any that it does not make
//! a struct of goes whole to the server and then to `FromRow`, so every error is `FromRow`'s own.

use std::sync::Arc;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use pgevents_migrate::quote_ident;
use sqlx::{Column as _, Row};

use super::cast::{Cast, is_stale_type};
use super::derived::Decoder;
use super::fields::FieldPlan;
use super::shapes::PerShape;
use super::{Decoded, Source, StreamInfo, change, guarded};
use crate::db::TimedConnection;
use crate::protocol::{self, Op, OpenedStream, Page, RawEvent, Shape, StreamColumn, Target};
use crate::{Error, Event, PgEvent, Result};

struct Table<T> {
    info: StreamInfo,
    binding: Mutex<Arc<Binding>>,
    decoder: Option<Decoder<T>>,
}

struct Binding {
    targets: Vec<Target>,
    plans: PerShape<Plan>,
}

/// How the records of one shape are read.
struct Plan {
    /// The names of a record's values.
    columns: Arc<[String]>,
    cast: Cast,
    fields: FieldPlan,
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
            plans: PerShape::default(),
        })),
        decoder: T::decoder(),
    }))
}

/// Casts a row of NULLs, to learn each column's type as sqlx sees it.
async fn check_types<T: PgEvent>(
    connection: &mut TimedConnection,
    targets: &[Target],
) -> Result<()> {
    let column_ids: Vec<_> = targets.iter().map(|target| target.column_id).collect();
    let rows = Cast::new(targets, &column_ids)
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
    fn plan(&self, targets: &[Target], shape: Shape) -> Plan {
        let cast = Cast::new(targets, &shape.column_ids);
        let fields = self.decoder.as_ref().map(|decoder| &decoder.fields[..]);
        Plan {
            columns: shape.columns,
            fields: FieldPlan::new(fields.unwrap_or_default(), &cast.targets),
            cast,
        }
    }

    /// A struct for each record, or the reason why there is none.
    async fn decode_records(
        &self,
        connection: &mut TimedConnection,
        plan: &Plan,
        records: &[&[u8]],
    ) -> Result<impl Iterator<Item = Result<T, String>> + use<T>> {
        let rows = match &self.decoder {
            Some(decoder) => plan.fields.decode(connection, decoder, records).await?,
            None => records.iter().map(|_| None).collect(),
        };
        let left = records.iter().zip(&rows).filter(|(_, row)| row.is_none());
        let left: Vec<_> = left.map(|(record, _)| *record).collect();
        let from_row = |row| guarded(|| T::from_row(&row));
        let mut cast = plan
            .cast
            .rows(connection, &left, from_row)
            .await?
            .into_iter();
        let row = move |row: Option<T>| row.map(Ok).or_else(|| cast.next());
        Ok(rows.into_iter().map_while(row))
    }

    async fn decode_events(
        &self,
        connection: &mut TimedConnection,
        page: &Page,
        events: &[(usize, &RawEvent)],
    ) -> Result<Vec<Decoded<Event<T>>>> {
        let binding = Arc::clone(&self.binding.lock());
        let plan = |shape| self.plan(&binding.targets, shape);
        let mut shapes = Vec::new();
        for (shape, plan) in binding.plans.load(connection, events, plan).await? {
            let mut records = Vec::with_capacity(events.len());
            for (_, event) in events {
                if event.shape == shape && event.op != Op::Gap {
                    records.extend(page.old(event));
                    records.extend(page.new_record(event));
                }
            }
            let rows = self.decode_records(connection, &plan, &records).await?;
            shapes.push((shape, rows, plan));
        }

        Ok(self.info.items(page, events, |event, meta| {
            let Some((_, rows, plan)) = shapes.iter_mut().find(|(shape, ..)| *shape == event.shape)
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
                (Err(cause), _) | (_, Err(cause)) => Err((cause, Arc::clone(&plan.columns))),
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
            plans: PerShape::default(),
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
