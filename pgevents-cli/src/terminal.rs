//! All output goes through here, so that users' text cannot act as a terminal escape.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use console::Style;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use regex::Regex;
use serde::Serialize;

/// Prints a result to standard output.
pub fn say(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(text))
}

/// Prints a value as one line of JSON.
pub fn json(value: &impl Serialize) -> Result<()> {
    // JSON allows DEL and the C1 controls in strings, and some terminals obey them.
    let text = escaped(&serde_json::to_string(value)?, |character| {
        format!("\\u{:04x}", u32::from(character))
    });
    Ok(say(text)?)
}

/// Prints text that holds nothing of the user's, tabs and all.
pub fn verbatim(text: &[u8]) -> io::Result<()> {
    io::stdout().write_all(text)
}

/// One line of standard output, in colour on a terminal unless `NO_COLOR` is set.
#[derive(Default)]
pub struct Line(Vec<String>);

impl Line {
    /// Adds a part, after a space.
    pub fn push(&mut self, style: &Style, text: impl Display) {
        self.0.push(style.apply_to(one_line(text)).to_string());
    }

    pub fn print(&self) -> io::Result<()> {
        writeln!(io::stdout(), "{}", self.0.join(" "))
    }
}

/// Prints a remark that is no result to standard error.
pub fn note(text: impl Display) {
    // There is nowhere left to report a failure to write here.
    let _ = writeln!(io::stderr(), "{}", printable(without_passwords(text)));
}

/// Prints a warning to standard error.
pub fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

/// An error and its causes. Many errors already quote their cause, which is then not repeated.
pub fn explained(error: &anyhow::Error) -> String {
    let mut text = String::new();
    for cause in error.chain() {
        let said = cause.to_string();
        if text.is_empty() {
            text = said;
        } else if !text.contains(&said) {
            text = format!("{text}: {said}");
        }
        // The library's errors say all that their sources do, and may end with a fix to copy.
        if cause.is::<pgevents::Error>() {
            break;
        }
    }
    text
}

/// Shows a spinner and the time taken while `work` runs, if standard error is a terminal.
pub async fn progress<T>(doing: &'static str, work: impl Future<Output = T>) -> T {
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})");
    let spinner = ProgressBar::new_spinner()
        .with_style(style.expect("the template is valid"))
        .with_message(doing)
        .with_finish(ProgressFinish::AndClear);
    let ticks = async {
        loop {
            tokio::time::sleep(Duration::from_millis(200)).await;
            spinner.tick();
        }
    };
    tokio::select! {
        outcome = work => outcome,
        never = ticks => never,
    }
}

/// Text with its control characters escaped, line ends included.
pub fn one_line(text: impl Display) -> String {
    printable(text).replace('\n', "\\n")
}

fn printable(text: impl Display) -> String {
    escaped(&text.to_string(), |character| {
        character.escape_default().to_string()
    })
}

fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (character.is_control() && character != '\n') {
            escaped.push_str(&escape(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Errors quote arguments, and a URL may have been given in the wrong place.
fn without_passwords(text: impl Display) -> String {
    static PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(://[^:/\s]*:)[^@\n]*(?:@\S*)?(@)|(password=)\S+")
            .expect("the pattern is valid")
    });
    let text = text.to_string();
    PASSWORD.replace_all(&text, "$1$3***$2").into_owned()
}
