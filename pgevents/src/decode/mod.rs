//! Turning stored events into the items that readers get.
//!
//! A [`Source`] decodes the events of one stream. A value that does not fit, or a panic in the
//! user's code, spoils only its own event. Decoding reads from the database and changes nothing.

mod cast;
pub(crate) mod column;
pub(crate) mod derived;
pub(crate) mod fields;
mod known;
mod mapped;
mod message;
mod parse;
mod shapes;
mod table;
mod text;

use std::any::TypeId;
use std::borrow::Cow;
use std::sync::Arc;

use futures::future::BoxFuture;

pub(crate) use mapped::mapped;
pub(crate) use message::topic;
pub(crate) use table::table;
pub(crate) use text::text;

use crate::db::TimedConnection;
use crate::error::{DecodeError, Error, Result};
use crate::event::{Change, Meta};
use crate::protocol::{Op, Page, RawEvent, record};
use crate::task;

/// An item, and the index in its page of the event that it came from.
pub(crate) type Decoded<I> = (usize, Result<I>);

/// The decoder of one stream, or of one kind of its messages.
pub(crate) trait Source<I>: Send + Sync + 'static {
    fn stream(&self) -> &StreamInfo;

    /// Sources with equal identities give equal items, so their readers can share them.
    fn identity(&self) -> (i32, TypeId) {
        (self.stream().id, TypeId::of::<Self>())
    }

    /// An item for each of the page's events that is this source's, in order. It fails as a
    /// whole only when the database does.
    fn decode<'a>(
        &'a self,
        connection: &'a mut TimedConnection,
        page: &'a Page,
    ) -> BoxFuture<'a, Result<Vec<Decoded<I>>>>;
}

#[derive(Clone, Debug)]
pub(crate) struct StreamInfo {
    pub id: i32,
    pub name: String,
    /// The one kind of message that is read.
    pub kind: Option<&'static str>,
    pub schema: Cow<'static, str>,
    pub table: Cow<'static, str>,
}

/// Why an event has no item, and the names of its records' fields.
type Failure = (String, Arc<[String]>);

impl StreamInfo {
    /// The page's events that belong here, with their indexes.
    fn select<'p>(&self, page: &'p Page) -> Vec<(usize, &'p RawEvent)> {
        let wanted = |event: &RawEvent| {
            self.kind.is_none() || event.op == Op::Gap || page.kind(event).as_deref() == self.kind
        };
        page.events
            .iter()
            .enumerate()
            .filter(|(_, event)| event.stream == self.id && wanted(event))
            .collect()
    }

    /// Makes each event an item with `build`, and each gap or failure an error.
    fn items<I>(
        &self,
        page: &Page,
        events: &[(usize, &RawEvent)],
        mut build: impl FnMut(&RawEvent, Meta) -> Result<I, Failure>,
    ) -> Vec<Decoded<I>> {
        let last = events.last().map(|(index, _)| *index);
        let item = |&(index, event): &(usize, &RawEvent)| {
            let meta = || {
                page.meta(
                    event,
                    Some(index) == last,
                    self.schema.clone(),
                    self.table.clone(),
                )
            };
            if event.op == Op::Gap {
                let reason = page
                    .new_record(event)
                    .and_then(|record| record::fields(record).next().flatten());
                return (
                    index,
                    Err(self.gap(String::from_utf8_lossy(&reason.unwrap_or_default()))),
                );
            }
            let item = build(event, meta()).map_err(|(cause, columns)| {
                let row = |record| text::row(&columns, record);
                let (old, new) = (page.old(event).map(row), page.new_record(event).map(row));
                Error::Decode(Arc::new(DecodeError {
                    stream: self.name.clone(),
                    cause,
                    meta: meta(),
                    old,
                    new,
                }))
            });
            (index, item)
        };
        events.iter().map(item).collect()
    }

    pub fn gap(&self, reason: impl Into<String>) -> Error {
        Error::Gap {
            stream: self.name.clone(),
            reason: reason.into(),
        }
    }
}

fn change<T>(op: Op, old: Option<T>, new: Option<T>) -> Change<T> {
    match (op, old, new) {
        (_, Some(old), Some(new)) => Change::Update { old, new },
        (_, Some(old), None) => Change::Delete(old),
        (Op::Current, None, Some(row)) => Change::Current(row),
        (_, None, Some(new)) => Change::Insert(new),
        (Op::Ready, None, None) => Change::Ready,
        (Op::Reset, None, None) => Change::Reset,
        (_, None, None) => Change::Truncate,
    }
}

/// Runs a decoder of the user's or of sqlx's. Some panic, as sqlx's do on an infinite date.
fn guarded<T, E: std::fmt::Display>(decode: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    match task::catch(decode) {
        Ok(decoded) => decoded.map_err(|error| error.to_string()),
        Err(panic) => Err(format!("the decoder panicked: {panic}")),
    }
}
