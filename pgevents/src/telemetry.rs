//! Every metric that the library records, through the `metrics` facade.

use std::time::SystemTime;

use metrics::{counter, gauge, histogram};

use crate::Error;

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
    counter!("pgevents_delivered_total", &labels).increment(events as u64);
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
            counter!("pgevents_decode_errors_total", &labels).increment(1);
        }
        Error::Gap { stream, reason } => {
            tracing::error!(?stream, ?reason, "changes are missing");
            counter!("pgevents_gaps_total", &labels).increment(1);
        }
        _ => {}
    }
}

pub(crate) fn overflowed(stream: &str) {
    tracing::debug!(?stream, "a stream's buffer is full");
    counter!("pgevents_overflows_total", &Reader::Stream(stream).labels()).increment(1);
}

pub(crate) fn failed(consumer: &str, dead: bool) {
    let labels = Reader::Consumer(consumer).labels();
    if dead {
        tracing::error!(?consumer, "an event became a dead letter");
        counter!("pgevents_dead_letters_total", &labels).increment(1);
    } else {
        tracing::warn!(?consumer, "an event failed and will be retried");
        counter!("pgevents_retries_total", &labels).increment(1);
    }
}

pub(crate) fn taken_over(consumer: &str, batches: usize) {
    tracing::warn!(
        ?consumer,
        batches,
        "took over from a worker that died or outstayed its lease"
    );
    counter!(
        "pgevents_takeovers_total",
        &Reader::Consumer(consumer).labels()
    )
    .increment(batches as u64);
}

pub(crate) fn connected(up: bool) {
    gauge!("pgevents_up").set(u8::from(up));
}

pub(crate) fn reconnecting(error: &Error) {
    tracing::warn!(%error, "the listener lost the database and will reconnect");
    counter!("pgevents_reconnects_total").increment(1);
}

pub(crate) fn cleaned(entries: u64) {
    tracing::debug!(entries, "cleaned up");
    counter!("pgevents_cleanup_removed_total").increment(entries);
}

pub(crate) fn cleanup_failed(error: &Error) {
    tracing::warn!(%error, "cleanup failed and will be tried again");
    counter!("pgevents_cleanup_errors_total").increment(1);
}
