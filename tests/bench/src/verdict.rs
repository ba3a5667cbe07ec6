//! Judging medians against targets, most of which are ratios to a peer's.

use anyhow::{Result, ensure};
use comfy_table::Table;
use serde::Serialize;
use serde_json::{Value, json};

use crate::report::{self, Output, number};
use crate::results::{Label, Results, Series};

/// A workload, its metric, the systems that are judged and what each should reach.
pub type Target<W, S> = (W, &'static str, &'static [S], Goal<S>);

#[derive(Clone, Copy)]
pub enum Goal<S: 'static> {
    /// At least this many times the highest of these peers.
    AtLeastTimes(f64, &'static [S]),
    /// At most this many times the lowest of these peers.
    AtMostTimes(f64, &'static [S]),
    /// At most this much.
    Limit(f64),
}

#[derive(Debug, Serialize)]
struct Verdict<W, S> {
    workload: W,
    metric: &'static str,
    system: S,
    /// The peer that `measured` and `target` are ratios to.
    against: Option<S>,
    measured: f64,
    bound: &'static str,
    target: f64,
    met: bool,
}

/// Prints a part's verdicts, and saves them with its results.
pub fn conclude<W: Label, S: Label>(
    part: &str,
    sizes: Value,
    results: &Results<W, S>,
    targets: &[Target<W, S>],
    output: &Output,
) -> Result<()> {
    ensure!(
        !results.series.is_empty(),
        "none of those systems takes part in those workloads"
    );
    let verdicts = check(results, targets);
    if !verdicts.is_empty() {
        println!("{}", table(&verdicts));
    }
    let figures = json!({ "sizes": sizes, "results": results.series, "targets": verdicts });
    output.save_json(part, figures)
}

/// Judges every target for which the run has the figures.
fn check<W: Label, S: Label>(
    results: &Results<W, S>,
    targets: &[Target<W, S>],
) -> Vec<Verdict<W, S>> {
    let verdicts = targets
        .iter()
        .flat_map(|&(workload, metric, judged, goal)| {
            judged.iter().filter_map(move |&system| {
                judge(results, results.find(workload, metric, system)?, goal)
            })
        });
    verdicts.collect()
}

fn judge<W: Label, S: Label>(
    results: &Results<W, S>,
    ours: &Series<W, S>,
    goal: Goal<S>,
) -> Option<Verdict<W, S>> {
    let that_ran = |peers: &'static [S]| {
        let find = |&peer| results.find(ours.workload, ours.metric, peer);
        peers.iter().filter_map(find)
    };
    let by_median = |a: &&Series<W, S>, b: &&Series<W, S>| a.median.total_cmp(&b.median);
    let (target, peer) = match goal {
        Goal::AtLeastTimes(target, peers) => (target, Some(that_ran(peers).max_by(by_median)?)),
        Goal::AtMostTimes(target, peers) => (target, Some(that_ran(peers).min_by(by_median)?)),
        Goal::Limit(target) => (target, None),
    };
    let measured = peer.map_or(ours.median, |peer| ours.median / peer.median);
    let (bound, met) = match goal {
        Goal::AtLeastTimes(..) => ("at least", measured >= target),
        Goal::AtMostTimes(..) | Goal::Limit(_) => ("at most", measured <= target),
    };
    Some(Verdict {
        workload: ours.workload,
        metric: ours.metric,
        system: ours.system,
        against: peer.map(|peer| peer.system),
        measured,
        bound,
        target,
        met,
    })
}

fn table<W: Label, S: Label>(verdicts: &[Verdict<W, S>]) -> Table {
    let rows = verdicts.iter().map(|verdict| {
        let measured = match verdict.against {
            Some(peer) => format!("{:.3} times {peer}", verdict.measured),
            None => number(verdict.measured),
        };
        vec![
            verdict.workload.to_string(),
            verdict.metric.to_owned(),
            verdict.system.to_string(),
            measured,
            format!("{} {}", verdict.bound, verdict.target),
            if verdict.met { "met" } else { "MISSED" }.to_owned(),
        ]
    });
    let header = [
        "Workload", "Metric", "System", "Measured", "Target", "Verdict",
    ];
    report::table(&header, rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEERS: &[&str] = &["low", "high", "absent"];

    fn verdict(
        metric: &'static str,
        goal: Goal<&'static str>,
    ) -> (Option<&'static str>, f64, bool) {
        let mut results = Results::new();
        for (system, total) in [("bare", 4.0), ("low", 10.0), ("high", 20.0), ("ours", 7.0)] {
            results.record("work", system, &vec![("total", total)]);
        }
        results.subtract("work", "bare", "total", "added");
        let verdict = check(&results, &[("work", metric, &["ours"], goal)]).remove(0);
        (verdict.against, verdict.measured, verdict.met)
    }

    #[test]
    fn a_rate_is_judged_against_the_fastest_peer_that_ran() {
        let goal = Goal::AtLeastTimes(0.5, PEERS);
        assert_eq!(verdict("total", goal), (Some("high"), 0.35, false));
    }

    #[test]
    fn an_added_cost_is_judged_against_the_cheapest_peer_without_the_baseline() {
        let goal = Goal::AtMostTimes(0.5, PEERS);
        assert_eq!(verdict("added", goal), (Some("low"), 0.5, true));
    }
}
