//! Changes of names and types that lose nothing.

use anyhow::Result;

use super::{Shop, Stream};

/// Something that has two names to take in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    /// The tables of the orders, the lines and the visits.
    Tables,
    /// The column `value` of every table, which a `when` also reads.
    Column,
    /// The enum of a captured column.
    Type,
}

impl Shop {
    /// Gives something its other name.
    pub async fn rename(&mut self, name: Name) -> Result<()> {
        let tables = Stream::MUTABLE.map(|stream| self.table(stream));
        let (column, enumeration) = (self.column(), self.enumeration());
        if !self.model.renamed.remove(&name) {
            self.model.renamed.insert(name);
        }
        let statements: Vec<String> = match name {
            Name::Tables => (tables.iter().zip(Stream::MUTABLE))
                .map(|(old, stream)| {
                    let new = self.table(stream).replace("public.", "");
                    format!("ALTER TABLE {old} RENAME TO {new}")
                })
                .collect(),
            Name::Column => (tables.iter().chain([&self.table(Stream::Logs)]))
                .map(|table| format!("ALTER TABLE {table} RENAME {column} TO {}", self.column()))
                .collect(),
            Name::Type => vec![format!(
                "ALTER TYPE public.{enumeration} RENAME TO {}",
                self.enumeration()
            )],
        };
        self.site.sql(&statements.join(";")).await
    }

    /// Brings back the names that the structs use.
    pub async fn restore_names(&mut self) -> Result<()> {
        for name in self.model.renamed.clone() {
            self.rename(name).await?;
        }
        Ok(())
    }

    /// Changes the type of a captured column, and none of its values.
    pub async fn retype_captured_column(&mut self) -> Result<()> {
        self.restore_names().await?;
        let to = self.pick(&["smallint", "integer", "bigint", "numeric"]);
        let alter = format!("SELECT pgevents.alter_table('public.orders', 'ALTER size TYPE {to}')");
        self.site.sql(&alter).await
    }

    /// The present name of a stream's table, with its schema.
    pub(super) fn table(&self, stream: Stream) -> String {
        let renamed =
            self.model.renamed.contains(&Name::Tables) && Stream::MUTABLE.contains(&stream);
        format!("{}{}", stream.name(), if renamed { "_renamed" } else { "" })
    }

    pub(super) fn column(&self) -> &'static str {
        if self.model.renamed.contains(&Name::Column) {
            "amount"
        } else {
            "value"
        }
    }

    fn enumeration(&self) -> &'static str {
        if self.model.renamed.contains(&Name::Type) {
            "feeling"
        } else {
            "mood"
        }
    }
}
