//! One system under test: the table, its capture, its reader, and a record of what was written.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::Result;
use pgevents_testdb::Login;
use sqlx::PgConnection;

use crate::ledger::Ledger;
use crate::order::{CREATE_ORDERS, INSERT_ORDERS};
use crate::reader::{Delivery, Options, Reader, Spec};
use crate::systems::System;
use crate::writers::{Pace, Writers};

pub struct Rig {
    pub connection: PgConnection,
    reader: Option<Reader>,
    written: Ledger,
    next_id: i64,
}

/// A stretch of single-row writes, after the reader has caught up with it.
pub struct Load {
    pub rows: f64,
    pub writes_per_second: f64,
    /// Counted until the last event arrived, so a reader that falls behind lowers it.
    pub delivered_per_second: f64,
    pub delivery: Delivery,
}

impl Rig {
    pub async fn new(login: &Login, system: System, options: Options) -> Result<Self> {
        login.execute(CREATE_ORDERS).await?;
        system.install(login, pgevents::INSTALL_SQL).await?;
        let url = login
            .as_role("reader", &login.password()?)?
            .url()
            .to_owned();
        let reader = match system {
            System::NoTrigger => None,
            _ => Some(
                Reader::spawn(Spec {
                    system,
                    url,
                    options,
                })
                .await?,
            ),
        };
        Ok(Self {
            connection: login.connect().await?,
            reader,
            written: Ledger::default(),
            next_id: 1,
        })
    }

    pub async fn load(
        &mut self,
        writers: &mut Writers,
        pace: Pace,
        duration: Duration,
    ) -> Result<Load> {
        let start = Instant::now();
        let ids = writers.run(self.next_id, pace, duration).await?;
        let writing = start.elapsed().as_secs_f64();
        let rows = (ids.end() + 1 - ids.start()) as f64;
        self.expect(ids);
        let delivery = self.catch_up().await?;
        Ok(Load {
            rows,
            writes_per_second: rows / writing,
            delivered_per_second: rows / (writing + delivery.seconds),
            delivery,
        })
    }

    /// Inserts `rows` new orders in one statement, and returns how long that took.
    pub async fn insert(&mut self, rows: i64) -> Result<Duration> {
        let ids = self.next_id..=self.next_id + rows - 1;
        self.change(INSERT_ORDERS, ids).await
    }

    /// Times a statement that changes the orders from `$1` to `$2`.
    pub async fn change(
        &mut self,
        sql: &'static str,
        ids: RangeInclusive<i64>,
    ) -> Result<Duration> {
        let start = Instant::now();
        sqlx::query(sql)
            .bind(ids.start())
            .bind(ids.end())
            .execute(&mut self.connection)
            .await?;
        let elapsed = start.elapsed();
        self.expect(ids);
        Ok(elapsed)
    }

    /// Waits until every event has arrived, and fails unless each did so once.
    pub async fn catch_up(&mut self) -> Result<Delivery> {
        match &mut self.reader {
            Some(reader) => reader.catch_up(self.written).await,
            None => Ok(Delivery::default()),
        }
    }

    /// Checks that nothing more has arrived, and ends the reader.
    pub async fn finish(mut self) -> Result<()> {
        self.catch_up().await?;
        match self.reader {
            Some(reader) => reader.stop().await,
            None => Ok(()),
        }
    }

    fn expect(&mut self, ids: RangeInclusive<i64>) {
        self.next_id = self.next_id.max(ids.end() + 1);
        self.written.add_all(ids);
    }
}
