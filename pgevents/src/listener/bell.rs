//! When to sleep under the doorbell, and when to poll. The schema has the other half.
//!
//! Ringing makes commits queue, so the bell is for quiet times. The bell decides only how soon
//! events are fetched, never whether they are.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::protocol::Arming;

/// The shortest pause between polls.
const BUSY_POLL: Duration = Duration::from_millis(2);
/// The longest pause under load, and between tries at arming while silent writers finish.
const SLOW_POLL: Duration = Duration::from_millis(20);
/// The locks cover at least two seconds.
const RENEWAL: Duration = Duration::from_secs(1);
/// `BURST` rings within `TOO_BUSY` let the bell go; fewer events within `CALM` arm it again.
const BURST: usize = 10;
const TOO_BUSY: Duration = Duration::from_millis(20);
const CALM: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Arming,
    Armed,
    /// Let go, though its locks are still to be released.
    Leaving,
    Busy,
    /// Writers cannot ring, or this connection cannot hear.
    Deaf,
}

/// What the next poll should do with the locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Locks {
    Keep,
    Take,
    Release,
}

#[derive(Debug)]
pub(super) struct Bell {
    state: State,
    hears: bool,
    since: Instant,
    /// The times of the last `BURST` rings, or events while no one rings.
    recent: VecDeque<Instant>,
    rings_this_beat: usize,
    /// How long recent polls took, on average.
    poll_time: Duration,
}

impl Bell {
    pub fn new(hears: bool, now: Instant) -> Self {
        let state = if hears { State::Arming } else { State::Deaf };
        Self {
            state,
            hears,
            since: now,
            recent: VecDeque::new(),
            rings_this_beat: 0,
            poll_time: Duration::ZERO,
        }
    }

    fn enter(&mut self, state: State, now: Instant) {
        (self.state, self.since) = (state, now);
    }

    fn note(&mut self, now: Instant) {
        if self.recent.len() == BURST {
            self.recent.pop_front();
        }
        self.recent.push_back(now);
    }

    fn burst_within(&self, span: Duration, now: Instant) -> bool {
        self.recent.len() == BURST
            && self
                .recent
                .front()
                .is_some_and(|first| now - *first <= span)
    }

    /// A writer rang because of a lock that this listener wants.
    pub fn rang(&mut self, now: Instant) {
        if matches!(self.state, State::Armed | State::Arming) {
            self.rings_this_beat += 1;
            self.note(now);
            if self.burst_within(TOO_BUSY, now) {
                self.let_go(now);
            }
        }
    }

    pub fn let_go(&mut self, now: Instant) {
        self.enter(State::Leaving, now);
    }

    /// The streams changed, or another listener let go of locks that this one slept under.
    pub fn disturb(&mut self, now: Instant) {
        if self.state == State::Armed {
            self.enter(State::Arming, now);
        }
    }

    /// Whether the bell rang often enough since the last heartbeat that commits may be queueing.
    pub fn take_ringing(&mut self) -> bool {
        std::mem::take(&mut self.rings_this_beat) >= 2 * BURST
    }

    pub fn is_busy(&self) -> bool {
        self.state == State::Busy
    }

    pub fn locks(&self, now: Instant, heartbeat: bool) -> Locks {
        match self.state {
            State::Arming => Locks::Take,
            State::Armed if heartbeat || now - self.since >= RENEWAL => Locks::Take,
            State::Deaf if heartbeat && self.hears => Locks::Take,
            State::Leaving => Locks::Release,
            State::Armed | State::Busy | State::Deaf => Locks::Keep,
        }
    }

    pub fn poll_took(&mut self, time: Duration) {
        self.poll_time = (self.poll_time * 7 + time.min(SLOW_POLL)) / 8;
    }

    /// A poll did `locks`, was told `arming`, and found `events`.
    pub fn polled(&mut self, now: Instant, locks: Locks, arming: Arming, events: usize) {
        if matches!(self.state, State::Busy | State::Deaf) {
            (0..events.min(BURST)).for_each(|_| self.note(now));
        }
        match (locks, arming, self.state) {
            (Locks::Release, ..) => self.enter(State::Busy, now),
            (_, _, State::Leaving)
            | (Locks::Take, Arming::Unavailable, State::Deaf)
            | (Locks::Take, Arming::Pending, State::Arming) => {}
            (Locks::Take, Arming::Unavailable, _) => self.enter(State::Deaf, now),
            (Locks::Take, Arming::Armed, _) => self.enter(State::Armed, now),
            (Locks::Take, Arming::Pending, _) => self.enter(State::Arming, now),
            (Locks::Keep, _, State::Busy)
                if now - self.since >= CALM && !self.burst_within(CALM, now) =>
            {
                self.enter(State::Arming, now);
            }
            (Locks::Keep, ..) => {}
        }
    }

    /// How long the listener may wait before its next poll, if nothing wakes it.
    pub fn pause(&self, now: Instant) -> Duration {
        match self.state {
            State::Armed => RENEWAL.saturating_sub(now - self.since),
            State::Leaving => Duration::ZERO,
            // A saturated server answers slowly, and is then left more time for its writers.
            State::Busy => self.poll_time.clamp(BUSY_POLL, SLOW_POLL),
            State::Arming => ((now - self.since) / 4).clamp(BUSY_POLL, SLOW_POLL),
            State::Deaf => ((now - *self.recent.back().unwrap_or(&self.since)) / 4).max(BUSY_POLL),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn armed(now: Instant) -> Bell {
        let mut bell = Bell::new(true, now);
        bell.polled(now, Locks::Take, Arming::Armed, 0);
        bell
    }

    #[test]
    fn a_hundred_rings_a_second_keep_the_bell() {
        let start = Instant::now();
        let mut bell = armed(start);
        (0..90).for_each(|ring| bell.rang(start + 10 * MS * ring));
        assert_eq!(bell.locks(start + 900 * MS, false), Locks::Keep);
        assert_eq!(bell.locks(start + RENEWAL, false), Locks::Take);
    }

    #[test]
    fn a_burst_lets_go_and_calm_arms_again() {
        let start = Instant::now();
        let mut bell = armed(start);
        (0..10).for_each(|ring| bell.rang(start + MS * ring));
        assert_eq!(bell.locks(start + 10 * MS, true), Locks::Release);
        bell.polled(start + 10 * MS, Locks::Release, Arming::Unavailable, 10);
        bell.polled(start + 500 * MS, Locks::Keep, Arming::Unavailable, 10);
        assert_eq!(
            (
                bell.locks(start + 500 * MS, true),
                bell.pause(start + 500 * MS)
            ),
            (Locks::Keep, BUSY_POLL)
        );
        bell.polled(start + 700 * MS, Locks::Keep, Arming::Unavailable, 1);
        assert_eq!(bell.locks(start + 700 * MS, false), Locks::Take);
    }

    #[test]
    fn a_deaf_listener_takes_no_lock_and_polls_less_as_it_idles() {
        let start = Instant::now();
        let mut bell = Bell::new(false, start);
        bell.polled(start, Locks::Keep, Arming::Unavailable, 1);
        assert_eq!(bell.locks(start, true), Locks::Keep);
        assert_eq!(
            (bell.pause(start), bell.pause(start + 8000 * MS)),
            (BUSY_POLL, 2000 * MS)
        );
    }
}
