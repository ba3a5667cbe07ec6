//! What writers call: sending messages, and tagging a transaction.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::PgExecutor;

use crate::consumer::ConsumerBuilder;
use crate::error::Result;
use crate::event::Message;
use crate::listener::Listener;
use crate::protocol::{self, Outgoing};
use crate::setup;
use crate::stream::StreamBuilder;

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
        let outgoing = outgoing(std::slice::from_ref(self), delay);
        async move { protocol::send(executor, outgoing?).await }
    }

    /// Sends all the messages, in order, with one query.
    fn send_batch<'e>(
        executor: impl PgExecutor<'e>,
        messages: &[Self],
    ) -> impl Future<Output = Result<()>> + Send {
        let outgoing = outgoing(messages, Duration::ZERO);
        async move { protocol::send(executor, outgoing?).await }
    }

    /// A stream of every message of this kind that is committed after the `await` returns.
    fn messages(listener: &Listener) -> StreamBuilder<Message<Self>> {
        listener.stream(setup::topic::<Self>())
    }

    /// The durable consumer called `name`, registered if it is new. See [`Consumer`](crate::Consumer).
    fn consumer(listener: &Listener, name: impl Into<String>) -> ConsumerBuilder<Message<Self>> {
        listener.consumer(name).messages(|message| message)
    }
}

/// Tags the events of the transaction that `executor` is in, from here on: see
/// [`Meta::origin`](crate::Meta::origin).
///
/// # Errors
///
/// [`Error::Invalid`](crate::Error::Invalid) if `executor` is in no transaction.
pub async fn set_origin<'e>(executor: impl PgExecutor<'e>, origin: &str) -> Result<()> {
    protocol::set_origin(executor, origin).await
}

fn outgoing<M: PgMessage>(messages: &[M], delay: Duration) -> Result<Outgoing> {
    Ok(Outgoing {
        topic: M::TOPIC,
        kind: M::KIND,
        payloads: messages
            .iter()
            .map(protocol::payload)
            .collect::<Result<_>>()?,
        keys: messages.iter().map(M::key).collect(),
        delay,
    })
}
