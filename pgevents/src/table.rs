//! The trait that ties a row struct to its table.

use sqlx::FromRow;
use sqlx::postgres::PgRow;

use crate::decode::column::Column;
use crate::decode::derived::Decoder;
use crate::{ConsumerBuilder, Event, Listener, Result, StreamBuilder, protocol, setup};

/// A row struct whose table's changes can be read. Derive it, beside `sqlx::FromRow`.
///
/// An event's row equals what `query_as` returns. Where `FromRow` is derived, rows are parsed in
/// the client; one written by hand for `PgRow` is given rows that the server has cast.
pub trait PgEvent: for<'r> FromRow<'r, PgRow> + Sized + Send + Sync + 'static {
    /// The stream's name, for grants, consumers in SQL and the command line.
    const STREAM: &'static str;
    /// The table's schema.
    const SCHEMA: &'static str;
    /// The table's name.
    const TABLE: &'static str;
    /// Idempotent SQL that installs the triggers; it needs [`INSTALL_SQL`](crate::INSTALL_SQL) first.
    const TRIGGER_SQL: &'static str;
    #[doc(hidden)]
    const DEFINITION: &'static str;
    #[doc(hidden)]
    const COLUMNS: &'static [Column];

    #[doc(hidden)]
    fn decoder() -> Option<Decoder<Self>> {
        None
    }

    /// A stream of every change committed after the `await` returns.
    ///
    /// Awaiting it checks the table, its columns and their types, the role's grant and the
    /// triggers, and fails with [`Error::Setup`](crate::Error::Setup) if one is not as it must be.
    fn events(listener: &Listener) -> StreamBuilder<Event<Self>> {
        listener.stream(setup::table::<Self>())
    }

    /// The durable consumer called `name`, registered if it is new. See [`Consumer`](crate::Consumer).
    fn consumer(listener: &Listener, name: impl Into<String>) -> ConsumerBuilder<Event<Self>> {
        listener.consumer(name).table(|event| event)
    }

    /// Captures no change to this table for the rest of the transaction that `executor` is in.
    /// The role needs the stream's `mute` grant. Outside a transaction this fails with
    /// [`Error::Invalid`](crate::Error::Invalid).
    fn mute<'e>(executor: impl sqlx::PgExecutor<'e>) -> impl Future<Output = Result<()>> + Send {
        protocol::mute(executor, Self::STREAM)
    }
}
