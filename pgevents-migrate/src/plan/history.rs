//! What the generated migrations add up to, and the steps from there to what is wanted.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::step::{HEADER, Step, VERSION_MARK};
use crate::{Definition, SCHEMA_VERSION, quote_literal};

/// The statements that [`Step`] writes, as a SQL formatter may have left them. Comments are
/// matched too, so that a statement inside one does not count.
static STATEMENT: LazyLock<Regex> = LazyLock::new(|| {
    let version = regex::escape(VERSION_MARK);
    let pattern = [
        &format!(r"^[ \t]*{version}\s*(?<version>[0-9]+)"),
        r"^[ \t]*SELECT\s+pgevents\.watch\s*\(\s*\$json\$(?<watch>[^$]*)",
        r"^[ \t]*SELECT\s+pgevents\.unwatch\s*\(\s*(?<escaped>E)?(?<unwatch>'(?:[^']|'')*')",
        r"^[ \t]*SELECT\s+pgevents\.set_unlogged\s*\(\s*(?<unlogged>true|false)",
        r"--[^\r\n]*",
        r"(?s:/\*.*?\*/)",
    ];
    Regex::new(&format!("(?imR){}", pattern.join("|"))).expect("the pattern is valid")
});

/// What a migrated database should hold.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The streams that the source defines, one for each name.
    pub definitions: Vec<Definition>,
    /// Whether to remove the streams that `definitions` lacks.
    pub prune: bool,
    /// Whether the outbox should be unlogged. `None` leaves it as it is.
    pub unlogged: Option<bool>,
}

/// The way from a folder's migrations to a [`Request`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// The migrations to add, in order. Empty if the folder is up to date.
    pub steps: Vec<Step>,
    /// The streams that the request lacks and that stay, as it did not ask to prune.
    pub orphans: Vec<Definition>,
}

/// What a database holds once the generated migrations have run.
#[derive(Debug, Default)]
pub(super) struct History {
    pub schema_version: Option<i32>,
    unlogged: bool,
    /// Keyed by the name as a SQL literal, which is how an `unwatch` statement gives it.
    streams: BTreeMap<String, Definition>,
}

impl History {
    /// Replays one migration, if it is a generated one.
    pub fn replay(&mut self, sql: &str) -> Result<(), Box<dyn Error>> {
        if sql.contains(HEADER) {
            for statement in STATEMENT.captures_iter(sql) {
                self.apply(&statement)?;
            }
        }
        Ok(())
    }

    fn apply(&mut self, statement: &Captures) -> Result<(), Box<dyn Error>> {
        let part = |name| statement.name(name).map(|part| part.as_str());
        if let Some(version) = part("version") {
            self.schema_version = self.schema_version.max(Some(version.parse()?));
        } else if let Some(json) = part("watch") {
            let definition: Definition = serde_json::from_str(json)?;
            self.streams
                .insert(quote_literal(&definition.stream), definition);
        } else if let Some(literal) = part("unwatch") {
            let prefix = part("escaped").map_or("", |_| "E");
            self.streams.remove(&format!("{prefix}{literal}"));
        } else if let Some(unlogged) = part("unlogged") {
            self.unlogged = unlogged.eq_ignore_ascii_case("true");
        }
        Ok(())
    }

    pub fn plan(&self, request: &Request) -> Plan {
        let mut steps = Vec::new();
        match self.schema_version {
            None => steps.push(Step::Install),
            Some(version) if version < SCHEMA_VERSION => steps.push(Step::Upgrade),
            Some(_) => {}
        }
        let switch = request.unlogged.filter(|&wanted| wanted != self.unlogged);
        steps.extend(switch.map(Step::SetUnlogged));

        let mut unclaimed = self.streams.clone();
        for new in &request.definitions {
            let old = unclaimed.remove(&quote_literal(&new.stream));
            if old.as_ref() != Some(new) {
                steps.push(Step::Watch {
                    old: old.map(Box::new),
                    new: Box::new(new.clone()),
                });
            }
        }
        // Removals come last, so a renamed stream starts before its old name stops.
        let mut orphans: Vec<_> = unclaimed.into_values().collect();
        if request.prune {
            steps.extend(orphans.drain(..).map(Box::new).map(Step::Unwatch));
        }
        Plan { steps, orphans }
    }
}
