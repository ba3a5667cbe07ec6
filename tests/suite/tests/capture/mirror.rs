//! A copy of a table that is kept from its events, and a way to test both kinds of trigger.

use std::fmt::Debug;
use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use pgevents::{Change, Error, Event, EventStream, PgEvent};
use pgevents_migrate::{quote_ident, quote_literal};
use pgevents_tests::{Fixture, next};
use sqlx::AssertSqlSafe;

/// Declares the structs `$module::Plain` and `$module::Packed`, and runs each test with both.
macro_rules! both_ways {
    ($module:ident($($option:tt)*) $fields:tt $($test:ident),* $(,)?) => {
        mod $module {
            #[allow(unused_imports)]
            use super::*;

            #[derive(Clone, Debug, PartialEq, sqlx::FromRow, pgevents::PgEvent)]
            #[pg_event($($option)*)]
            pub struct Plain $fields

            #[derive(Clone, Debug, PartialEq, sqlx::FromRow, pgevents::PgEvent)]
            #[pg_event(packed, $($option)*)]
            pub struct Packed $fields

            $(mod $test {
                #[tokio::test]
                async fn row() -> anyhow::Result<()> {
                    super::super::$test::<super::Plain>().await
                }

                #[tokio::test]
                async fn packed() -> anyhow::Result<()> {
                    super::super::$test::<super::Packed>().await
                }
            })*
        }
    };
}

pub const ITEMS: &str = "CREATE TABLE items (id bigint PRIMARY KEY, value bigint DEFAULT 0)";

pub trait Row: PgEvent + Clone + Debug + PartialEq + Unpin {}

impl<T: PgEvent + Clone + Debug + PartialEq + Unpin> Row for T {}

pub type Items<T> = Vec<pgevents::Result<Event<T>>>;

/// Everything that the stream has been sent so far. A gap of the test's own marks the end.
pub async fn drain<T>(
    fixture: &Fixture,
    name: &str,
    stream: &mut EventStream<Event<T>>,
) -> Result<Items<T>> {
    const END: &str = "the end of a step";
    // The lock waits out a listener's audit, whose gap could otherwise follow the mark.
    let mark = format!(
        "SELECT FROM pgevents.streams FOR NO KEY UPDATE;
         SELECT pgevents.audit(ARRAY[id]), pgevents.record_gap(s, '{END}')
         FROM pgevents.streams s WHERE name = {}",
        quote_literal(name)
    );
    fixture.sql(&mark).await?;
    let mut items = Vec::new();
    loop {
        match next(stream).await? {
            Err(Error::Gap { reason, .. }) if reason == END => return Ok(items),
            item => items.push(item),
        }
    }
}

/// A letter for each item: its action's first, `E` for a decode error, `G` for a run of gaps.
pub fn letters<T>(items: &Items<T>) -> String {
    let mut letters = String::new();
    for item in items {
        match item {
            Ok(event) => letters.push_str(&event.action().to_string()[..1].to_uppercase()),
            Err(Error::Decode(_)) => letters.push('E'),
            Err(Error::Gap { .. }) if letters.ends_with('G') => {}
            Err(Error::Gap { .. }) => letters.push('G'),
            Err(error) => letters.push_str(&format!("<{error}>")),
        }
    }
    letters
}

pub struct Mirror<T> {
    pub fixture: Fixture,
    pub stream: EventStream<Event<T>>,
    /// The items of the last step.
    pub items: Items<T>,
    /// What the events should add up to.
    pub query: String,
    rows: Vec<T>,
}

impl<T: Row> Mirror<T> {
    /// Runs `ddl` in a new database, and watches the table of `T`.
    pub async fn new(ddl: &str) -> Result<Self> {
        Self::on(Fixture::new().await?, ddl).await
    }

    pub async fn on(fixture: Fixture, ddl: &str) -> Result<Self> {
        fixture.watch::<T>(ddl).await?;
        let (schema, table) = (quote_ident(T::SCHEMA), quote_ident(T::TABLE));
        let mut mirror = Self {
            stream: T::events(&fixture.listener).await?,
            fixture,
            items: Vec::new(),
            query: format!("SELECT * FROM {schema}.{table}"),
            rows: Vec::new(),
        };
        mirror.rows = mirror.table().await?;
        Ok(mirror)
    }

    /// Runs `sql`, and gives the [`letters`] of all that arrived since the last step.
    pub async fn events(&mut self, sql: &str) -> Result<String> {
        self.sql(sql).await.with_context(|| sql.to_owned())?;
        self.items = drain(&self.fixture, T::STREAM, &mut self.stream).await?;
        Ok(letters(&self.items))
    }

    /// The same, and checks that the events lead to the table as `query_as` reads it.
    pub async fn replay(&mut self, sql: &str) -> Result<String> {
        let letters = self.events(sql).await?;
        let table = self.table().await?;
        if letters.contains('G') {
            self.rows = table;
            return Ok(letters);
        }
        for item in self.items.clone() {
            self.apply(item?.change())?;
        }
        ensure!(
            table.len() == self.rows.len() && table.iter().all(|row| self.rows.contains(row)),
            "after {sql}, {letters} gave {:?}, not {table:?}",
            self.rows
        );
        Ok(letters)
    }

    /// Checks that each statement leads to the table, by these events.
    pub async fn expect(&mut self, steps: &[(&str, &str)]) -> Result<()> {
        for (sql, letters) in steps {
            assert_eq!(self.replay(sql).await?, *letters, "{sql}");
        }
        Ok(())
    }

    /// The rows of the last step's events.
    pub fn rows(&self) -> Vec<T> {
        let events = self.items.iter().flatten();
        events.filter_map(Event::row).cloned().collect()
    }

    fn apply(&mut self, change: &Change<T>) -> Result<()> {
        if let Change::Update { old, .. } | Change::Delete(old) = change {
            let index = self.rows.iter().position(|row| row == old);
            self.rows
                .remove(index.with_context(|| format!("{change:?} follows no earlier event"))?);
        }
        match change {
            Change::Insert(new) | Change::Update { new, .. } => self.rows.push(new.clone()),
            Change::Truncate => self.rows.clear(),
            _ => {}
        }
        Ok(())
    }

    /// The table as `query_as` reads it.
    pub async fn table(&self) -> Result<Vec<T>> {
        let query = sqlx::query_as(AssertSqlSafe(self.query.as_str())).persistent(false);
        Ok(query.fetch_all(&self.pool).await?)
    }
}

impl<T> Deref for Mirror<T> {
    type Target = Fixture;

    fn deref(&self) -> &Fixture {
        &self.fixture
    }
}
