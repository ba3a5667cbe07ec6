//! The speed that pgevents aims for, mostly as ratios of its medians to its peers'.

use comfy_table::Table;
use serde::Serialize;

use super::measure::{
    BULK, DRAINED, GROWTH, MEMORY, P50, P99, QUERIES, RELATIVE_BLOCKS, RELATIVE_QUERIES, WAL,
    WRITES,
};
use super::results::{Results, Series};
use super::workload::Workload::{self, *};
use crate::report::{self, number};
use crate::systems::System::{self, NoTrigger, Notify, Pgq, UuidOutbox};

use Goal::{AtMost, TimesAsHigh, TimesAsLow};

#[derive(Clone, Copy)]
enum Goal {
    /// At least this many times the best of these peers.
    TimesAsHigh(f64, &'static [System]),
    /// The best of these peers is at least this many times ours.
    TimesAsLow(f64, &'static [System]),
    AtMost(f64),
}

const NOTIFIERS: &[System] = &[Notify, UuidOutbox];
const PEERS: &[System] = &[Notify, UuidOutbox, Pgq];

const TARGETS: [(Workload, &str, Goal); 19] = [
    (Writes, WRITES, TimesAsHigh(3.0, NOTIFIERS)),
    (Writes, WRITES, TimesAsHigh(1.0, &[Pgq])),
    (SlowFsync, WRITES, TimesAsHigh(10.0, NOTIFIERS)),
    (SlowFsync, WRITES, TimesAsHigh(0.85, &[NoTrigger])),
    (Bulk, BULK[0].1, TimesAsLow(2.0, PEERS)),
    (Bulk, BULK[1].1, TimesAsLow(2.0, PEERS)),
    (Bulk, BULK[2].1, TimesAsLow(2.0, PEERS)),
    (Latency, P50, TimesAsLow(1.0, &[UuidOutbox])),
    (Latency, P99, TimesAsLow(20.0, &[Pgq])),
    (LoadedLatency, P99, TimesAsLow(10.0, &[Pgq])),
    (Drain, DRAINED, TimesAsHigh(20.0, &[UuidOutbox])),
    (Drain, DRAINED, TimesAsHigh(2.0, &[Pgq])),
    (Drain, MEMORY, AtMost(100.0)),
    (Drain10x, GROWTH, AtMost(11.0)),
    (Drain10x, MEMORY, AtMost(100.0)),
    // "The work of one", with a tenth allowed for writes that fall into one fetch or two.
    (Streams, RELATIVE_QUERIES, AtMost(1.1)),
    (Streams, RELATIVE_BLOCKS, AtMost(1.1)),
    (Idle, QUERIES, AtMost(1.0)),
    (Idle, WAL, AtMost(0.0)),
];

#[derive(Debug, Serialize)]
pub struct Verdict {
    workload: Workload,
    metric: &'static str,
    system: System,
    /// The peer that `measured` is a ratio to; above 1, pgevents is the better.
    against: Option<System>,
    measured: f64,
    target: f64,
    met: bool,
}

/// Judges every target for which the run has the figures.
pub fn check(results: &Results) -> Vec<Verdict> {
    let verdicts = TARGETS.into_iter().flat_map(|(workload, metric, goal)| {
        let ours = results
            .of(workload, metric)
            .filter(|series| series.system.is_ours());
        ours.filter_map(move |series| judge(results, series, goal))
    });
    verdicts.collect()
}

fn judge(results: &Results, ours: &Series, goal: Goal) -> Option<Verdict> {
    let Series {
        workload,
        metric,
        system,
        median,
        ..
    } = *ours;
    let worst_ratio = |peers: &[System], ratio: fn(f64, f64) -> f64| {
        let measured = peers
            .iter()
            .filter_map(|&peer| results.find(workload, metric, peer));
        // Noise can make a tiny added time negative, which is still the lowest there is.
        measured
            .map(|peer| (Some(peer.system), ratio(median.max(0.0), peer.median)))
            .min_by(|a, b| a.1.total_cmp(&b.1))
    };
    let (target, (against, measured)) = match goal {
        TimesAsHigh(target, peers) => (target, worst_ratio(peers, |ours, peer| ours / peer)?),
        TimesAsLow(target, peers) => (target, worst_ratio(peers, |ours, peer| peer / ours)?),
        AtMost(target) => (target, (None, median)),
    };
    let met = if against.is_some() {
        measured >= target
    } else {
        measured <= target
    };
    Some(Verdict {
        workload,
        metric,
        system,
        against,
        measured,
        target,
        met,
    })
}

pub fn table(verdicts: &[Verdict]) -> Table {
    let rows = verdicts.iter().map(|verdict| {
        let (measured, target) = match verdict.against {
            Some(peer) => (
                format!("{}x as good as {peer}", number(verdict.measured)),
                format!("{}x", verdict.target),
            ),
            None => (
                number(verdict.measured),
                format!("at most {}", verdict.target),
            ),
        };
        let met = if verdict.met { "met" } else { "MISSED" }.to_owned();
        vec![
            verdict.workload.to_string(),
            verdict.metric.to_owned(),
            verdict.system.to_string(),
            measured,
            target,
            met,
        ]
    });
    report::table(
        &[
            "Workload", "Metric", "System", "Measured", "Target", "Verdict",
        ],
        rows,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdicts(
        workload: Workload,
        metric: &'static str,
        medians: &[(System, f64)],
    ) -> Vec<(Option<System>, f64, bool)> {
        let mut results = Results::default();
        for &(system, median) in medians {
            results.record(workload, system, &vec![(metric, median)]);
        }
        results.subtract_baseline(workload);
        check(&results)
            .iter()
            .map(|verdict| (verdict.against, verdict.measured, verdict.met))
            .collect()
    }

    #[test]
    fn a_rate_is_judged_against_the_fastest_peer_that_ran() {
        let medians = [
            (Notify, 100.0),
            (UuidOutbox, 200.0),
            (System::Pgevents, 500.0),
        ];
        assert_eq!(
            verdicts(Writes, WRITES, &medians),
            [(Some(UuidOutbox), 2.5, false)]
        );
    }

    #[test]
    fn bulk_time_is_judged_after_the_baseline_is_taken_off() {
        let medians = [
            (NoTrigger, 4.0),
            (Notify, 10.0),
            (Pgq, 20.0),
            (System::Packed, 6.0),
        ];
        assert_eq!(
            verdicts(Bulk, BULK[0].0, &medians),
            [(Some(Notify), 3.0, true)]
        );
    }
}
