//! The derives of [pgevents](https://docs.rs/pgevents). Use them through that crate.

mod decoder;
mod event;
mod message;
mod stub;

use proc_macro::TokenStream;
use syn::{DeriveInput, parse_macro_input};

/// Binds a `sqlx::FromRow` struct to a table, so that its changes can be read as a typed stream.
///
/// | `#[pg_event(...)]` on the struct | Meaning | Default |
/// |---|---|---|
/// | `table = "orders"` | The table, unquoted | The struct's name in snake case |
/// | `schema = "shop"` | The table's schema | `public` |
/// | `name = "big_orders"` | The stream's name | `schema.table` |
/// | `key(id)` | The columns that identify a row | The primary key |
/// | `on(insert, update, delete, truncate)` | The operations to capture | All |
/// | `update_of(status)` | Capture an update only if one of these changed | Every captured column |
/// | `when = "total > 100"` | A SQL condition that picks rows | Every row |
/// | `packed` | Capture in bulk, with statement-level triggers | Row-level triggers |
/// | `bypass_row_security` | Let roles that row security restricts read the stream | They are refused |
///
/// Every `#[sqlx(...)]` attribute of `FromRow` is honoured. A `#[sqlx(flatten)]` field lists its
/// columns with `#[pg_event(columns(street, city))]`.
///
/// It also generates a decoder that parses events in the client, and gives what the derived
/// `FromRow` would. A `FromRow` that is written by hand for `PgRow` is used in its place.
#[proc_macro_derive(PgEvent, attributes(pg_event, sqlx))]
pub fn derive_pg_event(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    event::expand(&input)
        .unwrap_or_else(|error| stub::event(&input, &error))
        .into()
}

/// Makes a serde type a message: an event that is not a row change.
///
/// | `#[pg_message(...)]` | Meaning | Default |
/// |---|---|---|
/// | `topic = "orders"` | The topic that carries the message | Required |
/// | `kind = "order.shipped"` | What tells it from the topic's other messages | The type's name in snake case |
/// | `key = "order_id"` | A `Display` field that orders and partitions messages | No key |
#[proc_macro_derive(PgMessage, attributes(pg_message))]
pub fn derive_pg_message(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    message::expand(&input)
        .unwrap_or_else(|error| stub::message(&input, &error))
        .into()
}
