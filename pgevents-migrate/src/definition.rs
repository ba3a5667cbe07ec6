//! What a stream captures, and the statements that start and stop the capture.

use std::collections::BTreeSet;
use std::ops::Not;

use serde::{Deserialize, Serialize};

use crate::{quote_ident, quote_literal};

/// A kind of write that a stream can capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    /// `INSERT` and `COPY`.
    Insert,
    /// `UPDATE`.
    Update,
    /// `DELETE`.
    Delete,
    /// `TRUNCATE`.
    Truncate,
}

impl Operation {
    /// Every operation, which is what a stream captures by default.
    pub const ALL: [Self; 4] = [Self::Insert, Self::Update, Self::Delete, Self::Truncate];

    /// The operation's name in `#[pg_event(on(...))]` and in a definition's JSON.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Truncate => "truncate",
        }
    }
}

/// A stream's binding to a table: the argument of the SQL function `pgevents.watch`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    /// The stream's name.
    pub stream: String,
    /// The table's schema, unquoted.
    pub schema: String,
    /// The table's name, unquoted.
    pub table: String,
    /// The captured columns, each once, in the struct's order.
    pub columns: Vec<String>,
    /// Those of `columns` that are captured only if the table has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub optional: Vec<String>,
    /// The columns that identify a row. Empty means the primary key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key: Vec<String>,
    /// The operations that are captured.
    pub on: BTreeSet<Operation>,
    /// An update is captured only if one of these changed. Empty means any of `columns`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub update_of: Vec<String>,
    /// A SQL condition that picks the stream's rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// Whether rows are captured in bulk, by statement-level triggers.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub packed: bool,
    /// Whether roles that row security restricts may read the stream.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub bypass_row_security: bool,
}

impl Definition {
    /// The name of a stream that has no `name`: `schema.table`.
    ///
    /// A part that holds `.` or `"` is quoted, so two tables never share a name.
    pub fn default_stream(schema: &str, table: &str) -> String {
        let part = |name: &str| {
            if name.contains(['.', '"']) {
                quote_ident(name)
            } else {
                name.to_owned()
            }
        };
        format!("{}.{}", part(schema), part(table))
    }

    /// The definition as indented JSON. It holds no `$`, so it cannot end a dollar-quoted string.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self)
            .expect("strings, lists and flags always serialise")
            .replace('$', r"\u0024")
    }

    /// The idempotent statement that creates or updates the stream's triggers.
    pub fn trigger_sql(&self) -> String {
        format!(
            "-- Creates or updates the triggers that feed this stream. Safe to run again.\n\
             SELECT pgevents.watch($json$\n{}\n$json$);\n",
            self.to_json()
        )
    }

    /// The statement that removes the stream's triggers.
    pub fn unwatch_sql(&self) -> String {
        format!(
            "SELECT pgevents.unwatch({});\n",
            quote_literal(&self.stream)
        )
    }
}
