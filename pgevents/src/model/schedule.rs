//! A recurring message, as it is stored.

use std::time::SystemTime;

/// A message that is sent at each time that a cron expression names.
///
/// Any running [`Listener`](crate::Listener) whose role may send to the topic sends it, once
/// per due time however many there are. Times that pass while none runs are made up for by one
/// message in all. The message's [origin](crate::Meta::origin) is the schedule's name.
///
/// ```no_run
/// # #[derive(serde::Serialize, serde::Deserialize, pgevents::PgMessage)]
/// # #[pg_message(topic = "jobs")]
/// # struct Report {}
/// # async fn example(pool: sqlx::PgPool) -> Result<(), pgevents::Error> {
/// pgevents::Schedule::new("daily report", "0 6 * * *", &Report {})?
///     .time_zone("Europe/Berlin")
///     .save(&pool)
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, sqlx::FromRow)]
#[non_exhaustive]
#[must_use]
pub struct Schedule {
    /// Identifies the schedule.
    pub name: String,
    /// Five fields, or six with seconds first.
    pub cron: String,
    /// The IANA time zone in which the expression is read.
    pub time_zone: String,
    /// The message's topic.
    pub topic: String,
    /// The message's kind.
    pub kind: String,
    /// The message's key.
    pub key: Option<String>,
    /// The message, as JSON.
    pub payload: String,
}

/// A stored [`Schedule`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scheduled {
    /// What is sent, and when.
    pub schedule: Schedule,
    /// When it is next due, if ever.
    pub next: Option<SystemTime>,
}
