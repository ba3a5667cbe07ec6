//! The samples of every round, with their medians and spread.

use comfy_table::Table;
use serde::Serialize;

use super::measure::BULK;
use super::workload::Workload;
use crate::report::{self, Figures, number};
use crate::systems::System;

#[derive(Debug, Serialize)]
pub struct Series {
    pub workload: Workload,
    pub metric: &'static str,
    pub system: System,
    pub median: f64,
    pub min: f64,
    pub max: f64,
    /// In the order of the rounds.
    pub samples: Vec<f64>,
}

#[derive(Debug, Default)]
pub struct Results {
    pub series: Vec<Series>,
}

impl Results {
    pub fn record(&mut self, workload: Workload, system: System, figures: &Figures) {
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

    /// Derives the time that capture adds to each bulk statement, round by round.
    pub fn subtract_baseline(&mut self, workload: Workload) {
        for (total, added) in BULK {
            let Some(baseline) = self.find(workload, total, System::NoTrigger) else {
                continue;
            };
            let differences: Vec<_> = (self.of(workload, total))
                .filter(|series| series.system != System::NoTrigger)
                .flat_map(|series| {
                    let rounds = series.samples.iter().zip(&baseline.samples);
                    rounds.map(|(with, without)| (series.system, with - without))
                })
                .collect();
            for (system, difference) in differences {
                self.record(workload, system, &vec![(added, difference)]);
            }
        }
    }

    pub fn of(&self, workload: Workload, metric: &'static str) -> impl Iterator<Item = &Series> {
        self.series
            .iter()
            .filter(move |series| (series.workload, series.metric) == (workload, metric))
    }

    pub fn find(
        &self,
        workload: Workload,
        metric: &'static str,
        system: System,
    ) -> Option<&Series> {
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
