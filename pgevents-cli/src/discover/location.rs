//! Places in the user's source.

use std::fmt;
use std::path::{Path, PathBuf};

use proc_macro2::Span;

use crate::project::shown;

/// A place in a source file, shown as `file:line:column`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The file.
    pub file: PathBuf,
    /// The line, from 1.
    pub line: usize,
    /// The column, from 1.
    pub column: usize,
}

impl Location {
    pub(super) fn new(file: &Path, span: Span) -> Self {
        let start = span.start();
        Self {
            file: file.to_owned(),
            line: start.line,
            column: start.column + 1,
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", shown(&self.file), self.line, self.column)
    }
}

/// A parser's error, with the place it points at.
pub(super) fn error(file: &Path, error: &syn::Error) -> anyhow::Error {
    anyhow::anyhow!("{}: {error}", Location::new(file, error.span()))
}
