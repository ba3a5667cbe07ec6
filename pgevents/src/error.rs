//! What can go wrong, and whether trying again may help.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use sqlx::postgres::{PgDatabaseError, PgSeverity};

use crate::event::{Meta, Position, TextRow};

/// The SQLSTATEs that the client acts on. Those of the class `PE` are the schema's own.
pub(crate) mod code {
    pub const TRIGGERS_DO_NOT_FIT: &str = "PE001";
    pub const NOT_SET_UP: &str = "PE002";
    pub const LEASE_LOST: &str = "PE003";
    pub const UNUSABLE_POSITION: &str = "PE004";
    pub const EVENTS_MISSING: &str = "PE005";
    pub const NOT_READ_COMMITTED: &str = "PE006";

    pub const INVALID_PARAMETER: &str = "22023";
    pub const NO_TRANSACTION: &str = "25P01";
    pub const NO_SUCH_SCHEMA: &str = "3F000";
    pub const INSUFFICIENT_PRIVILEGE: &str = "42501";
    pub const NO_SUCH_TYPE: &str = "42704";
    pub const LIMIT_EXCEEDED: &str = "54000";
    pub const LOCK_NOT_AVAILABLE: &str = "55P03";

    /// The codes and classes whose cause is the connection or the server's state.
    pub const TRANSIENT: [&str; 8] = ["08", "25006", "25P03", "40", "53", "55P03", "57", "58"];
}

pub(crate) const MIGRATE: &str = "Run `pgevents generate` and `sqlx migrate run`.";

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from a call, or an item of a stream. A stream goes on after an error item.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// One event could not be decoded.
    Decode(Arc<DecodeError>),

    /// Changes are missing here. Whatever was built from earlier events may be out of date.
    #[non_exhaustive]
    Gap {
        /// The stream's name.
        stream: String,
        /// What happened to them.
        reason: String,
    },

    /// The stream was read too slowly for its [`Overflow`](crate::Overflow) policy.
    #[non_exhaustive]
    Lagged {
        /// How many events were dropped.
        missed: u64,
    },

    /// The database is not set up for this, or the role lacks a grant.
    #[non_exhaustive]
    Setup {
        /// What is wrong.
        cause: String,
        /// The command or SQL that puts it right.
        fix: String,
        /// The server's error, if it was the server that said so.
        source: Option<Arc<sqlx::Error>>,
    },

    /// An argument, a position or a message was refused.
    #[non_exhaustive]
    Invalid {
        /// What is wrong.
        cause: String,
        /// What to pass instead.
        fix: String,
        /// The server's error, if it was the server that said so.
        source: Option<Arc<sqlx::Error>>,
    },

    /// Another instance took the batch over, so this one's work was rolled back.
    LeaseLost,

    /// The listener or its pool is closed.
    Closed,

    /// One of the library's tasks panicked, perhaps in a callback of the pool's.
    #[non_exhaustive]
    Panicked {
        /// The panic's message.
        message: String,
    },

    /// Any other error from the database or the connection.
    Database(Arc<sqlx::Error>),
}

/// An event whose values do not fit the Rust type.
#[derive(Debug, thiserror::Error)]
#[error("cannot decode event {} of stream {stream:?}: {cause}", meta.id)]
#[non_exhaustive]
pub struct DecodeError {
    /// The stream's name.
    pub stream: String,
    /// What the decoder or the database said.
    pub cause: String,
    /// The event's identity and position.
    pub meta: Meta,
    /// The row before an update or a delete.
    pub old: Option<TextRow>,
    /// The row after an insert or an update, or a message's key and payload.
    pub new: Option<TextRow>,
}

impl Error {
    /// The SQLSTATE, if the error came from the server.
    pub fn sqlstate(&self) -> Option<&str> {
        match self {
            Self::LeaseLost => Some(code::LEASE_LOST),
            _ => self.server_error().map(PgDatabaseError::code),
        }
    }

    pub(crate) fn setup(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::Setup {
            cause: cause.into(),
            fix: fix.into(),
            source: None,
        }
    }

    pub(crate) fn invalid(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::Invalid {
            cause: cause.into(),
            fix: fix.into(),
            source: None,
        }
    }

    pub(crate) fn has_code(&self, code: &str) -> bool {
        self.sqlstate() == Some(code)
    }

    /// Gives a [`Self::Setup`] or a [`Self::Invalid`] the server's error that `original` holds.
    pub(crate) fn caused_by(mut self, original: &Self) -> Self {
        if let Self::Setup { source, .. } | Self::Invalid { source, .. } = &mut self {
            *source = original.sqlx_error().cloned();
        }
        self
    }

    /// For the error of a call to one of our functions, where a missing schema can only be ours.
    pub(crate) fn or_not_installed(self) -> Self {
        if self.has_code(code::NO_SUCH_SCHEMA) {
            return Self::not_installed().caused_by(&self);
        }
        self
    }

    pub(crate) fn not_installed() -> Self {
        Self::setup("the pgevents schema is not installed", MIGRATE)
    }

    /// Whether the cause is the connection or the server's state, not the request.
    pub(crate) fn is_transient(&self) -> bool {
        use sqlx::Error::{Io, PoolTimedOut, Protocol, Tls};
        let Self::Database(error) = self else {
            return false;
        };
        match self.sqlstate() {
            Some(state) => code::TRANSIENT.iter().any(|class| state.starts_with(class)),
            None => matches!(**error, Io(_) | Tls(_) | Protocol(_) | PoolTimedOut),
        }
    }

    /// Whether a call ran into its time limit.
    pub(crate) fn is_timeout(&self) -> bool {
        let error = self.sqlx_error().map(Arc::as_ref);
        matches!(error, Some(sqlx::Error::Io(io)) if io.kind() == std::io::ErrorKind::TimedOut)
    }

    /// Whether the server refused a statement and kept the session, so that nothing was committed.
    pub(crate) fn is_refusal(&self) -> bool {
        let severity = self.server_error().map(PgDatabaseError::severity);
        matches!(self, Self::Database(_)) && severity == Some(PgSeverity::Error)
    }

    fn sqlx_error(&self) -> Option<&Arc<sqlx::Error>> {
        match self {
            Self::Database(error) => Some(error),
            Self::Setup { source, .. } | Self::Invalid { source, .. } => source.as_ref(),
            _ => None,
        }
    }

    fn server_error(&self) -> Option<&PgDatabaseError> {
        self.sqlx_error()?.as_database_error()?.try_downcast_ref()
    }

    /// The variant for an error that the schema raised itself, with its fix as the hint.
    fn classified(&self) -> Option<Self> {
        use code::*;
        let server = self.server_error().filter(|server| is_ours(server))?;
        let (cause, fix) = (server.message(), server.hint()?);
        let error = match server.code() {
            LEASE_LOST => Self::LeaseLost,
            TRIGGERS_DO_NOT_FIT | NOT_SET_UP | NOT_READ_COMMITTED | INSUFFICIENT_PRIVILEGE => {
                Self::setup(cause, fix)
            }
            UNUSABLE_POSITION | EVENTS_MISSING | INVALID_PARAMETER | LIMIT_EXCEEDED => {
                Self::invalid(cause, fix)
            }
            _ => return None,
        };
        Some(error.caused_by(self))
    }
}

/// The schema marks each error that it raises with its own name.
fn is_ours(server: &PgDatabaseError) -> bool {
    server.schema() == Some("pgevents")
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        if matches!(error, sqlx::Error::PoolClosed) {
            return Self::Closed;
        }
        let error = Self::Database(Arc::new(error));
        error.classified().unwrap_or(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decode(error) => error.fmt(f),
            Self::Gap { stream, reason } => {
                write!(f, "changes are missing from stream {stream:?}: {reason}")
            }
            Self::Lagged { missed } => write!(
                f,
                "the stream's buffer was full, and {missed} events were dropped; \
                 read faster, or use Overflow::CatchUp"
            ),
            Self::Setup { cause, fix, .. } | Self::Invalid { cause, fix, .. } => {
                write!(f, "{cause}\nfix: {fix}")
            }
            Self::LeaseLost => f.write_str(
                "the batch's lease was lost and its work rolled back; \
                 receive again, with a longer lease if handling is slow",
            ),
            Self::Closed => f.write_str("the listener or its pool is closed"),
            Self::Panicked { message } => write!(f, "a pgevents task panicked: {message}"),
            Self::Database(error) => error.fmt(f),
        }
    }
}

// By hand, so that the source is the `sqlx::Error` itself and not the `Arc` around it.
impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            // This variant already prints as its `sqlx::Error`.
            Self::Database(error) => error.source(),
            _ => Some(&**self.sqlx_error()?),
        }
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).ok_or_else(|| {
            Error::invalid(
                "this text is not a position",
                "Pass all of what an event's position() printed.",
            )
        })
    }
}
