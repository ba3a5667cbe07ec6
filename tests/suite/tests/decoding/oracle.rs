//! Comparing a table's events with its rows, and counting the trips to the server.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, ensure};
use pgevents::{Error, Event, EventStream, Listener, PgEvent};
use pgevents_testdb::Database;
use pgevents_tests::next;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, PgPool};

use crate::counts::{CAST, calls};
use crate::{meter, support};

pub trait Row: PgEvent + Debug {}

impl<T: PgEvent + Debug> Row for T {}

/// A struct as `Debug` prints it, which unlike `==` shows a decimal's scale and a zero's sign, or
/// the message of its error.
pub type Outcome = Result<String, String>;

/// What `query_as` makes of a row.
pub fn from_row<T: Row>(row: &PgRow) -> Outcome {
    match catch_unwind(AssertUnwindSafe(|| T::from_row(row))) {
        Ok(Ok(row)) => Ok(format!("{row:?}")),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err("a panic".to_owned()),
    }
}

pub async fn next_outcome<T: Row>(stream: &mut EventStream<Event<T>>) -> Result<Outcome> {
    Ok(match next(stream).await? {
        Err(Error::Decode(error)) if error.cause.contains("panicked") => Err("a panic".to_owned()),
        Err(Error::Decode(error)) => Err(error.cause.clone()),
        event => Ok(format!("{:?}", event?.row().context("no row")?)),
    })
}

pub struct Oracle {
    pub listener: Listener,
    pub pool: PgPool,
    pub db: Database,
}

/// What some inserts came to.
#[derive(Debug, PartialEq)]
pub struct Cost {
    /// The queries that cast values.
    pub trips: i64,
    pub errors: usize,
}

pub const FREE: Cost = Cost {
    trips: 0,
    errors: 0,
};

impl Oracle {
    pub async fn new(ddl: &str) -> Result<Self> {
        let db = meter::database().await?;
        db.execute(ddl).await?;
        let pool = db.pool().await?;
        let listener = support::settings().connect(&pool).await?;
        Ok(Self { listener, pool, db })
    }

    /// Makes the table of `T`, which numbers its rows in `place`, and follows it.
    pub async fn follow<T: Row>(&self, columns: &str) -> Result<EventStream<Event<T>>> {
        let create = format!("CREATE TABLE {} (place serial, {columns})", T::TABLE);
        support::run(&self.pool, &format!("{create}; {}", T::TRIGGER_SQL)).await?;
        Ok(T::events(&self.listener).await?)
    }

    /// Empties the table, runs the inserts, and checks that each event is what `query_as` gives.
    pub async fn check<T: Row>(
        &self,
        stream: &mut EventStream<Event<T>>,
        inserts: &str,
    ) -> Result<Cost> {
        let before = calls(&self.pool, CAST).await?;
        support::run(&self.pool, &format!("TRUNCATE {}; {inserts}", T::TABLE)).await?;
        next(stream).await??;
        let all = format!("SELECT * FROM {} ORDER BY place", T::TABLE);
        let rows = sqlx::query(AssertSqlSafe(all))
            .fetch_all(&self.pool)
            .await?;
        ensure!(!rows.is_empty(), "nothing was inserted");
        let mut errors = 0;
        for row in &rows {
            let expected = from_row::<T>(row);
            assert_eq!(next_outcome(stream).await?, expected, "{}", T::TABLE);
            errors += usize::from(expected.is_err());
        }
        let trips = calls(&self.pool, CAST).await? - before;
        Ok(Cost { trips, errors })
    }
}
