//! What is compared, on which systems and at what size.

use serde::Serialize;

use crate::cluster::Tuning;
use crate::report::Mode;
use crate::systems::System::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Workload {
    /// Single-row inserts from 16 writers
    Writes,
    /// The same with a 0.25 ms fsync
    MildFsync,
    /// The same from 32 writers, with a 1 ms fsync
    SlowFsync,
    /// One statement each that inserts, updates and deletes many rows
    Bulk,
    /// From sending a write to its handler, at 100 writes a second
    Latency,
    /// The same at half the rate at which each system can deliver
    LoadedLatency,
    /// Reading a stored backlog
    Drain,
    /// Reading a backlog, and one ten times its size
    #[value(name = "drain-10x")]
    #[serde(rename = "drain-10x")]
    #[strum(serialize = "drain-10x")]
    Drain10x,
    /// The database work of 1,000 streams against that of one
    Streams,
    /// Queries and WAL while nothing is written
    Idle,
}

impl Workload {
    pub fn usual_systems(self) -> &'static [System] {
        match self {
            Self::Writes | Self::MildFsync | Self::SlowFsync | Self::Bulk => {
                &[NoTrigger, Notify, UuidOutbox, Pgq, Pgevents, Packed]
            }
            Self::Latency => &[Notify, UuidOutbox, Pgq, Pgevents, Packed],
            Self::LoadedLatency => &[Pgq, Pgevents, Packed],
            Self::Drain => &[UuidOutbox, Pgq, Pgevents, Packed, Consumer],
            Self::Drain10x => &[Pgevents, Consumer],
            Self::Streams => &[Pgevents],
            Self::Idle => &[Pgq, Pgevents, Consumer],
        }
    }

    pub fn suits(self, system: System) -> bool {
        match self {
            Self::Writes | Self::MildFsync | Self::SlowFsync | Self::Bulk => true,
            Self::Drain10x => system.is_ours() || system == Pgq,
            Self::Streams => matches!(system, Pgevents | Packed),
            _ => system != NoTrigger,
        }
    }

    pub fn tuning(self) -> Tuning {
        match self {
            Self::MildFsync => Tuning::SlowFsync { micros: 250 },
            Self::SlowFsync => Tuning::SlowFsync { micros: 1000 },
            Self::Streams | Self::Idle => Tuning::Quiet,
            _ => Tuning::Standard,
        }
    }

    pub fn rounds(self, mode: Mode) -> u16 {
        match (mode, self) {
            (Mode::Tiny | Mode::Quick, _) | (_, Self::Drain10x | Self::Streams | Self::Idle) => 1,
            (_, Self::Writes | Self::MildFsync | Self::SlowFsync) => 5,
            _ => 3,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Sizes {
    pub warm_up_seconds: f64,
    pub saturated_seconds: f64,
    pub paced_seconds: f64,
    pub idle_seconds: f64,
    pub bulk_rows: i64,
    pub backlog_rows: i64,
    /// The NOTIFY designs drain a backlog this many times smaller, and are compared by rate.
    pub notify_backlog_divisor: i64,
    pub transaction_rows: i64,
    pub streams: u64,
}

impl Sizes {
    pub fn of(mode: Mode, transaction_rows: i64) -> Self {
        Self {
            warm_up_seconds: mode.pick(0.05, 0.2, 0.3),
            saturated_seconds: mode.pick(0.1, 1.0, 2.0),
            paced_seconds: mode.pick(0.2, 1.5, 4.0),
            idle_seconds: mode.pick(0.2, 3.0, 10.0),
            bulk_rows: mode.pick(300, 20_000, 50_000),
            backlog_rows: mode.pick(1_200, 100_000, 1_000_000),
            notify_backlog_divisor: 20,
            transaction_rows,
            streams: mode.pick(10, 1000, 1000),
        }
    }
}
