//! What all runs share: their size, progress lines, tables and result files.

use std::io::Write;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Instant;
use std::{fs, thread};

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use serde::Serialize;
use serde_json::{Value, json};

/// Named measurements of one sample.
pub type Figures = Vec<(&'static str, f64)>;

pub static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Tiny,
    Quick,
    Full,
}

impl Mode {
    pub fn pick<T>(self, tiny: T, quick: T, full: T) -> T {
        match self {
            Self::Tiny => tiny,
            Self::Quick => quick,
            Self::Full => full,
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct Output {
    /// Take under two minutes, for rougher figures
    #[arg(long)]
    quick: bool,
    /// Only check that everything runs and every event arrives; the times mean nothing
    #[arg(long, conflicts_with = "quick")]
    tiny: bool,
    /// The folder for result files
    #[arg(long, default_value = "target/bench")]
    out: PathBuf,
}

impl Output {
    pub fn mode(&self) -> Mode {
        match (self.tiny, self.quick) {
            (true, _) => Mode::Tiny,
            (_, true) => Mode::Quick,
            _ => Mode::Full,
        }
    }

    /// Writes `figures` beside a description of the run and the machine.
    pub fn save_json(&self, name: &str, mut figures: Value) -> Result<()> {
        figures["mode"] = json!(self.mode());
        figures["machine"] = machine()?;
        self.save(
            &format!("{name}.json"),
            &serde_json::to_string_pretty(&figures)?,
        )
    }

    pub fn save(&self, name: &str, contents: &str) -> Result<()> {
        let path = self.out.join(name);
        fs::create_dir_all(&self.out)
            .and_then(|()| fs::write(&path, contents))
            .with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("Wrote {}", path.display());
        Ok(())
    }
}

fn machine() -> Result<Value> {
    let version = pgevents_testdb::tool("postgres")?
        .arg("--version")
        .output()?
        .stdout;
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = processors
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    Ok(json!({
        "postgres": String::from_utf8_lossy(&version).trim(),
        "processor": model.map(|(_, name)| name),
        "cores": thread::available_parallelism()?,
        "fdatasync_millis": fdatasync_millis()?,
        "optimised": !cfg!(debug_assertions),
    }))
}

/// The median time to flush one block to the disk that the servers use.
fn fdatasync_millis() -> Result<f64> {
    let mut file = tempfile::tempfile()?;
    let flush = |_| {
        std::io::Seek::rewind(&mut file)?;
        file.write_all(&[1; 8192])?;
        let start = Instant::now();
        file.sync_data()?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    };
    Ok(spread(&(0..51).map(flush).collect::<Result<Vec<_>>>()?)[1])
}

/// The values that an option names, in their usual order, or all of them if it names none.
pub fn chosen<T: clap::ValueEnum + PartialEq>(named: &[T]) -> Vec<T> {
    let mut values = T::value_variants().to_vec();
    values.retain(|value| named.is_empty() || named.contains(value));
    values
}

pub fn progress(step: &str, figures: &Figures) {
    let figures: Vec<_> = figures
        .iter()
        .map(|(name, value)| format!("{} {name}", number(*value)))
        .collect();
    eprintln!(
        "[{:>4} s] {step}: {}",
        STARTED.elapsed().as_secs(),
        figures.join("; ")
    );
}

/// The minimum, median and maximum of at least one sample.
pub fn spread(samples: &[f64]) -> [f64; 3] {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len() - 1;
    [
        sorted[0],
        sorted[last / 2].midpoint(sorted[last.div_ceil(2)]),
        sorted[last],
    ]
}

pub fn number(value: f64) -> String {
    match value.abs() {
        100.0.. | 0.0 => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}

/// A Markdown table.
pub fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Table {
    let mut table = Table::new();
    table
        .load_style(presets::ASCII_MARKDOWN)
        .set_header(header)
        .add_rows(rows);
    table
}
