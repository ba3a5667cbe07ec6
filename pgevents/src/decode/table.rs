//! Decoding a table's events with its struct's `FromRow`.

use std::marker::PhantomData;
use std::sync::Arc;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use pgevents_migrate::{quote_ident, quote_literal};
use sqlx::{Column as _, Row};

use super::cast::{Cast, STALE_TYPE, Target};
use super::shapes::{PerShape, Shape};
use super::{Decoded, Open, Source, StreamInfo, change, guarded};
use crate::db::{Link, UNHURRIED};
use crate::error::MIGRATE;
use crate::outbox::{Op, Page, RawEvent};
use crate::{Error, Event, Listener, PgEvent, Result};

/// The result of `pgevents.open`.
#[derive(sqlx::FromRow)]
pub(super) struct Opened {
    pub id: i32,
    pub schema_name: Option<String>,
    pub table_name: Option<String>,
    columns: Vec<String>,
    column_ids: Vec<i32>,
    types: Vec<String>,
}

impl Opened {
    pub async fn fetch(link: &mut Link, stream: &str, definition: Option<&str>) -> Result<Self> {
        link.one_as(
            sqlx::query("SELECT * FROM pgevents.open($1, $2::jsonb)")
                .bind(stream)
                .bind(definition),
        )
        .await
    }

    fn columns(&self) -> impl Iterator<Item = ((&String, &i32), &String)> {
        self.columns.iter().zip(&self.column_ids).zip(&self.types)
    }
}

struct Table<T> {
    info: StreamInfo,
    binding: Mutex<Arc<Binding>>,
    row: PhantomData<fn() -> T>,
}

struct Binding {
    targets: Vec<Target>,
    casts: PerShape<Cast>,
}

pub(crate) fn table<T: PgEvent>() -> Open<Event<T>> {
    Box::new(|listener| Box::pin(open::<T>(listener)))
}

async fn open<T: PgEvent>(listener: &Listener) -> Result<Arc<dyn Source<Event<T>>>> {
    let mut link = listener.db().link(UNHURRIED);
    let opened = match Opened::fetch(&mut link, T::STREAM, Some(T::DEFINITION)).await {
        Err(Error::Setup { fix, .. }) if fix == MIGRATE && listener.config().runtime_install => {
            crate::listener::run_ddl(&mut link, T::TRIGGER_SQL).await?;
            Opened::fetch(&mut link, T::STREAM, Some(T::DEFINITION)).await
        }
        Err(Error::Setup { cause, fix }) if fix == MIGRATE => Err(Error::setup(
            cause,
            format!(
                "{fix} If the migrations are up to date, run `pgevents repair`, or this SQL:\n{}",
                T::TRIGGER_SQL
            ),
        )),
        opened => opened,
    }?;

    let target = |((name, &column_id), sql_type): ((&String, &i32), &String)| {
        let column = T::COLUMNS.iter().find(|column| column.name == name)?;
        Some(Target {
            name: column.name,
            column_id,
            sql_type: sql_type.clone(),
        })
    };
    let targets: Vec<_> = opened.columns().filter_map(target).collect();
    check_types::<T>(&mut link, &targets).await?;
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
async fn check_types<T: PgEvent>(link: &mut Link, targets: &[Target]) -> Result<()> {
    let shape = Shape {
        columns: Arc::default(),
        column_ids: targets.iter().map(|target| target.column_id).collect(),
    };
    let rows = link.all(Cast::new(targets, shape).query(&[b"()"])?).await?;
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
                    "Change the field's type, or the column's with: SELECT pgevents.alter_table({}, {});",
                    quote_literal(&table),
                    quote_literal(&format!("ALTER {column} TYPE ..."))
                ),
            ));
        }
    }
    Ok(())
}

impl<T: PgEvent> Table<T> {
    async fn decode_events(
        &self,
        link: &mut Link,
        page: &Page,
        events: &[(usize, &RawEvent)],
    ) -> Result<Vec<Decoded<Event<T>>>> {
        let binding = Arc::clone(&self.binding.lock());
        let mut shapes = Vec::new();
        for (shape, cast) in binding
            .casts
            .load(link, events, |shape| Cast::new(&binding.targets, shape))
            .await?
        {
            let rows = events
                .iter()
                .filter(|(_, event)| event.shape == shape && event.op != Op::Gap);
            let records: Vec<_> = rows
                .flat_map(|(_, event)| [page.old(event), page.new_record(event)])
                .flatten()
                .collect();
            let rows = cast.rows(link, &records, |row| guarded(|| T::from_row(&row)));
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
    async fn rebind(&self, link: &mut Link) -> Result<()> {
        let opened = Opened::fetch(link, T::STREAM, None).await?;
        let mut binding = self.binding.lock();
        let mut targets = binding.targets.clone();
        for target in &mut targets {
            let column = opened
                .columns()
                .find(|((_, id), _)| **id == target.column_id);
            target.sql_type = column.map_or("text", |(_, sql_type)| sql_type).to_owned();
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
        link: &'a mut Link,
        page: &'a Page,
    ) -> BoxFuture<'a, Result<Vec<Decoded<Event<T>>>>> {
        Box::pin(async move {
            let events = self.info.select(page);
            match self.decode_events(link, page, &events).await {
                Err(error) if error.code().is_some_and(|code| STALE_TYPE.contains(&code)) => {
                    self.rebind(link).await?;
                    self.decode_events(link, page, &events).await
                }
                items => items,
            }
        })
    }
}
