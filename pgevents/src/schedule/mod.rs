//! Recurring messages.

mod cron;

use sqlx::PgPool;

use crate::PgMessage;
use crate::db::Db;
use crate::error::{Error, Result};
use crate::model::Schedule;
use crate::protocol;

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
            payload: protocol::payload(payload)?,
        })
    }

    /// Reads the expression in an IANA time zone, such as `Europe/Berlin`.
    pub fn time_zone(mut self, time_zone: impl Into<String>) -> Self {
        self.time_zone = time_zone.into();
        self
    }

    /// Stores the schedule, replacing the one of its name. Saving it unchanged keeps its due time.
    pub async fn save(&self, pool: &PgPool) -> Result<()> {
        let mut connection = Db::single_use(pool);
        let now = protocol::clock(&mut connection).await?;
        let next = self.next_after(now)?.ok_or_else(|| {
            Error::invalid(
                format!("the cron expression {:?} never comes due", self.cron),
                "Check its day and month.",
            )
        })?;
        protocol::put_schedule(&mut connection, self, next).await
    }

    /// The first due time after `now`, which is by the database's clock: all listeners share that.
    pub(crate) fn next_after(&self, now: jiff::Timestamp) -> Result<Option<jiff::Timestamp>> {
        let zone = cron::time_zone(jiff::tz::db(), &self.time_zone)?;
        cron::next_after(&self.cron, &now.to_zoned_datetime(zone))
    }
}
