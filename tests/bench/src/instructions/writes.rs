//! The statements whose instructions are counted.

use std::ops::RangeInclusive;

use serde::Serialize;

use crate::order::{DELETE_ORDERS, INSERT_ORDERS, UPDATE_ORDERS};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Write {
    Insert,
    Update,
    Delete,
    BulkInsert,
    BulkUpdate,
    BulkDelete,
}

impl Write {
    /// In this order, each finds the table as it needs it.
    pub const ALL: [Self; 6] = [
        Self::Insert,
        Self::Update,
        Self::Delete,
        Self::BulkInsert,
        Self::BulkUpdate,
        Self::BulkDelete,
    ];

    pub fn prepare(self) -> String {
        let statement = match self {
            Self::Insert => "INSERT INTO orders VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
            Self::Update => "UPDATE orders SET status = 'paid', total = total + 1 WHERE id = $1",
            Self::Delete => "DELETE FROM orders WHERE id = $1",
            Self::BulkInsert => INSERT_ORDERS,
            Self::BulkUpdate => UPDATE_ORDERS,
            Self::BulkDelete => DELETE_ORDERS,
        };
        format!("PREPARE \"{self}\" AS {statement}")
    }

    /// The statements that write these orders.
    pub fn execute(self, ids: RangeInclusive<i64>) -> Vec<String> {
        let execute = |arguments: String| format!("EXECUTE \"{self}\" ({arguments})");
        match self {
            Self::Insert => ids.map(|id| execute(values(id))).collect(),
            Self::Update | Self::Delete => ids.map(|id| execute(id.to_string())).collect(),
            Self::BulkInsert | Self::BulkUpdate | Self::BulkDelete => {
                vec![execute(format!("{}, {}", ids.start(), ids.end()))]
            }
        }
    }
}

fn values(id: i64) -> String {
    let note = match id % 2 {
        0 => "'Leave the parcel with a neighbour'",
        _ => "NULL",
    };
    format!("{id}, 3, 'customer{id}@example.com', 'placed', 123.45, now(), false, {note}")
}
