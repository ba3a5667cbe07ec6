//! The handler at the end of every reader: it counts events and times them.

use std::hint::black_box;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use chrono::{DateTime, Utc};
use hdrhistogram::Histogram;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::ledger::Ledger;
use crate::order::Order;

const STALL: Duration = Duration::from_secs(120);

struct State {
    ledger: Ledger,
    awaited: u64,
    latency_micros: Option<Histogram<u64>>,
}

pub struct Tally {
    state: Mutex<State>,
    reached: Notify,
}

impl Tally {
    /// Only a `timed` tally reads the clock for each event.
    pub fn new(timed: bool) -> Result<Self> {
        let latency_micros = timed.then(|| Histogram::new(3)).transpose()?;
        let state = State {
            ledger: Ledger::default(),
            awaited: 0,
            latency_micros,
        };
        Ok(Self {
            state: Mutex::new(state),
            reached: Notify::new(),
        })
    }

    /// Takes a peer's decoded event.
    pub fn change(&self, old: Option<Order>, new: Option<Order>) {
        let (old, new) = black_box((old, new));
        if let Some(row) = new.or(old) {
            self.row(row.id, row.created_at);
        }
    }

    pub fn row(&self, id: i64, sent: DateTime<Utc>) {
        let mut state = self.state();
        state.ledger.add(id);
        if let Some(histogram) = &mut state.latency_micros {
            let micros = (Utc::now() - sent).num_microseconds().unwrap_or(i64::MAX);
            // The histogram grows as needed, so recording cannot fail.
            let _ = histogram.record(micros.max(0).unsigned_abs());
        }
        if state.ledger.count == state.awaited {
            self.reached.notify_one();
        }
    }

    /// Waits until `count` events have arrived in all, and fails if they stop coming.
    pub async fn reach(&self, count: u64) -> Result<Ledger> {
        self.state().awaited = count;
        loop {
            let before = self.state().ledger;
            if before.count >= count {
                return Ok(before);
            }
            let stalled = timeout(STALL, self.reached.notified()).await.is_err()
                && self.state().ledger == before;
            ensure!(!stalled, "only {} of {count} events arrived", before.count);
        }
    }

    /// The median and 99th percentile in milliseconds since the last call.
    pub fn take_latency(&self) -> [f64; 2] {
        self.state()
            .latency_micros
            .as_mut()
            .map_or([0.0; 2], |histogram| {
                let millis =
                    [0.5, 0.99].map(|quantile| histogram.value_at_quantile(quantile) as f64 / 1e3);
                histogram.reset();
                millis
            })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
