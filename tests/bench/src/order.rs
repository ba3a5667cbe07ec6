//! The row that every system captures and decodes.

use chrono::{DateTime, Utc};
use pgevents::PgEvent;
use rust_decimal::Decimal;
use serde::Deserialize;

pub const CREATE_ORDERS: &str = include_str!("../sql/orders.sql");

// Each of these writes the orders from `$1` to `$2`.
pub const INSERT_ORDERS: &str = include_str!("../sql/insert_orders.sql");
pub const UPDATE_ORDERS: &str =
    "UPDATE orders SET status = 'paid', total = total + 1 WHERE id BETWEEN $1 AND $2";
pub const DELETE_ORDERS: &str = "DELETE FROM orders WHERE id BETWEEN $1 AND $2";

#[derive(Debug, Deserialize, sqlx::Type)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "order_status", rename_all = "lowercase")]
pub enum Status {
    Placed,
    Paid,
    Shipped,
}

/// A row that pgevents captures.
pub trait Captured: PgEvent {
    /// The row's id, and when the writer sent it.
    fn stamp(&self) -> (i64, DateTime<Utc>);
}

/// The kind of capture is an attribute, so each kind needs a struct of its own.
macro_rules! order {
    ($name:ident, $($option:tt)*) => {
        #[derive(Debug, Deserialize, sqlx::FromRow, PgEvent)]
        #[pg_event($($option)*)]
        #[allow(dead_code, reason = "every column is decoded, used or not")]
        pub struct $name {
            pub id: i64,
            pub quantity: i32,
            pub email: String,
            pub status: Status,
            pub total: Decimal,
            pub created_at: DateTime<Utc>,
            pub gift: bool,
            pub note: Option<String>,
        }

        impl Captured for $name {
            fn stamp(&self) -> (i64, DateTime<Utc>) {
                (self.id, self.created_at)
            }
        }
    };
}

order!(Order, table = "orders");
order!(PackedOrder, table = "orders", packed);

impl Order {
    pub fn new(id: i64) -> Self {
        Self {
            id,
            quantity: (id % 9 + 1) as i32,
            email: format!("customer{}@example.com", id % 50_000),
            status: Status::Placed,
            total: Decimal::new(id % 100_000, 2),
            created_at: Utc::now(),
            gift: id % 10 == 0,
            note: (id % 2 == 0).then(|| "Leave the parcel with a neighbour".to_owned()),
        }
    }
}
