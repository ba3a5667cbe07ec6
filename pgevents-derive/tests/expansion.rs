//! What the derives expand to.

#![allow(dead_code, reason = "the structs are compiled, not read")]

use pgevents::{PgEvent, PgMessage};
use serde::{Deserialize, Serialize};

#[derive(sqlx::FromRow)]
struct Address {
    city: String,
}

#[derive(Deserialize)]
struct Extra {
    gift: bool,
}

/// Compiles only if each column is given the type that `FromRow` decodes: sqlx has no
/// PostgreSQL type for `u64`, `Extra`, `Address` or `usize`.
#[derive(sqlx::FromRow, PgEvent)]
#[pg_event(schema = "shop", when = "id > 0")]
struct OrderLines {
    #[sqlx(try_from = "i64")]
    id: u64,
    #[sqlx(json)]
    extra: Extra,
    #[sqlx(json(nullable))]
    more: Option<Extra>,
    #[sqlx(flatten)]
    #[pg_event(columns(city))]
    address: Address,
    #[sqlx(skip)]
    cached: usize,
    r#type: String,
}

#[test]
fn the_constants_describe_the_table() {
    assert_eq!(OrderLines::STREAM, "shop.order_lines");
    assert_eq!(OrderLines::COLUMNS.len(), 5);
    assert!(OrderLines::DEFINITION.contains(r#""when": "id > 0""#));
    let call = format!(
        "SELECT pgevents.watch($json$\n{}\n$json$);\n",
        OrderLines::DEFINITION
    );
    assert!(OrderLines::TRIGGER_SQL.ends_with(&call));
}

macro_rules! keyed {
    ($name:ident, $field:ident) => {
        #[derive(Serialize, Deserialize, PgMessage)]
        #[pg_message(topic = "orders", kind = "order.shipped", key($field))]
        struct $name {
            $field: i64,
        }
    };
}
keyed!(Shipped, r#ref);

#[derive(Serialize, Deserialize, PgMessage)]
#[pg_message(topic = "orders", key = "1")]
struct Refunded(i64, String);

#[derive(Serialize, Deserialize, PgMessage)]
#[pg_message(topic = "shop")]
enum OpeningHours {
    Closed,
}

#[test]
fn a_message_has_its_topic_and_kind() {
    assert_eq!((Shipped::TOPIC, Shipped::KIND), ("orders", "order.shipped"));
    assert_eq!(OpeningHours::KIND, "opening_hours");
}

#[test]
fn a_key_is_its_fields_text() {
    assert_eq!(Shipped { r#ref: 42 }.key().as_deref(), Some("42"));
    assert_eq!(Refunded(1, "a".into()).key().as_deref(), Some("a"));
    assert_eq!(OpeningHours::Closed.key(), None);
}

/// The decoder's bounds name each field's type, which may be private or may name the struct.
pub mod bounds {
    #![deny(warnings)]
    #![allow(missing_docs)]

    #[derive(serde::Deserialize, sqlx::Type)]
    #[sqlx(transparent)]
    struct Id(i64);

    #[derive(serde::Deserialize, sqlx::FromRow, pgevents::PgEvent)]
    pub struct Nodes {
        id: Id,
        #[sqlx(json)]
        children: Vec<Self>,
        #[sqlx(try_from = "i32")]
        depth: i64,
    }
}

#[test]
fn a_struct_has_a_decoder_unless_a_field_is_flattened() {
    assert!(bounds::Nodes::decoder().is_some());
    assert!(OrderLines::decoder().is_none());
}
