//! The speed that pgevents aims for beside `NOTIFY`, a uuid outbox and PgQ.

use super::measure::{DRAINED, MEMORY, P50, P99, QUERIES, WAL, WRITES};
use super::workload::Workload::{self, *};
use crate::systems::System::{self, *};
use crate::verdict::Goal::{AtLeastTimes, AtMostTimes, Limit};
use crate::verdict::Target;

const NOTIFIERS: &[System] = &[Notify, UuidOutbox];
const READERS: &[System] = &[Pgevents, Consumer];
const OURS: &[System] = &[Pgevents, Packed, Consumer, PackedConsumer];

pub const TARGETS: &[Target<Workload, System>] = &[
    (Writes, WRITES, &[Pgevents], AtLeastTimes(1.0, &[Pgq])),
    (Writes, WRITES, &[Packed], AtLeastTimes(1.0, &[Pgevents])),
    (MildFsync, WRITES, &[Pgevents], AtLeastTimes(4.0, NOTIFIERS)),
    (
        SlowFsync,
        WRITES,
        &[Pgevents],
        AtLeastTimes(10.0, NOTIFIERS),
    ),
    (Latency, P50, &[Pgevents], AtMostTimes(1.0, &[UuidOutbox])),
    (Latency, P99, &[Pgevents], AtMostTimes(1.0 / 40.0, &[Pgq])),
    (Drain, DRAINED, READERS, AtLeastTimes(2.0, &[Pgq])),
    (Drain, MEMORY, OURS, Limit(100.0)),
    (Drain10x, MEMORY, OURS, Limit(100.0)),
    (Idle, QUERIES, OURS, Limit(1.0)),
    (Idle, WAL, OURS, Limit(0.0)),
];
