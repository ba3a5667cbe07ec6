//! Figures, as tables for people and as JSON for programs.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use bytesize::ByteSize;
use comfy_table::{Table, presets};
use pgevents::admin::{ConsumerStats, StreamStats};
use serde::Serialize;
use serde_json::json;

use crate::terminal;

/// Something that is listed.
pub trait Listed {
    /// What to print for an empty list.
    const NONE: &str;
    const HEADER: &[&str];

    /// One cell for each heading.
    fn cells(&self) -> Vec<String>;
    fn json(&self) -> impl Serialize;
}

#[derive(Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn list(&self, items: &[impl Listed]) -> Result<()> {
        if self.json {
            terminal::json(&array(items))
        } else {
            table(items)
        }
    }
}

pub fn array(items: &[impl Listed]) -> Vec<impl Serialize> {
    items.iter().map(Listed::json).collect()
}

pub fn table<T: Listed>(items: &[T]) -> Result<()> {
    if items.is_empty() {
        return Ok(terminal::say(T::NONE)?);
    }
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(T::HEADER);
    for item in items {
        table.add_row(item.cells().into_iter().map(terminal::one_line));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    Ok(terminal::say(table.trim_fmt())?)
}

/// A time in UTC, to the second.
pub fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

/// A cell for a time that may be absent.
pub fn time_cell(at: Option<SystemTime>) -> String {
    at.map_or_else(|| "-".to_owned(), time)
}

impl Listed for StreamStats {
    const NONE: &str = "no streams";
    const HEADER: &[&str] = &[
        "STREAM",
        "TYPE",
        "EVENTS",
        "SIZE",
        "PER SECOND",
        "OLDEST",
        "DELAYED",
    ];

    fn cells(&self) -> Vec<String> {
        vec![
            self.name.clone(),
            if self.is_topic { "topic" } else { "table" }.to_owned(),
            self.events.to_string(),
            ByteSize(self.bytes).to_string(),
            format!("{:.1}", self.per_second),
            time_cell(self.oldest),
            self.delayed.to_string(),
        ]
    }

    fn json(&self) -> impl Serialize {
        json!({
            "name": self.name,
            "is_topic": self.is_topic,
            "events": self.events,
            "bytes": self.bytes,
            "per_second": self.per_second,
            "oldest": self.oldest.map(time),
            "delayed": self.delayed,
        })
    }
}

impl Listed for ConsumerStats {
    const NONE: &str = "no consumers";
    const HEADER: &[&str] = &[
        "CONSUMER",
        "STREAMS",
        "PARTITIONS",
        "PENDING",
        "LAG",
        "RETRYING",
        "DEAD",
        "LAST SEEN",
    ];

    fn cells(&self) -> Vec<String> {
        vec![
            self.name.clone(),
            self.streams.join(", "),
            self.partitions.to_string(),
            self.pending.to_string(),
            humantime::format_duration(Duration::from_secs(self.lag.as_secs())).to_string(),
            self.retrying.to_string(),
            self.dead_letters.to_string(),
            time_cell(self.last_seen),
        ]
    }

    fn json(&self) -> impl Serialize {
        json!({
            "name": self.name,
            "streams": self.streams,
            "partitions": self.partitions,
            "pending": self.pending,
            "lag_seconds": self.lag.as_secs_f64(),
            "retrying": self.retrying,
            "dead_letters": self.dead_letters,
            "last_seen": self.last_seen.map(time),
        })
    }
}
