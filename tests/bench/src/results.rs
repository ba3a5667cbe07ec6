//! The samples of every round, with their medians and spread.

use std::fmt::Display;

use anyhow::{Context, Result};
use comfy_table::Table;
use serde::Serialize;

use crate::report::{self, Figures, number, progress};

/// One of a part's workloads or systems.
pub trait Label: Copy + Display + PartialEq + Serialize + 'static {}

impl<T: Copy + Display + PartialEq + Serialize + 'static> Label for T {}

#[derive(Debug, Serialize)]
pub struct Series<W, S> {
    pub workload: W,
    pub metric: &'static str,
    pub system: S,
    pub median: f64,
    pub min: f64,
    pub max: f64,
    /// In the order of the rounds.
    pub samples: Vec<f64>,
}

#[derive(Debug)]
pub struct Results<W, S> {
    pub series: Vec<Series<W, S>>,
}

impl<W: Label, S: Label> Results<W, S> {
    pub fn new() -> Self {
        Self { series: Vec::new() }
    }

    /// Samples each system in turn, `rounds` times. A different one goes first in each round.
    pub async fn interleave(
        &mut self,
        workload: W,
        mut systems: Vec<S>,
        rounds: u16,
        mut sample: impl AsyncFnMut(S) -> Result<Figures>,
    ) -> Result<()> {
        for round in 1..=rounds {
            for &system in &systems {
                let figures = sample(system)
                    .await
                    .with_context(|| format!("{workload} failed on {system}"))?;
                progress(&format!("{workload} {round}/{rounds} {system}"), &figures);
                self.record(workload, system, &figures);
            }
            let first = systems.len().min(1);
            systems.rotate_left(first);
        }
        Ok(())
    }

    pub fn record(&mut self, workload: W, system: S, figures: &Figures) {
        for &(metric, value) in figures {
            let key = (workload, metric, system);
            let known = self
                .series
                .iter()
                .position(|s| (s.workload, s.metric, s.system) == key);
            let mut samples = known
                .map(|index| self.series.remove(index).samples)
                .unwrap_or_default();
            samples.push(value);
            let [min, median, max] = report::spread(&samples);
            let series = Series {
                workload,
                metric,
                system,
                median,
                min,
                max,
                samples,
            };
            // A new series goes after the others of its metric, so that the table reads in groups.
            let group = self
                .series
                .iter()
                .rposition(|s| (s.workload, s.metric) == (workload, metric));
            let index = known
                .or(group.map(|last| last + 1))
                .unwrap_or(self.series.len());
            self.series.insert(index, series);
        }
    }

    /// Records as `added` by how much each system's `total` exceeds the baseline's, round by round.
    pub fn subtract(&mut self, workload: W, baseline: S, total: &'static str, added: &'static str) {
        let Some(baseline) = self.find(workload, total, baseline) else {
            return;
        };
        let differences: Vec<_> = (self.of(workload, total))
            .filter(|series| series.system != baseline.system)
            .flat_map(|series| {
                let rounds = series.samples.iter().zip(&baseline.samples);
                rounds.map(|(with, without)| (series.system, with - without))
            })
            .collect();
        for (system, difference) in differences {
            self.record(workload, system, &vec![(added, difference)]);
        }
    }

    pub fn of(&self, workload: W, metric: &'static str) -> impl Iterator<Item = &Series<W, S>> {
        self.series
            .iter()
            .filter(move |series| (series.workload, series.metric) == (workload, metric))
    }

    pub fn find(&self, workload: W, metric: &'static str, system: S) -> Option<&Series<W, S>> {
        self.of(workload, metric)
            .find(|series| series.system == system)
    }

    pub fn table(&self) -> Table {
        let rows = self.series.iter().map(|series| {
            let names = [
                series.workload.to_string(),
                series.metric.to_owned(),
                series.system.to_string(),
            ];
            names
                .into_iter()
                .chain([series.median, series.min, series.max].map(number))
                .collect()
        });
        report::table(
            &["Workload", "Metric", "System", "Median", "Min", "Max"],
            rows,
        )
    }
}
