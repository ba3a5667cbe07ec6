//! Typed change streams, durable consumers and messages for [sqlx], on plain PostgreSQL.
//!
//! Derive [`PgEvent`] on a row struct, run `pgevents generate` and `sqlx migrate run`, and
//! every committed change to its table arrives as an [`Event`]:
//!
//! ```no_run
//! use futures::TryStreamExt;
//! use pgevents::{Change, Listener, PgEvent};
//!
//! #[derive(Debug, sqlx::FromRow, PgEvent)]
//! #[pg_event(table = "orders")]
//! struct Orders {
//!     id: i64,
//!     note: Option<String>,
//! }
//!
//! # async fn example(pool: sqlx::PgPool) -> Result<(), pgevents::Error> {
//! let listener = Listener::connect(&pool).await?;
//! let mut orders = Orders::events(&listener).await?;
//! while let Some(event) = orders.try_next().await? {
//!     if let Change::Update { old, new } = event.change() {
//!         println!("{old:?} became {new:?}");
//!     }
//! }
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Follow a table while the program runs | [`PgEvent::events`] |
//! | Handle each change exactly once, across restarts | [`PgEvent::consumer`] |
//! | Send events that are not row changes | [`PgMessage`], [`Schedule`] |
//! | Watch and operate it all | [`admin`], [`Listener::health`] |

// Each module imports only from those before it in `tests/layers.rs`.
pub mod admin;
mod consumer;
mod db;
mod decode;
mod error;
mod event;
mod listener;
mod model;
mod protocol;
mod schedule;
mod send;
mod setup;
mod shared;
mod stream;
mod table;
mod task;
mod telemetry;

pub use consumer::{Consumer, ConsumerBuilder, ConsumerTransaction};
pub use error::{DecodeError, Error, Result};
pub use event::{Action, Change, Event, Message, Meta, Position, TextRow};
pub use listener::{Health, Listener, ListenerBuilder};
pub use model::{Schedule, Start};
pub use pgevents_derive::{PgEvent, PgMessage};
pub use pgevents_migrate::INSTALL_SQL;
pub use send::{PgMessage, set_origin};
pub use shared::Overflow;
pub use stream::{EventStream, StreamBuilder};
pub use table::PgEvent;

/// What the derives' output refers to.
#[doc(hidden)]
pub mod __private {
    pub use sqlx;

    pub use crate::decode::column::Column;
    pub use crate::decode::derived::*;
    pub use crate::decode::fields::{Answers, Fields};
}
