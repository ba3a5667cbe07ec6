//! The oracle: events replayed into a map must equal the table.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use pgevents::Change;
use sqlx::PgPool;

use crate::Item;

/// The table of [`Item`]s, as its events describe it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Replay(pub BTreeMap<i64, i64>);

impl Replay {
    /// The table as it is.
    pub async fn of_table(pool: &PgPool) -> Result<Self> {
        Ok(Self(
            sqlx::query_as("SELECT id, value FROM items")
                .fetch_all(pool)
                .await?
                .into_iter()
                .collect(),
        ))
    }

    /// Applies a change. It fails if one was missed, repeated or out of order.
    pub fn apply(&mut self, change: &Change<Item>) -> Result<()> {
        if let Change::Update { old, .. } | Change::Delete(old) = change {
            let had = self.0.remove(&old.id);
            ensure!(had == Some(old.value), "{change:?} does not follow {had:?}");
        }
        match change {
            Change::Insert(new) | Change::Current(new) | Change::Update { new, .. } => {
                let had = self.0.insert(new.id, new.value);
                ensure!(
                    had.is_none(),
                    "{change:?} meets a row with the value {had:?}"
                );
            }
            Change::Truncate | Change::Reset => self.0.clear(),
            _ => {}
        }
        Ok(())
    }
}
