//! What can go wrong, and whether trying again may help.

use std::sync::Arc;

use sqlx::postgres::PgDatabaseError;

use crate::{Meta, TextRow};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from a call, or an item of a stream. A stream goes on after an error item.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// One event could not be decoded.
    #[error(transparent)]
    Decode(Arc<DecodeError>),

    /// Changes are missing here. Whatever was built from earlier events may be out of date.
    #[error("changes are missing from stream {stream:?}: {reason}")]
    #[non_exhaustive]
    Gap {
        /// The stream's name.
        stream: String,
        /// What happened to them.
        reason: String,
    },

    /// The stream was read too slowly for its [`Overflow`](crate::Overflow) policy.
    #[error(
        "the stream's buffer was full, and {missed} events were dropped; read faster, or use Overflow::CatchUp"
    )]
    #[non_exhaustive]
    Lagged {
        /// How many events were dropped.
        missed: u64,
    },

    /// The database is not set up for this, or the role lacks a grant.
    #[error("{cause}\nfix: {fix}")]
    #[non_exhaustive]
    Setup {
        /// What is wrong.
        cause: String,
        /// The command or SQL that puts it right.
        fix: String,
    },

    /// An argument, a position or a message was refused.
    #[error("{cause}\nfix: {fix}")]
    #[non_exhaustive]
    Invalid {
        /// What is wrong.
        cause: String,
        /// What to pass instead.
        fix: String,
    },

    /// Another instance took the batch over, so this one's work was rolled back.
    #[error(
        "the batch's lease was lost and its work rolled back; receive again, with a longer lease if handling is slow"
    )]
    LeaseLost,

    /// The listener or its pool is closed.
    #[error("the listener or its pool is closed")]
    Closed,

    /// Any other error from the database or the connection.
    #[error(transparent)]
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
    pub(crate) fn setup(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::Setup {
            cause: cause.into(),
            fix: fix.into(),
        }
    }

    pub(crate) fn invalid(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::Invalid {
            cause: cause.into(),
            fix: fix.into(),
        }
    }

    /// The SQLSTATE of a [`Self::Database`] error.
    pub(crate) fn code(&self) -> Option<&str> {
        match self {
            Self::Database(error) => server_error(error).map(PgDatabaseError::code),
            _ => None,
        }
    }

    /// Whether the cause is the connection or the server's state, not the request.
    pub(crate) fn is_transient(&self) -> bool {
        use sqlx::Error::{Io, PoolTimedOut, Protocol, Tls};
        const CODES: [&str; 8] = ["08", "25006", "25P03", "40", "53", "55P03", "57", "58"];
        match (self, self.code()) {
            (_, Some(code)) => CODES.iter().any(|class| code.starts_with(class)),
            (Self::Database(error), _) => {
                matches!(**error, Io(_) | Tls(_) | Protocol(_) | PoolTimedOut)
            }
            _ => false,
        }
    }
}

fn server_error(error: &sqlx::Error) -> Option<&PgDatabaseError> {
    error.as_database_error()?.try_downcast_ref()
}

pub(crate) const MIGRATE: &str = "Run `pgevents generate` and `sqlx migrate run`.";

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        if matches!(error, sqlx::Error::PoolClosed) {
            return Self::Closed;
        }
        let ours = server_error(&error).and_then(|server| {
            let cause = server.message();
            let raised_by_us = server
                .r#where()
                .is_some_and(|stack| stack.contains("fail(text,text,text)"));
            match (server.code(), server.hint()) {
                ("PE003", _) => Some(Self::LeaseLost),
                ("PE001" | "PE002", Some(fix)) => Some(Self::setup(cause, fix)),
                ("PE004" | "PE005", Some(fix)) => Some(Self::invalid(cause, fix)),
                ("42501", Some(fix)) if raised_by_us => Some(Self::setup(cause, fix)),
                ("22023" | "54000", Some(fix)) if raised_by_us => Some(Self::invalid(cause, fix)),
                ("3F000", _) if cause.contains("pgevents") => Some(Self::setup(cause, MIGRATE)),
                _ => None,
            }
        });
        ours.unwrap_or_else(|| Self::Database(Arc::new(error)))
    }
}
