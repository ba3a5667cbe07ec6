//! Single-row writers, each with its own connection and a transaction for every row.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use pgevents_testdb::Login;
use sqlx::PgConnection;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::order::Order;

#[derive(Clone, Copy, Debug)]
pub enum Pace {
    Saturated,
    /// Poisson arrivals, so that writes fall evenly across any reader's polling period.
    PerSecond(f64),
}

pub struct Writers {
    connections: Vec<PgConnection>,
}

impl Writers {
    pub async fn connect(login: &Login, count: usize) -> Result<Self> {
        Ok(Self {
            connections: try_join_all((0..count).map(|_| login.connect())).await?,
        })
    }

    /// Inserts orders from id `first` on for `duration`, and returns their ids.
    pub async fn run(
        &mut self,
        first: i64,
        pace: Pace,
        duration: Duration,
    ) -> Result<RangeInclusive<i64>> {
        let next_id = Arc::new(AtomicI64::new(first));
        let mean_gap = match pace {
            Pace::Saturated => None,
            Pace::PerSecond(rate) => Some(Duration::try_from_secs_f64(
                self.connections.len() as f64 / rate,
            )?),
        };
        let end = Instant::now() + duration;
        let tasks: JoinSet<_> = (self.connections.drain(..).zip(first.unsigned_abs()..))
            .map(|(connection, seed)| write(connection, next_id.clone(), mean_gap, end, seed))
            .collect();
        self.connections = tasks.join_all().await.into_iter().collect::<Result<_>>()?;
        Ok(first..=next_id.load(Ordering::Relaxed) - 1)
    }
}

async fn write(
    mut connection: PgConnection,
    next_id: Arc<AtomicI64>,
    mean_gap: Option<Duration>,
    end: Instant,
    seed: u64,
) -> Result<PgConnection> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut due = Instant::now();
    loop {
        if let Some(mean) = mean_gap {
            due += mean.mul_f64(-(1.0 - random.f64()).ln());
            sleep_until(due.min(end)).await;
        }
        if Instant::now() >= end {
            return Ok(connection);
        }
        insert(
            &mut connection,
            Order::new(next_id.fetch_add(1, Ordering::Relaxed)),
        )
        .await?;
    }
}

async fn insert(connection: &mut PgConnection, order: Order) -> Result<()> {
    sqlx::query("INSERT INTO orders VALUES ($1, $2, $3, $4, $5, $6, $7, $8)")
        .bind(order.id)
        .bind(order.quantity)
        .bind(order.email)
        .bind(order.status)
        .bind(order.total)
        .bind(order.created_at)
        .bind(order.gift)
        .bind(order.note)
        .execute(connection)
        .await?;
    Ok(())
}
