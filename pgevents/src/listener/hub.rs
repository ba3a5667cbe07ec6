//! The listener's task: one poll for all streams and consumers, then a wait for the bell.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use sqlx::Row;
use sqlx::postgres::{PgNotification, PgRow};

use super::bell::{Bell, Locks};
use super::session::{Dialer, Session};
use super::{Health, Shared, Waiter};
use crate::db::{Link, PATIENCE};
use crate::outbox::{Cursor, PAGE_BYTES, PAGE_EVENTS, Page};
use crate::stream::AnyFeed;
use crate::{Error, Result, schedule, telemetry};

/// As in `pgevents.bell_key`.
const LANES: i32 = 16;

pub(super) async fn run(shared: Arc<Shared>, dialer: Dialer, session: Session) {
    let mut session = Some(session);
    telemetry::connected(true);
    tokio::select! {
        () = shared.shutdown.cancelled() => {}
        () = shared.db.pool.close_event() => shared.shutdown.cancel(),
        () = keep_connected(&shared, &dialer, &mut session) => {}
    }
    // Closing the connection would end the leases of handlers that are still finishing.
    shared.work.close();
    if tokio::time::timeout(PATIENCE * 6, shared.work.wait())
        .await
        .is_err()
    {
        tracing::warn!("closing while a handler still runs");
    }
    if let Some(session) = session {
        session.close().await;
    }
    let side_pools = futures::future::join(shared.spare.pool.close(), shared.reserve.pool.close());
    let _ = tokio::time::timeout(Duration::from_secs(1), side_pools).await;
    telemetry::connected(false);
    shared.health.send_replace(Health::Closed);
}

async fn keep_connected(shared: &Shared, dialer: &Dialer, session: &mut Option<Session>) {
    let mut cursor = None;
    let mut tries = shared.tries();
    loop {
        let error = match session {
            Some(open) => {
                shared.holder.store(open.pid, Ordering::Relaxed);
                open.link.limit = tries.limit;
                let mut hub = Hub::new(shared, &mut open.link, &mut cursor, dialer.hears_bell);
                let Err(error) = hub.serve().await;
                if hub.served {
                    tries = shared.tries();
                }
                error
            }
            None => match dialer.reconnect().await {
                Ok(open) => {
                    *session = Some(open);
                    continue;
                }
                Err(error) => error,
            },
        };
        // Reconnecting will not cure this one, so readers must hear of it.
        if !error.is_transient() {
            let feeds = shared.registry.feeds();
            feeds.iter().for_each(|feed| feed.fail(&error));
            shared.registry.wake(|_| true);
        }
        *session = None;
        shared.holder.store(0, Ordering::Relaxed);
        telemetry::connected(false);
        telemetry::reconnecting(&error);
        shared.health.send_replace(Health::Down(error.clone()));
        tries.pause(&error).await;
    }
}

/// The state of one connection. The cursor outlives it.
struct Hub<'a> {
    shared: &'a Shared,
    link: &'a mut Link,
    cursor: &'a mut Option<Cursor>,
    bell: Bell,
    held: Vec<i64>,
    /// The streams that the bell is for, those that are read, and those that are topics.
    watched: BTreeSet<i32>,
    live: BTreeSet<i32>,
    topics: bool,
    next_beat: Instant,
    next_timer: Option<Instant>,
    served: bool,
}

impl<'a> Hub<'a> {
    fn new(
        shared: &'a Shared,
        link: &'a mut Link,
        cursor: &'a mut Option<Cursor>,
        hears_bell: bool,
    ) -> Self {
        let now = Instant::now();
        let (held, watched, live) = Default::default();
        let bell = Bell::new(hears_bell, now);
        Self {
            shared,
            link,
            cursor,
            bell,
            held,
            watched,
            live,
            topics: false,
            next_beat: now,
            next_timer: None,
            served: false,
        }
    }

    async fn serve(&mut self) -> Result<std::convert::Infallible> {
        loop {
            let started = Instant::now();
            let complete = self.poll().await?;
            self.bell.poll_took(started.elapsed());
            if !std::mem::replace(&mut self.served, true) && !self.shared.health.borrow().is_up() {
                tracing::info!("the listener is connected again");
                telemetry::connected(true);
                self.shared.health.send_replace(Health::Up);
            }
            if complete {
                self.link.limit = PATIENCE;
                self.wait().await?;
            }
            // What rang before the next poll begins is answered by it.
            while let Some(notification) = self
                .link
                .listener()
                .and_then(|listener| listener.next_buffered())
            {
                self.hear(&notification);
            }
        }
    }

    /// Works out which streams the next poll is for, and returns those that consumers read.
    fn take_stock(
        &mut self,
        feeds: &[Arc<dyn AnyFeed>],
        waiters: &[Arc<Waiter>],
        now: Instant,
    ) -> BTreeSet<i32> {
        if self
            .cursor
            .as_ref()
            .is_none_or(|cursor| cursor.upto.is_none())
        {
            feeds.iter().for_each(|feed| feed.open_window());
        }
        let ids = |wanted: fn(&dyn AnyFeed) -> bool| {
            feeds
                .iter()
                .filter(|feed| wanted(&***feed))
                .map(|feed| feed.id())
                .collect()
        };
        self.live = ids(|feed| feed.is_read());
        let consumed: BTreeSet<i32> = waiters
            .iter()
            .flat_map(|waiter| waiter.streams.iter().copied())
            .collect();
        let watched = &ids(|_| true) | &consumed;
        if watched != self.watched {
            self.bell.disturb(now);
            self.watched = watched;
        }
        self.topics = !consumed.is_empty() || feeds.iter().any(|feed| feed.is_topic());
        consumed
    }

    /// Fetches and delivers one page. Returns whether that was all there is.
    async fn poll(&mut self) -> Result<bool> {
        let now = Instant::now();
        let (feeds, waiters) = (self.shared.registry.feeds(), self.shared.registry.waiters());
        let consumed = self.take_stock(&feeds, &waiters, now);

        let heartbeat = now >= self.next_beat;
        let timers = heartbeat || self.topics || self.next_timer.is_some_and(|timer| now >= timer);
        let locks = self.bell.locks(now, heartbeat);
        let list = |ids: &BTreeSet<i32>| ids.iter().copied().collect::<Vec<_>>();
        let cursor = self.cursor.as_ref();
        let query = sqlx::query(
            "SELECT (reading).epoch, (reading).upto, (reading).at, (reading).last, (reading).complete, (reading).lost,
                    ((reading).page).*, held, active, armed, contended, ready, next_timer, schedules_due
             FROM pgevents.poll($1, $2, $3::pg_snapshot, $4::pg_snapshot, $5, $6, $7, $8, $9, $10, $11, $12, $13)",
        )
        .bind(list(&self.live))
        .bind(cursor.map(|cursor| &*cursor.epoch.text))
        .bind(cursor.map(|cursor| &*cursor.done))
        .bind(cursor.and_then(|cursor| cursor.upto.as_deref()))
        .bind(cursor.map_or(0, |cursor| cursor.after))
        .bind(i32::try_from(self.shared.config.buffer).map_or(PAGE_EVENTS, |buffer| buffer.min(PAGE_EVENTS)))
        .bind(PAGE_BYTES)
        .bind(list(&consumed))
        .bind((locks != Locks::Keep).then(|| if locks == Locks::Take { list(&self.watched) } else { Vec::new() }))
        .bind(&self.held)
        .bind(timers)
        .bind(heartbeat.then(|| waiters.iter().map(|waiter| waiter.consumer).collect::<Vec<_>>()))
        .bind(heartbeat && self.bell.take_ringing());
        let row = self.link.one(query).await?;
        self.held = row.try_get("held")?;

        let optional = |name| {
            row.try_get::<Option<Vec<i32>>, _>(name)
                .map(Option::unwrap_or_default)
        };
        let (active, ready) = (optional("active")?, optional("ready")?);
        self.shared.registry.wake(|waiter| {
            ready.contains(&waiter.consumer) || waiter.streams.iter().any(|id| active.contains(id))
        });
        let (events, complete) = self.deliver(&row, &feeds).await?;

        let now = Instant::now();
        self.bell
            .polled(now, locks, row.try_get("armed")?, events.max(active.len()));
        if row.try_get::<Option<bool>, _>("contended")? == Some(true) {
            self.bell.let_go(now);
        }
        if heartbeat {
            self.next_beat = now + self.shared.config.poll_interval;
        }
        if timers {
            self.tend_timers(&row, now).await?;
        }
        Ok(complete && !feeds.iter().any(|feed| feed.has_joiners()))
    }

    /// Gives the page to the feeds, and moves the cursor. Returns its size, and whether it ended its window.
    async fn deliver(&mut self, row: &PgRow, feeds: &[Arc<dyn AnyFeed>]) -> Result<(usize, bool)> {
        let mut step = Cursor::step(self.cursor.as_ref(), row)?;
        let page = Page::from_row(row, &mut step)?;
        if let Some(from) = self.cursor.as_ref() {
            let lost: Vec<i32> = row.try_get("lost")?;
            let present: BTreeSet<i32> = page
                .events
                .chunk_by(|a, b| a.stream == b.stream)
                .map(|run| run[0].stream)
                .collect();
            // Nothing is handed over until all is decoded, so a page that fails can be read again.
            let mut deliveries = Vec::new();
            for feed in feeds.iter().filter(|feed| self.live.contains(&feed.id())) {
                if lost.contains(&feed.id()) {
                    feed.detach(from);
                } else if present.contains(&feed.id()) {
                    match feed.prepare(self.link, &page).await {
                        Ok(delivery) => deliveries.push(delivery),
                        Err(error) if error.is_transient() => return Err(error),
                        // Its readers will meet the error on their own, and hold up no one else.
                        Err(_) => feed.detach(from),
                    }
                }
            }
            deliveries.into_iter().for_each(|deliver| deliver(from));
        }
        let next = step.next();
        if step.complete {
            feeds.iter().for_each(|feed| feed.close_window(&next));
        }
        *self.cursor = Some(next);
        Ok((page.events.len(), step.complete))
    }

    async fn tend_timers(&mut self, row: &PgRow, now: Instant) -> Result<()> {
        let seconds: Option<f64> = row.try_get("next_timer")?;
        self.next_timer = seconds.and_then(|seconds| {
            now.checked_add(Duration::try_from_secs_f64(seconds.max(0.0)).ok()?)
        });
        if row.try_get::<Option<bool>, _>("schedules_due")? == Some(true) {
            schedule::fire_due(self.link).await?;
            let soon = now + Duration::from_millis(200);
            self.next_timer = Some(self.next_timer.map_or(soon, |timer| timer.min(soon)));
        }
        Ok(())
    }

    /// Returns when there is reason to poll.
    async fn wait(&mut self) -> Result<()> {
        let now = Instant::now();
        let deadline = (now + self.bell.pause(now))
            .min(self.next_beat)
            .min(self.next_timer.unwrap_or(self.next_beat));
        let mut timeout = std::pin::pin!(tokio::time::sleep_until(deadline.into()));
        while let Some(listener) = self.link.listener() {
            let notification = tokio::select! {
                () = &mut timeout => break,
                () = self.shared.registry.changed.notified() => break,
                notification = listener.try_recv() => notification?,
            };
            let lost = || Error::from(sqlx::Error::Io(std::io::ErrorKind::ConnectionReset.into()));
            if self.hear(&notification.ok_or_else(lost)?) {
                break;
            }
        }
        Ok(())
    }

    /// Takes note of a ring, and returns whether it calls for a poll. Anyone can send one, so
    /// its payload, a stream's id, is only a hint.
    fn hear(&mut self, notification: &PgNotification) -> bool {
        let now = Instant::now();
        let Ok(stream) = notification.payload().parse::<i32>() else {
            return false;
        };
        if stream == 0 {
            self.bell.disturb(now);
            self.next_timer = Some(now);
        } else if self.watched.iter().any(|id| id % LANES == stream % LANES) {
            self.bell.rang(now);
            self.shared
                .registry
                .wake(|waiter| waiter.streams.contains(&stream));
        }
        !self.bell.is_busy()
            && (stream == 0 || self.watched.contains(&stream) || self.bell.pause(now).is_zero())
    }
}
