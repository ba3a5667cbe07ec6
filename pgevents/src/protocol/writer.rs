//! What writers call. These run on the caller's own executor, at its isolation level.

use std::time::Duration;

use pgevents_migrate::quote_literal;
use serde::Serialize;
use sqlx::{AssertSqlSafe, PgExecutor};

use super::seconds;
use crate::error::{Error, Result, code};

const MAX_PAYLOAD: usize = 8 << 20;

/// Messages of one kind, each with a payload and a key.
pub(crate) struct Outgoing {
    pub topic: &'static str,
    pub kind: &'static str,
    pub payloads: Vec<String>,
    pub keys: Vec<Option<String>>,
    pub delay: Duration,
}

/// Refusing an oversize payload here spares the upload, and leaves the caller's transaction usable.
pub(crate) fn payload(message: &impl Serialize) -> Result<String> {
    let json = serde_json::to_string(message).map_err(|error| {
        Error::invalid(
            format!("the message cannot be written as JSON: {error}"),
            "Change its Serialize implementation.",
        )
    })?;
    if json.len() > MAX_PAYLOAD {
        let cause = format!(
            "a payload of {} bytes is over the limit of 8 MiB",
            json.len()
        );
        return Err(Error::invalid(
            cause,
            "Store the data in a table and send its key.",
        ));
    }
    Ok(json)
}

pub(crate) async fn send(executor: impl PgExecutor<'_>, messages: Outgoing) -> Result<()> {
    let query =
        sqlx::query("SELECT pgevents.send_batch($1, $2, $3, $4, make_interval(secs => $5))")
            .bind(messages.topic)
            .bind(messages.kind)
            .bind(messages.payloads)
            .bind(messages.keys)
            .bind(seconds(messages.delay));
    let outcome = query.execute(executor).await;
    outcome
        .map(drop)
        .map_err(|error| Error::from(error).or_not_installed())
}

pub(crate) async fn set_origin(executor: impl PgExecutor<'_>, origin: &str) -> Result<()> {
    call_in_transaction(executor, "set_origin", origin).await
}

pub(crate) async fn mute(executor: impl PgExecutor<'_>, stream: &str) -> Result<()> {
    call_in_transaction(executor, "mute", stream).await
}

/// Calls a function whose effect ends with the transaction, and fails if there is none.
///
/// PostgreSQL allows `SAVEPOINT` only after `BEGIN`. An executor can be used once, so the test and
/// the call go in one message, which can have no parameters.
async fn call_in_transaction(
    executor: impl PgExecutor<'_>,
    function: &str,
    argument: &str,
) -> Result<()> {
    if argument.contains('\0') {
        let cause = format!("the text for {function} holds a NUL, which PostgreSQL cannot store");
        return Err(Error::invalid(cause, "Leave it out."));
    }
    let sql = format!(
        "SAVEPOINT pgevents_probe; RELEASE pgevents_probe; SELECT pgevents.{function}({})",
        quote_literal(argument)
    );
    match executor
        .execute(AssertSqlSafe(sql))
        .await
        .map_err(Error::from)
    {
        Ok(_) => Ok(()),
        Err(error) if error.has_code(code::NO_TRANSACTION) => {
            let cause = format!("{function} has no effect outside a transaction");
            let fix = "Begin a transaction, and pass `&mut *tx` to this call and to the writes.";
            Err(Error::invalid(cause, fix).caused_by(&error))
        }
        Err(error) => Err(error.or_not_installed()),
    }
}
