//! One poll for all streams and consumers, then a wait for the bell.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use sqlx::postgres::{PgListener, PgNotification};

use super::backlogs::Backlogs;
use super::bell::{Bell, Locks};
use super::timers::Alarm;
use crate::db::{TimedConnection, limits};
use crate::error::Result;
use crate::event::Cursor;
use crate::protocol::{self, BellLocks, Heartbeat, PAGE_EVENTS, Poll, Polled, Reading, Ring};
use crate::shared::Shared;
use crate::stream::{AnyFanout, Fanouts};

/// What outlives a connection.
#[derive(Default)]
pub(super) struct Carryover {
    /// What the attached streams have been given. `None` before the first poll.
    cursor: Option<Cursor>,
    /// The streams that have been given less.
    backlogs: Backlogs,
    alarm: Alarm,
}

/// The state of one connection.
pub(super) struct Poller<'a> {
    shared: &'a Shared,
    fanouts: &'a Fanouts,
    connection: &'a mut TimedConnection,
    carryover: &'a mut Carryover,
    bell: Bell,
    held_locks: Vec<i64>,
    /// The streams that the bell is for, in order.
    watched: Vec<i32>,
    next_heartbeat: Instant,
    /// Whether the last poll left nothing to fetch.
    caught_up: bool,
}

/// Whom one poll is for. Ids are in order, each once.
struct Audience {
    fanouts: Vec<Arc<dyn AnyFanout>>,
    /// The streams that have an attached reader, and no backlog.
    read: Vec<i32>,
    /// The streams that consumers read.
    consumed: Vec<i32>,
    consumers: Vec<i32>,
}

fn distinct(ids: impl Iterator<Item = i32>) -> Vec<i32> {
    BTreeSet::from_iter(ids).into_iter().collect()
}

impl Audience {
    fn watched(&self) -> Vec<i32> {
        let live = self.fanouts.iter().map(|fanout| fanout.id());
        distinct(live.chain(self.consumed.iter().copied()))
    }

    /// The fanouts of these streams, whose ids are in order.
    fn of<'a>(&'a self, streams: &'a [i32]) -> impl Iterator<Item = &'a Arc<dyn AnyFanout>> {
        let is_wanted = |fanout: &&Arc<dyn AnyFanout>| streams.binary_search(&fanout.id()).is_ok();
        self.fanouts.iter().filter(is_wanted)
    }

    /// A delayed message rings like any other, and its reader must then learn when it is due.
    fn may_read_messages(&self) -> bool {
        !self.consumed.is_empty() || self.fanouts.iter().any(|fanout| fanout.is_topic())
    }
}

impl<'a> Poller<'a> {
    pub fn new(
        shared: &'a Shared,
        fanouts: &'a Fanouts,
        connection: &'a mut TimedConnection,
        carryover: &'a mut Carryover,
        hears_bell: bool,
    ) -> Self {
        let now = Instant::now();
        Self {
            shared,
            fanouts,
            connection,
            carryover,
            bell: Bell::new(hears_bell, now),
            held_locks: Vec::new(),
            watched: Vec::new(),
            next_heartbeat: now,
            caught_up: false,
        }
    }

    /// Fetches and delivers one page, wakes the consumers that have work, and tends the timers.
    pub async fn poll(&mut self) -> Result<()> {
        let started = Instant::now();
        let audience = self.audience(started);
        let is_heartbeat = started >= self.next_heartbeat;
        let locks = self.bell.locks(started, is_heartbeat);

        let polled = self.ask(&audience, locks, is_heartbeat).await?;
        self.held_locks = polled.held_locks;
        self.shared.wake(|waiter| {
            let is_active = |stream| polled.active_streams.contains(stream);
            polled.ready_consumers.contains(&waiter.consumer)
                || waiter.streams.iter().any(is_active)
        });
        let events = polled
            .reading
            .page
            .events
            .len()
            .max(polled.active_streams.len());
        self.deliver(polled.reading, &audience).await?;
        self.read_backlogs(&audience).await?;

        let now = Instant::now();
        self.bell.polled(now, locks, polled.arming, events);
        if polled.contended {
            self.bell.let_go(now);
        }
        if is_heartbeat {
            self.next_heartbeat = now + self.shared.config.poll_interval;
        }
        if let Some(timers) = polled.timers {
            self.carryover.alarm.tend(self.connection, timers).await?;
        }
        self.bell.poll_took(started.elapsed());
        let has_joiners = audience.fanouts.iter().any(|fanout| fanout.has_joiners());
        let has_backlogs = !self.carryover.backlogs.is_empty();
        self.caught_up = self.is_between_windows() && !has_joiners && !has_backlogs;
        Ok(())
    }

    fn is_between_windows(&self) -> bool {
        self.carryover
            .cursor
            .as_ref()
            .is_none_or(Cursor::is_between_windows)
    }

    /// Works out whom the next poll is for. If it will take a snapshot, the streams that have
    /// asked to join by now will attach at that, unless theirs is amid an earlier window.
    fn audience(&mut self, now: Instant) -> Audience {
        let (fanouts, waiters) = (self.fanouts.all(), self.shared.waiters());
        let backlog = |fanout: &Arc<dyn AnyFanout>| self.carryover.backlogs.cursor(fanout.id());
        for fanout in &fanouts {
            if self.is_between_windows() && backlog(fanout).is_none_or(Cursor::is_between_windows) {
                fanout.open_window();
            }
        }
        let read = (fanouts.iter()).filter(|fanout| fanout.is_read() && backlog(fanout).is_none());
        let audience = Audience {
            read: distinct(read.map(|fanout| fanout.id())),
            consumed: distinct(waiters.iter().flat_map(|waiter| &waiter.streams).copied()),
            consumers: distinct(waiters.iter().map(|waiter| waiter.consumer)),
            fanouts,
        };
        let watched = audience.watched();
        if watched != self.watched {
            self.bell.disturb(now);
            self.watched = watched;
        }
        audience
    }

    async fn ask(
        &mut self,
        audience: &Audience,
        locks: Locks,
        is_heartbeat: bool,
    ) -> Result<Polled> {
        // A stream with a backlog is not read here, but its triggers must still be checked.
        let backlogs = self.carryover.backlogs.streams();
        let looked_at = distinct(backlogs.chain(audience.consumed.iter().copied()));
        let alarm_is_due = self.carryover.alarm.is_due(Instant::now());
        let poll = Poll {
            read: &audience.read,
            consumed: &looked_at,
            cursor: self.carryover.cursor.as_ref(),
            max_events: self.page_events(),
            bell: match locks {
                Locks::Keep => BellLocks::Keep,
                Locks::Take => BellLocks::Take(&self.watched),
                Locks::Release => BellLocks::Release,
            },
            held_locks: &self.held_locks,
            timers: is_heartbeat || alarm_is_due || audience.may_read_messages(),
            heartbeat: is_heartbeat.then(|| Heartbeat {
                consumers: audience.consumers.clone(),
                check_contention: self.bell.take_ringing(),
            }),
        };
        protocol::poll(self.connection, &poll).await
    }

    fn page_events(&self) -> i32 {
        i32::try_from(self.shared.config.buffer).map_or(PAGE_EVENTS, |size| size.min(PAGE_EVENTS))
    }

    /// Gives the page to the fanouts, and moves the cursor past it.
    async fn deliver(&mut self, reading: Reading, audience: &Audience) -> Result<()> {
        if let Some(from) = &self.carryover.cursor {
            hand_out(self.connection, &reading, from, audience, &audience.read).await?;
        }
        let backlogs = &mut self.carryover.backlogs;
        if reading.next.is_between_windows() {
            for fanout in &audience.fanouts {
                if backlogs.cursor(fanout.id()).is_none() {
                    fanout.close_window(&reading.next);
                }
            }
        } else {
            backlogs.add_largest(&reading.page, &reading.next);
        }
        self.carryover.cursor = Some(reading.next);
        Ok(())
    }

    /// Delivers a page of each backlog, once the poll has finished its own window.
    async fn read_backlogs(&mut self, audience: &Audience) -> Result<()> {
        let cursor = self.carryover.cursor.clone();
        let Some(mut present) = cursor.filter(Cursor::is_between_windows) else {
            return Ok(());
        };
        for stream in Vec::from_iter(self.carryover.backlogs.streams()) {
            let next = self.read_backlog(stream, &present, audience).await?;
            let place = next.as_ref().unwrap_or(&present);
            if place.is_between_windows() {
                (audience.of(&[stream])).for_each(|fanout| fanout.close_window(place));
            }
            present.newest_transaction = place.newest_transaction.max(present.newest_transaction);
            let still_behind = next.filter(|next| !next.has_reached(&present));
            self.carryover.backlogs.set(stream, still_behind);
            self.carryover.cursor = Some(present.clone());
        }
        Ok(())
    }

    /// Delivers one page, and returns the cursor after it, or `None` if no reader is left there.
    async fn read_backlog(
        &mut self,
        stream: i32,
        present: &Cursor,
        audience: &Audience,
    ) -> Result<Option<Cursor>> {
        let (streams, max_events) = ([stream], self.page_events());
        let Some(from) = self.carryover.backlogs.cursor(stream) else {
            return Ok(None);
        };
        if from.epoch != present.epoch || !audience.of(&streams).any(|fanout| fanout.is_read()) {
            audience.of(&streams).for_each(|fanout| fanout.detach(from));
            return Ok(None);
        }
        let window = from.clone().towards(present);
        let reading = protocol::read(self.connection, &streams, &window, max_events).await?;
        hand_out(self.connection, &reading, from, audience, &streams).await?;
        Ok(reading.lost.is_empty().then_some(reading.next))
    }

    /// Returns when there is reason to poll, which is at once unless the last poll caught up.
    pub async fn wait(&mut self) -> Result<()> {
        if self.caught_up {
            self.connection.limit = limits::FIRST_TRY;
            self.sleep().await?;
        }
        // What rang before the next poll begins is answered by it.
        while let Some(notification) = self
            .connection
            .listener()
            .and_then(PgListener::next_buffered)
        {
            self.hear(&notification);
        }
        Ok(())
    }

    async fn sleep(&mut self) -> Result<()> {
        let now = Instant::now();
        let deadline = (now + self.bell.pause(now)).min(self.next_heartbeat);
        let deadline = self
            .carryover
            .alarm
            .next
            .map_or(deadline, |alarm| alarm.min(deadline));
        let mut timeout = std::pin::pin!(tokio::time::sleep_until(deadline.into()));
        while let Some(listener) = self.connection.listener() {
            let notification = tokio::select! {
                () = &mut timeout => break,
                () = self.shared.reader_joined.notified() => break,
                notification = listener.try_recv() => notification?,
            };
            let lost = || sqlx::Error::Io(std::io::ErrorKind::ConnectionReset.into());
            if self.hear(&notification.ok_or_else(lost)?) {
                break;
            }
        }
        Ok(())
    }

    /// Takes note of a ring, and returns whether it calls for a poll.
    fn hear(&mut self, notification: &PgNotification) -> bool {
        let now = Instant::now();
        let concerns_us = match Ring::parse(notification) {
            None => return false,
            Some(Ring::Everyone) => {
                self.bell.disturb(now);
                self.carryover.alarm.next = Some(now);
                true
            }
            Some(Ring::Stream(stream)) => {
                if self
                    .watched
                    .iter()
                    .any(|id| protocol::share_a_lane(*id, stream))
                {
                    self.bell.rang(now);
                    self.shared.wake(|waiter| waiter.streams.contains(&stream));
                }
                self.watched.contains(&stream) || self.bell.pause(now).is_zero()
            }
        };
        concerns_us && !self.bell.is_busy()
    }
}

/// Decodes a page of `streams` for each fanout that has events in it. Nothing is handed over until all is
/// decoded, so a page that fails can be read again.
async fn hand_out(
    connection: &mut TimedConnection,
    reading: &Reading,
    from: &Cursor,
    audience: &Audience,
    streams: &[i32],
) -> Result<()> {
    let runs = reading.page.events.chunk_by(|a, b| a.stream == b.stream);
    let present: BTreeSet<i32> = runs.map(|run| run[0].stream).collect();
    let mut deliveries = Vec::new();
    for fanout in audience.of(streams) {
        if reading.lost.contains(&fanout.id()) {
            fanout.detach(from);
        } else if present.contains(&fanout.id()) {
            match fanout.prepare(connection, &reading.page).await {
                Ok(delivery) => deliveries.push(delivery),
                Err(error) if error.is_transient() => return Err(error),
                // Its readers will meet the error on their own, and hold up no one else.
                Err(_) => fanout.detach(from),
            }
        }
    }
    deliveries.into_iter().for_each(|deliver| deliver(from));
    Ok(())
}
