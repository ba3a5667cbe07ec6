//! Waking for delayed messages, and firing schedules.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::db::TimedConnection;
use crate::error::Result;
use crate::protocol::{self, Timers};

/// While a schedule is due the server names no next one, so the poller asks again this soon.
const AFTER_FIRING: Duration = Duration::from_millis(200);

/// How often the due schedules are listed while none of them can be read.
const WHILE_UNREADABLE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Alarm {
    /// When a delayed message or a schedule is next due.
    pub next: Option<Instant>,
    /// The name, expression and zone of each due schedule that was reported as unreadable.
    unreadable: BTreeSet<[String; 3]>,
    skip_schedules_until: Option<Instant>,
}

impl Alarm {
    pub fn is_due(&self, now: Instant) -> bool {
        self.next.is_some_and(|next| now >= next)
    }

    /// Acts on what a poll said of the timers.
    pub async fn tend(&mut self, connection: &mut TimedConnection, timers: Timers) -> Result<()> {
        let now = Instant::now();
        self.next = timers.next.and_then(|wait| now.checked_add(wait));
        if !timers.schedules_due {
            return Ok(());
        }
        if self.skip_schedules_until.is_none_or(|until| now >= until) {
            let fired = self.fire_due(connection).await?;
            let is_stuck = !fired && !self.unreadable.is_empty();
            self.skip_schedules_until = is_stuck.then(|| now + WHILE_UNREADABLE);
        }
        let again = self.skip_schedules_until.unwrap_or(now + AFTER_FIRING);
        self.next = Some(self.next.map_or(again, |next| next.min(again)));
        Ok(())
    }

    /// Returns whether any schedule could be read. One that cannot stays due, for a listener that
    /// knows its zone or its syntax, and `status` shows it as late.
    async fn fire_due(&mut self, connection: &mut TimedConnection) -> Result<bool> {
        let mut fired = false;
        let mut unreadable = BTreeSet::new();
        for due in protocol::due_schedules(connection).await? {
            match due.schedule.next_after(due.now) {
                Ok(next) => {
                    protocol::fire(connection, &due, next).await?;
                    fired = true;
                }
                Err(error) => {
                    let key = [due.schedule.name, due.schedule.cron, due.schedule.time_zone];
                    if !self.unreadable.contains(&key) {
                        let [schedule, ..] = &key;
                        tracing::error!(?schedule, %error, "cannot work out a schedule's next time");
                    }
                    unreadable.insert(key);
                }
            }
        }
        self.unreadable = unreadable;
        Ok(fired)
    }
}
