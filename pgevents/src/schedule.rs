//! Recurring messages.

use std::time::SystemTime;

use croner::Cron;
use sqlx::{PgPool, Row};

use crate::db::{Db, Link, UNHURRIED};
use crate::{Error, PgMessage, Result};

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

impl Schedule {
    /// A schedule for `message`, in UTC.
    pub fn new<M: PgMessage>(
        name: impl Into<String>,
        cron: impl Into<String>,
        message: &M,
    ) -> Result<Self> {
        let mut schedule = Self::untyped(name, cron, M::TOPIC, M::KIND, message)?;
        schedule.key = message.key();
        Ok(schedule)
    }

    /// A schedule, in UTC, for a message that has no [`PgMessage`] type.
    pub fn untyped(
        name: impl Into<String>,
        cron: impl Into<String>,
        topic: impl Into<String>,
        kind: impl Into<String>,
        payload: &impl serde::Serialize,
    ) -> Result<Self> {
        Ok(Self {
            name: name.into(),
            cron: cron.into(),
            time_zone: "UTC".to_owned(),
            topic: topic.into(),
            kind: kind.into(),
            key: None,
            payload: crate::send::payload(payload)?,
        })
    }

    /// Reads the expression in an IANA time zone, such as `Europe/Berlin`.
    pub fn time_zone(mut self, time_zone: impl Into<String>) -> Self {
        self.time_zone = time_zone.into();
        self
    }

    /// Stores the schedule, replacing the one of its name. Saving it unchanged keeps its due time.
    pub async fn save(&self, pool: &PgPool) -> Result<()> {
        let mut link = Db::unknown(pool).link(UNHURRIED);
        let now = link
            .one(sqlx::query(
                "SELECT extract(epoch FROM clock_timestamp())::float8",
            ))
            .await?;
        let next = self.next_after(now.try_get(0)?)?.ok_or_else(|| {
            Error::invalid(
                format!("the cron expression {:?} never comes due", self.cron),
                "Check its day and month.",
            )
        })?;
        let query = sqlx::query(
            "SELECT pgevents.put_schedule($1, $2, $3, $4, $5, $6, $7, to_timestamp($8))",
        )
        .bind(&self.name)
        .bind(&self.cron)
        .bind(&self.time_zone)
        .bind(&self.topic)
        .bind(&self.kind)
        .bind(&self.key)
        .bind(&self.payload)
        .bind(next);
        link.one(query).await.map(drop)
    }

    /// Times are Unix seconds on the database's clock, which all listeners share.
    fn next_after(&self, now: f64) -> Result<Option<i64>> {
        let cron: Cron = self.cron.parse().map_err(|error| {
            Error::invalid(
                format!("{:?} is not a cron expression: {error}", self.cron),
                "Give minute, hour, day, month and weekday, such as \"0 6 * * *\".",
            )
        })?;
        let now =
            jiff::Timestamp::from_second(now as i64).and_then(|now| now.in_tz(&self.time_zone));
        let now = now.map_err(|error| {
            Error::invalid(
                error.to_string(),
                "Give an IANA time zone, such as Europe/Berlin.",
            )
        })?;
        Ok(cron
            .find_next_occurrence(&now, false)
            .ok()
            .map(|next| next.timestamp().as_second()))
    }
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

pub(crate) async fn fire_due(link: &mut Link) -> Result<()> {
    let due = sqlx::query(
        "SELECT *, extract(epoch FROM next_at)::float8 AS due, extract(epoch FROM clock_timestamp())::float8 AS now
         FROM pgevents.list_schedules() WHERE next_at <= clock_timestamp()",
    );
    for row in link.all(due).await? {
        let schedule: Schedule = sqlx::FromRow::from_row(&row)?;
        match schedule.next_after(row.try_get("now")?) {
            Ok(next) => {
                let fire =
                    sqlx::query("SELECT pgevents.fire($1, to_timestamp($2), to_timestamp($3))");
                link.one(
                    fire.bind(&schedule.name)
                        .bind(row.try_get::<f64, _>("due")?)
                        .bind(next),
                )
                .await?;
            }
            Err(error) => {
                tracing::error!(schedule = ?schedule.name, %error, "cannot work out a schedule's next time")
            }
        }
    }
    Ok(())
}
