//! The headline results as an SVG: a bar for each median and a line for its spread.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::measure::{BULK, DRAINED, P99, WRITES};
use super::workload::Workload;
use crate::report::number;
use crate::results::{Results, Series};
use crate::systems::System;

const PANELS: [(Workload, &str, &str); 6] = [
    (
        Workload::Writes,
        WRITES,
        "16 writers: writes/s (more is better)",
    ),
    (
        Workload::SlowFsync,
        WRITES,
        "32 writers, 1 ms fsync: writes/s (more is better)",
    ),
    (
        Workload::Bulk,
        BULK[0].1,
        "Bulk insert: added µs a row (less is better)",
    ),
    (
        Workload::Drain,
        DRAINED,
        "Backlog: events/s (more is better)",
    ),
    (
        Workload::Latency,
        P99,
        "100 writes/s: p99 ms (less is better)",
    ),
    (
        Workload::LoadedLatency,
        P99,
        "Half of saturation: p99 ms (less is better)",
    ),
];

const OURS: RGBColor = RGBColor(0x33, 0x67, 0x91);
const PEER: RGBColor = RGBColor(0xb4, 0xb9, 0xbf);

pub fn draw(results: &Results<Workload, System>) -> Result<String> {
    let panels: Vec<_> = (PANELS.iter())
        .map(|&(workload, metric, title)| (title, results.of(workload, metric).collect::<Vec<_>>()))
        .filter(|(_, bars)| !bars.is_empty())
        .collect();
    let rows = panels.len().div_ceil(2).max(1);
    let mut svg = String::new();
    {
        let root = SVGBackend::with_string(&mut svg, (920, 210 * u32::try_from(rows)?))
            .into_drawing_area();
        root.fill(&WHITE)?;
        for (area, (title, bars)) in root.split_evenly((rows, 2)).iter().zip(&panels) {
            panel(area, title, bars)?;
        }
        root.present()?;
    }
    Ok(svg)
}

fn panel(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    title: &str,
    bars: &[&Series<Workload, System>],
) -> Result<()> {
    let longest = bars
        .iter()
        .map(|series| series.max)
        .fold(f64::MIN_POSITIVE, f64::max);
    // The room to the left of zero is for the names, and that past the longest bar for its value.
    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 18))
        .margin(12)
        .build_cartesian_2d(
            -0.45 * longest..1.25 * longest,
            bars.len().max(6) as f64..0.0,
        )?;
    let font = |side| TextStyle::from(("sans-serif", 15)).pos(Pos::new(side, VPos::Center));
    let gap = 0.02 * longest;
    for (row, series) in bars.iter().enumerate() {
        let y = row as f64 + 0.5;
        let [min, median, max] =
            [series.min, series.median, series.max].map(|value| value.max(0.0));
        let colour = if series.system.is_ours() { OURS } else { PEER };
        chart.draw_series([Rectangle::new(
            [(0.0, y - 0.36), (median, y + 0.36)],
            colour.filled(),
        )])?;
        chart.draw_series([PathElement::new([(min, y), (max, y)], BLACK)])?;
        chart.draw_series([
            Text::new(series.system.to_string(), (-gap, y), font(HPos::Right)),
            Text::new(number(series.median), (max + gap, y), font(HPos::Left)),
        ])?;
    }
    Ok(())
}
