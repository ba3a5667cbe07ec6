//! Every metric that the library records, through the `metrics` facade.

use std::time::SystemTime;

use metrics::{counter, gauge, histogram};
use parking_lot::Mutex;

use crate::error::Error;

const DELIVERED: &str = "pgevents_delivered_total";
const DECODE_ERRORS: &str = "pgevents_decode_errors_total";
const GAPS: &str = "pgevents_gaps_total";
const OVERFLOWS: &str = "pgevents_overflows_total";
const DEAD_LETTERS: &str = "pgevents_dead_letters_total";
const RETRIES: &str = "pgevents_retries_total";
const TAKEOVERS: &str = "pgevents_takeovers_total";
const RECONNECTS: &str = "pgevents_reconnects_total";
const CLEANUP_REMOVED: &str = "pgevents_cleanup_removed_total";
const CLEANUP_ERRORS: &str = "pgevents_cleanup_errors_total";

/// Who was given events: the live readers of a stream, or a consumer.
#[derive(Clone, Copy)]
pub(crate) enum Reader<'a> {
    Stream(&'a str),
    Consumer(&'a str),
}

impl Reader<'_> {
    fn labels(self) -> [(&'static str, String); 2] {
        let (reader, name) = match self {
            Self::Stream(name) => ("stream", name),
            Self::Consumer(name) => ("consumer", name),
        };
        [("reader", reader.to_owned()), ("name", name.to_owned())]
    }
}

/// `oldest` is the time of the first of the events.
pub(crate) fn delivered(reader: Reader<'_>, events: usize, oldest: Option<SystemTime>) {
    let labels = reader.labels();
    counter!(DELIVERED, &labels).increment(events as u64);
    if let Some(oldest) = oldest {
        histogram!("pgevents_lag_seconds", &labels).record(oldest.elapsed().unwrap_or_default());
    }
}

pub(crate) fn error_item(reader: Reader<'_>, error: &Error) {
    let labels = reader.labels();
    match error {
        Error::Decode(error) => {
            // The cause can quote a value, so it stays out of the log.
            tracing::warn!(stream = ?error.stream, event = %error.meta.id, "an event could not be decoded");
            counter!(DECODE_ERRORS, &labels).increment(1);
        }
        Error::Gap { stream, reason } => {
            tracing::error!(?stream, ?reason, "changes are missing");
            counter!(GAPS, &labels).increment(1);
        }
        _ => {}
    }
}

pub(crate) fn overflowed(stream: &str) {
    tracing::debug!(?stream, "a stream's buffer is full");
    counter!(OVERFLOWS, &Reader::Stream(stream).labels()).increment(1);
}

pub(crate) fn failed(consumer: &str, dead: bool) {
    let labels = Reader::Consumer(consumer).labels();
    if dead {
        tracing::error!(?consumer, "an event became a dead letter");
        counter!(DEAD_LETTERS, &labels).increment(1);
    } else {
        tracing::warn!(?consumer, "an event failed and will be retried");
        counter!(RETRIES, &labels).increment(1);
    }
}

pub(crate) fn taken_over(consumer: &str, batches: usize) {
    tracing::warn!(
        ?consumer,
        batches,
        "took over from a worker that died or outstayed its lease"
    );
    counter!(TAKEOVERS, &Reader::Consumer(consumer).labels()).increment(batches as u64);
}

/// Starts a reader's counters at zero. A rate is worked out from two samples, so a counter that
/// appeared only with its first event would hide that event.
pub(crate) fn opened(reader: Reader<'_>) {
    let own: &[&str] = match reader {
        Reader::Stream(_) => &[OVERFLOWS],
        Reader::Consumer(_) => &[DEAD_LETTERS, RETRIES, TAKEOVERS],
    };
    for name in [DELIVERED, DECODE_ERRORS, GAPS].iter().chain(own) {
        counter!(*name, &reader.labels()).increment(0);
    }
}

/// One listener's share in `pgevents_up`, which is 1 while the process has listeners and all of
/// them are connected.
pub(crate) struct UpGauge {
    is_up: bool,
}

struct Listeners {
    open: usize,
    down: usize,
}

fn count_listeners(change: impl FnOnce(&mut Listeners)) {
    static LISTENERS: Mutex<Listeners> = Mutex::new(Listeners { open: 0, down: 0 });
    let mut listeners = LISTENERS.lock();
    change(&mut listeners);
    gauge!("pgevents_up").set(u8::from(listeners.open > 0 && listeners.down == 0));
}

impl UpGauge {
    /// Counts a listener that has connected, and starts the listeners' counters at zero.
    pub fn open() -> Self {
        for name in [RECONNECTS, CLEANUP_REMOVED, CLEANUP_ERRORS] {
            counter!(name).increment(0);
        }
        count_listeners(|listeners| listeners.open += 1);
        Self { is_up: true }
    }

    pub fn set(&mut self, is_up: bool) {
        match (std::mem::replace(&mut self.is_up, is_up), is_up) {
            (true, false) => count_listeners(|listeners| listeners.down += 1),
            (false, true) => count_listeners(|listeners| listeners.down -= 1),
            _ => {}
        }
    }
}

impl Drop for UpGauge {
    fn drop(&mut self) {
        count_listeners(|listeners| {
            listeners.open -= 1;
            listeners.down -= usize::from(!self.is_up);
        });
    }
}

pub(crate) fn reconnecting(error: &Error) {
    tracing::warn!(%error, "the listener lost the database and will reconnect");
    counter!(RECONNECTS).increment(1);
}

pub(crate) fn cleaned(entries: u64) {
    tracing::debug!(entries, "cleaned up");
    counter!(CLEANUP_REMOVED).increment(entries);
}

pub(crate) fn cleanup_failed(error: &Error) {
    tracing::warn!(%error, "cleanup failed and will be tried again");
    counter!(CLEANUP_ERRORS).increment(1);
}
