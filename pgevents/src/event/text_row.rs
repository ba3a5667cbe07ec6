//! A row that has no struct.

use serde::{Serialize, Serializer};

/// A row's captured columns as PostgreSQL prints them. It serializes as a map.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TextRow(pub(crate) Vec<(String, Option<String>)>);

impl TextRow {
    /// Each column's name and text, in the struct's order. `None` is NULL.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_deref()))
    }

    /// A column's text, unless it is NULL or absent.
    pub fn get(&self, column: &str) -> Option<&str> {
        self.iter().find(|(name, _)| *name == column)?.1
    }
}

impl Serialize for TextRow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}
