//! One sample of each workload, taken in a database of its own.

use std::time::Duration;

use anyhow::Result;
use pgevents_testdb::Login;
use sqlx::PgConnection;
use tokio::time::sleep;

use super::workload::{Sizes, Workload};
use crate::cluster::Cluster;
use crate::order::{DELETE_ORDERS, UPDATE_ORDERS};
use crate::reader::{Delivery, Options};
use crate::report::Figures;
use crate::rig::Rig;
use crate::statements::{self, Work};
use crate::systems::System;
use crate::writers::{Pace, Writers};

pub const WRITES: &str = "writes/s";
pub const P50: &str = "p50 ms";
pub const P99: &str = "p99 ms";
pub const DRAINED: &str = "events/s";
pub const MEMORY: &str = "peak MB";
const GROWTH: &str = "time at 10x, relative";
const RELATIVE_QUERIES: &str = "queries, many streams to one";
const RELATIVE_BLOCKS: &str = "blocks, many streams to one";
pub const QUERIES: &str = "queries/s";
pub const WAL: &str = "WAL bytes";
/// Each bulk statement's time, and the name of what it adds to the time without a trigger.
pub const BULK: [(&str, &str); 3] = [
    ("insert µs/row", "insert, added µs/row"),
    ("update µs/row", "update, added µs/row"),
    ("delete µs/row", "delete, added µs/row"),
];

const LIGHT_LOAD: Pace = Pace::PerSecond(100.0);

pub async fn sample(
    cluster: &Cluster,
    workload: Workload,
    system: System,
    sizes: &Sizes,
) -> Result<Figures> {
    let sampler = Sampler {
        cluster,
        system,
        sizes,
    };
    match workload {
        Workload::Writes | Workload::MildFsync => sampler.writes(16).await,
        Workload::SlowFsync => sampler.writes(32).await,
        Workload::Bulk => sampler.bulk().await,
        Workload::Latency => sampler.latency(4, Some(LIGHT_LOAD)).await,
        Workload::LoadedLatency => sampler.latency(16, None).await,
        Workload::Drain => sampler.drain().await,
        Workload::Drain10x => sampler.drain_10x().await,
        Workload::Streams => sampler.streams().await,
        Workload::Idle => sampler.idle().await,
    }
}

struct Sampler<'a> {
    cluster: &'a Cluster,
    system: System,
    sizes: &'a Sizes,
}

impl Sampler<'_> {
    async fn writes(&self, count: usize) -> Result<Figures> {
        self.with_writers(Options::default(), count, async |rig, writers| {
            let load = rig
                .load(
                    writers,
                    Pace::Saturated,
                    seconds(self.sizes.saturated_seconds),
                )
                .await?;
            Ok(vec![
                (WRITES, load.writes_per_second),
                ("delivered/s", load.delivered_per_second),
            ])
        })
        .await
    }

    async fn bulk(&self) -> Result<Figures> {
        let rows = self.sizes.bulk_rows;
        self.with_rig(Options::default(), async |rig, _| {
            let mut times = vec![rig.insert(rows).await?];
            for sql in [UPDATE_ORDERS, DELETE_ORDERS] {
                // The reader's work on one statement must not be charged to the next.
                rig.catch_up().await?;
                times.push(rig.change(sql, 1..=rows).await?);
            }
            let micros = times
                .iter()
                .map(|time| time.as_secs_f64() * 1e6 / rows as f64);
            Ok(BULK.iter().map(|names| names.0).zip(micros).collect())
        })
        .await
    }

    /// Without a `pace`, writes at half the rate at which this system has just delivered.
    async fn latency(&self, count: usize, pace: Option<Pace>) -> Result<Figures> {
        let options = Options {
            timed: true,
            ..Options::default()
        };
        self.with_writers(options, count, async |rig, writers| {
            let pace = match pace {
                Some(pace) => pace,
                None => {
                    let probe = rig
                        .load(
                            writers,
                            Pace::Saturated,
                            seconds(self.sizes.saturated_seconds),
                        )
                        .await?;
                    Pace::PerSecond((probe.delivered_per_second / 2.0).max(1.0))
                }
            };
            rig.load(writers, pace, seconds(self.sizes.warm_up_seconds))
                .await?;
            let load = rig
                .load(writers, pace, seconds(self.sizes.paced_seconds))
                .await?;
            let Delivery {
                p50_millis,
                p99_millis,
                ..
            } = load.delivery;
            Ok(vec![
                (P50, p50_millis),
                (P99, p99_millis),
                (WRITES, load.writes_per_second),
            ])
        })
        .await
    }

    async fn drain(&self) -> Result<Figures> {
        let rows = match self.system {
            System::Notify | System::UuidOutbox => {
                (self.sizes.backlog_rows / self.sizes.notify_backlog_divisor).max(1)
            }
            _ => self.sizes.backlog_rows,
        };
        let drained = self.read_backlog(rows).await?;
        Ok(vec![
            (DRAINED, rows as f64 / drained.seconds),
            (MEMORY, drained.peak_megabytes),
        ])
    }

    async fn drain_10x(&self) -> Result<Figures> {
        let rows = self.sizes.backlog_rows;
        let (usual, large) = (
            self.read_backlog(rows).await?,
            self.read_backlog(10 * rows).await?,
        );
        Ok(vec![
            (GROWTH, large.seconds / usual.seconds),
            (DRAINED, 10.0 * rows as f64 / large.seconds),
            (MEMORY, large.peak_megabytes),
        ])
    }

    async fn read_backlog(&self, rows: i64) -> Result<Delivery> {
        self.with_rig(
            Options {
                backlog: true,
                ..Options::default()
            },
            async |rig, login| {
                for done in (0..rows).step_by(self.sizes.transaction_rows.try_into()?) {
                    rig.insert(self.sizes.transaction_rows.min(rows - done))
                        .await?;
                }
                login.execute("CHECKPOINT").await?;
                // A short backlog would otherwise be charged with the wait for PgQ's last tick.
                sleep(Duration::from_millis(200)).await;
                rig.catch_up().await
            },
        )
        .await
    }

    async fn streams(&self) -> Result<Figures> {
        let (one, many) = (
            self.work_per_event(1).await?,
            self.work_per_event(self.sizes.streams).await?,
        );
        Ok(vec![
            (RELATIVE_QUERIES, many.queries / one.queries),
            (RELATIVE_BLOCKS, many.blocks / one.blocks),
            ("queries an event, many streams", many.queries),
            ("queries an event, one stream", one.queries),
        ])
    }

    async fn work_per_event(&self, streams: u64) -> Result<Work> {
        let options = Options {
            extra_streams: streams - 1,
            ..Options::default()
        };
        self.with_rig(options, async |rig, login| {
            let mut writers = Writers::connect(login, 4).await?;
            rig.load(
                &mut writers,
                LIGHT_LOAD,
                seconds(self.sizes.warm_up_seconds),
            )
            .await?;
            statements::take(&mut rig.connection).await?;
            let load = rig
                .load(&mut writers, LIGHT_LOAD, seconds(self.sizes.paced_seconds))
                .await?;
            let work = statements::take(&mut rig.connection).await?;
            Ok(Work {
                queries: work.queries / load.rows,
                blocks: work.blocks / load.rows,
                ..work
            })
        })
        .await
    }

    async fn idle(&self) -> Result<Figures> {
        let idle = self.sizes.idle_seconds;
        self.with_rig(Options::default(), async |rig, _| {
            rig.insert(1000).await?;
            rig.catch_up().await?;
            // Start-up work and the last acknowledgement are not idle cost.
            sleep(seconds(idle / 4.0)).await;
            statements::take(&mut rig.connection).await?;
            let before = wal_position(&mut rig.connection).await?;
            sleep(seconds(idle)).await;
            let wal = wal_position(&mut rig.connection).await? - before;
            let work = statements::take(&mut rig.connection).await?;
            Ok(vec![
                (QUERIES, work.queries / idle),
                ("server ms/s", work.millis / idle),
                (WAL, wal),
            ])
        })
        .await
    }

    /// Adds writers whose statements, like the reader's, are already prepared and planned.
    async fn with_writers<T>(
        &self,
        options: Options,
        count: usize,
        work: impl AsyncFnOnce(&mut Rig, &mut Writers) -> Result<T>,
    ) -> Result<T> {
        self.with_rig(options, async |rig, login| {
            let mut writers = Writers::connect(login, count).await?;
            rig.load(
                &mut writers,
                Pace::Saturated,
                seconds(self.sizes.warm_up_seconds),
            )
            .await?;
            work(rig, &mut writers).await
        })
        .await
    }

    async fn with_rig<T>(
        &self,
        options: Options,
        work: impl AsyncFnOnce(&mut Rig, &Login) -> Result<T>,
    ) -> Result<T> {
        self.cluster
            .in_new_database(async |database| {
                let mut rig = Rig::new(database, self.system, options).await?;
                let result = work(&mut rig, database).await?;
                rig.finish().await?;
                Ok(result)
            })
            .await
    }
}

async fn wal_position(connection: &mut PgConnection) -> Result<f64> {
    Ok(
        sqlx::query_scalar("SELECT (pg_current_wal_insert_lsn() - '0/0')::float8")
            .fetch_one(connection)
            .await?,
    )
}

fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}
