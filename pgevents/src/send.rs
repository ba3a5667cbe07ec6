//! What writers call: sending messages, and tagging a transaction.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::PgExecutor;

use crate::db::{Query, seconds};
use crate::{ConsumerBuilder, Error, Listener, Message, Result, StreamBuilder};

const MAX_PAYLOAD: usize = 8 << 20;

/// An event that is not a row change. Derive it, beside serde's two traits.
///
/// A message is stored as JSON of at most 8 MiB. Sent in a transaction, it is delivered if and
/// when that commits.
///
/// ```no_run
/// use pgevents::PgMessage;
///
/// #[derive(serde::Serialize, serde::Deserialize, PgMessage)]
/// #[pg_message(topic = "orders", kind = "order.shipped", key = "order_id")]
/// struct Shipped {
///     order_id: i64,
/// }
///
/// # async fn example(pool: sqlx::PgPool) -> Result<(), pgevents::Error> {
/// let mut tx = pool.begin().await?;
/// Shipped { order_id: 42 }.send(&mut *tx).await?;
/// tx.commit().await?;
/// # Ok(()) }
/// ```
pub trait PgMessage: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// The stream that the message goes to.
    const TOPIC: &'static str;
    /// Tells this type's messages from the topic's others.
    const KIND: &'static str;

    /// Messages with one key keep their order through retries and partitions.
    fn key(&self) -> Option<String> {
        None
    }

    /// Sends the message.
    fn send<'e>(&self, executor: impl PgExecutor<'e>) -> impl Future<Output = Result<()>> + Send {
        self.send_after(executor, Duration::ZERO)
    }

    /// Sends the message so that readers get it once `delay` has passed.
    fn send_after<'e>(
        &self,
        executor: impl PgExecutor<'e>,
        delay: Duration,
    ) -> impl Future<Output = Result<()>> + Send {
        let query = send_query(std::slice::from_ref(self), delay);
        async move { execute(executor, query?).await }
    }

    /// Sends all the messages, in order, with one query.
    fn send_batch<'e>(
        executor: impl PgExecutor<'e>,
        messages: &[Self],
    ) -> impl Future<Output = Result<()>> + Send {
        let query = send_query(messages, Duration::ZERO);
        async move { execute(executor, query?).await }
    }

    /// A stream of every message of this kind that is committed after the `await` returns.
    fn messages(listener: &Listener) -> StreamBuilder<Message<Self>> {
        StreamBuilder::new(listener, crate::decode::topic::<Self>())
    }

    /// The durable consumer called `name`, registered if it is new. See [`Consumer`](crate::Consumer).
    fn consumer(listener: &Listener, name: impl Into<String>) -> ConsumerBuilder<Message<Self>> {
        listener.consumer(name).messages(|message| message)
    }
}

/// Tags the events of the transaction that `executor` is in, from here on: see [`Meta::origin`](crate::Meta::origin).
pub async fn set_origin<'e>(executor: impl PgExecutor<'e>, origin: &str) -> Result<()> {
    execute(
        executor,
        sqlx::query("SELECT pgevents.set_origin($1)").bind(origin),
    )
    .await
}

pub(crate) async fn execute<'e>(executor: impl PgExecutor<'e>, query: Query<'_>) -> Result<()> {
    query.execute(executor).await?;
    Ok(())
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

fn send_query<M: PgMessage>(messages: &[M], delay: Duration) -> Result<Query<'static>> {
    let payloads = messages.iter().map(payload).collect::<Result<Vec<_>>>()?;
    let keys: Vec<_> = messages.iter().map(M::key).collect();
    Ok(
        sqlx::query("SELECT pgevents.send_batch($1, $2, $3, $4, make_interval(secs => $5))")
            .bind(M::TOPIC)
            .bind(M::KIND)
            .bind(payloads)
            .bind(keys)
            .bind(seconds(delay)),
    )
}
