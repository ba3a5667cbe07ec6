//! One line for each item of a stream.

use anyhow::Result;
use console::Style;
use pgevents::{Action, Change, Error, Event, TextRow};
use serde::Serialize;
use serde_json::json;

use crate::terminal::{self, Line};

const PLAIN: Style = Style::new();
const CHANGED: Style = Style::new().yellow().bold();

pub fn json(stream: &str, item: &pgevents::Result<Event<TextRow>>) -> Result<()> {
    #[derive(Serialize)]
    struct Named<'a> {
        stream: &'a str,
        #[serde(flatten)]
        event: &'a Event<TextRow>,
    }
    match item {
        Ok(event) => terminal::json(&Named { stream, event }),
        Err(error) => {
            let (action, reason) = trouble(error);
            terminal::json(&json!({ "stream": stream, "action": action, "reason": reason }))
        }
    }
}

pub fn readable(stream: &str, item: &pgevents::Result<Event<TextRow>>) -> Result<()> {
    let mut line = Line::default();
    match item {
        Ok(event) => describe(&mut line, stream, event),
        Err(error) => {
            let (action, reason) = trouble(error);
            line.push(&PLAIN, stream);
            line.push(
                &Style::new().red().bold(),
                format_args!("{action}: {reason}"),
            );
        }
    }
    Ok(line.print()?)
}

fn trouble(error: &Error) -> (&'static str, String) {
    match error {
        Error::Gap { reason, .. } => ("gap", reason.clone()),
        other => ("error", other.to_string()),
    }
}

fn describe(line: &mut Line, stream: &str, event: &Event<TextRow>) {
    let meta = event.meta();
    line.push(
        &Style::new().dim(),
        humantime::format_rfc3339_millis(meta.time),
    );
    line.push(&PLAIN, stream);
    match event.action() {
        Action::Insert if meta.table.is_empty() => line.push(&Style::new().cyan(), "message"),
        action @ Action::Insert => line.push(&Style::new().green(), action),
        action @ Action::Update => line.push(&Style::new().yellow(), action),
        action @ (Action::Delete | Action::Truncate) => line.push(&Style::new().red(), action),
        action => line.push(&Style::new().blue(), action),
    }
    match (event.change(), event.row()) {
        (Change::Update { old, new }, _) => columns(line, old, new),
        (_, Some(row)) => columns(line, row, row),
        (_, None) => {}
    }
    if let Some(origin) = &meta.origin {
        line.push(
            &Style::new().dim(),
            format_args!("(origin {})", quoted(origin)),
        );
    }
}

fn columns(line: &mut Line, old: &TextRow, new: &TextRow) {
    for ((name, before), (_, after)) in old.iter().zip(new.iter()) {
        let name = quoted(name);
        if before == after {
            line.push(&PLAIN, format_args!("{name}={}", value(after)));
        } else {
            line.push(
                &CHANGED,
                format_args!("{name}={} -> {}", value(before), value(after)),
            );
        }
    }
}

fn value(text: Option<&str>) -> String {
    text.map_or_else(|| "NULL".to_owned(), quoted)
}

/// Quotes any text that could be taken for NULL, or for another part of the line.
fn quoted(text: &str) -> String {
    let is_plain = |character: char| character.is_alphanumeric() || "-_.:+/@".contains(character);
    if !text.is_empty() && text != "NULL" && text.chars().all(is_plain) {
        return text.to_owned();
    }
    format!("'{}'", text.escape_debug()).replace("\\\"", "\"")
}
