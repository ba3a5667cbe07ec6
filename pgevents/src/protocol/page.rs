//! A page of events as they are stored.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, TryGetError};
use sqlx::Row;
use sqlx::postgres::PgRow;

use super::cursor::Step;
use super::record;
use crate::error::Result;
use crate::event::{Cursor, Meta, Position, Timestamp, event_id};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Insert,
    Update,
    Delete,
    Truncate,
    Current,
    Ready,
    Reset,
    Message,
    Gap,
}

impl Op {
    fn from_code(code: u8) -> Self {
        match code {
            b'I' => Self::Insert,
            b'U' => Self::Update,
            b'D' => Self::Delete,
            b'T' => Self::Truncate,
            b'C' => Self::Current,
            b'R' => Self::Ready,
            b'M' => Self::Message,
            _ => Self::Gap,
        }
    }
}

/// One event. Its records are ranges of the page's data, empty where it has none.
#[derive(Clone, Debug)]
pub(crate) struct RawEvent {
    pub seq: i64,
    pub stream: i32,
    pub shape: i32,
    pub op: Op,
    pub at: Timestamp,
    xid: u64,
    note: Range<usize>,
    old: Range<usize>,
    new: Range<usize>,
}

/// Events in the order of their delivery.
pub(crate) struct Page {
    pub events: Vec<RawEvent>,
    data: Vec<u8>,
    notes: Vec<u8>,
    window: Arc<Cursor>,
    /// The cursor after the page, if its window ends with it.
    end: Option<Arc<Cursor>>,
}

/// What a reader is told of an event's note, which is `(kind,origin,attempts,position)`.
#[derive(Default)]
struct Note {
    origin: Option<String>,
    failures: u32,
    /// Stored with an event of a consumer's queue.
    position: Option<Position>,
}

/// The note of most entries.
const EMPTY_NOTE: &[u8] = b"()";

impl Note {
    fn parse(record: &[u8]) -> Self {
        let mut fields = record::fields(record).skip(1);
        let mut next = || fields.next().flatten().map(lossy);
        Self {
            origin: next().map(Cow::into_owned),
            failures: next().and_then(|text| text.parse().ok()).unwrap_or(0),
            position: next().and_then(|text| text.parse().ok()),
        }
    }
}

fn lossy(bytes: Cow<'_, [u8]>) -> Cow<'_, str> {
    match bytes {
        Cow::Borrowed(text) => String::from_utf8_lossy(text),
        Cow::Owned(text) => String::from_utf8_lossy(&text).into_owned().into(),
    }
}

/// The size of an entry's header: see `entry_header`.
const HEAD_BYTES: usize = 37;

/// Where the record at `offset` lies. Moves `offset` past it.
fn next_record(records: &[u8], offset: &mut usize) -> sqlx::Result<Range<usize>> {
    let start = *offset;
    *offset += match &records[start..] {
        rest if rest.starts_with(EMPTY_NOTE) => EMPTY_NOTE.len(),
        rest => record::length(rest)
            .ok_or_else(|| sqlx::Error::Decode("a stored event is cut short".into()))?,
    };
    Ok(start..*offset)
}

impl Page {
    /// From a row with whole entries of the outbox, which come in any order and may reach past
    /// either end of the step. Raises the step's newest transaction to the entries read.
    pub(super) fn from_outbox(row: &PgRow, step: &mut Step) -> Result<Self> {
        let mut page = Self::from_row(row, &mut step.window)?;
        let (after_seq, last_seq) = (step.window.after_seq, step.last_seq);
        page.events
            .retain(|event| event.seq > after_seq && event.seq <= last_seq);
        page.events.sort_by_key(|event| event.seq);
        page.end = step.ends_window.then(|| Arc::new(step.next()));
        Ok(page)
    }

    /// From a row with events of a consumer's queue, which come in the order of their delivery.
    pub(super) fn from_queue(row: &PgRow, mut cursor: Cursor) -> Result<Self> {
        Self::from_row(row, &mut cursor)
    }

    /// From the columns of a `pgevents.page`.
    fn from_row(row: &PgRow, window: &mut Cursor) -> Result<Self> {
        let bytes = |name| {
            row.try_get::<Option<&[u8]>, _>(name)
                .map(Option::unwrap_or_default)
        };
        let (mut heads, notes, data) = (bytes("heads")?, bytes("notes")?, bytes("data")?);
        let mut events = Vec::with_capacity(heads.len() / HEAD_BYTES);
        let (mut note, mut offset) = (0, 0);
        while !heads.is_empty() {
            let (first, count) = RawEvent::from_head(&mut heads, next_record(notes, &mut note)?)
                .map_err(|error| sqlx::Error::Decode(error.into()))?;
            window.newest_transaction = window.newest_transaction.max(first.xid);
            first.unpack(count, data, &mut offset, &mut events)?;
        }
        Ok(Self {
            events,
            data: data.to_vec(),
            notes: notes.to_vec(),
            window: Arc::new(window.clone()),
            end: None,
        })
    }

    /// A run of `count` current rows, or one marker. `read` is how many events came before.
    pub fn of_rows(
        cursor: &Cursor,
        (stream, shape): (i32, i32),
        op: Op,
        read: i64,
        count: i32,
        data: Vec<u8>,
    ) -> Result<Self> {
        let first = RawEvent {
            // Numbers that no stored event has, so that their ids are distinct.
            seq: read + (1 << 61),
            stream,
            shape,
            op,
            at: cursor.at,
            xid: 0,
            note: 0..0,
            old: 0..0,
            new: 0..0,
        };
        let mut events = Vec::new();
        first.unpack(count, &data, &mut 0, &mut events)?;
        let window = Arc::new(cursor.clone());
        Ok(Self {
            events,
            data,
            notes: Vec::new(),
            end: (op == Op::Ready).then(|| Arc::clone(&window)),
            window,
        })
    }

    #[inline]
    pub fn old(&self, event: &RawEvent) -> Option<&[u8]> {
        (!event.old.is_empty()).then(|| &self.data[event.old.clone()])
    }

    #[inline]
    pub fn new_record(&self, event: &RawEvent) -> Option<&[u8]> {
        (!event.new.is_empty()).then(|| &self.data[event.new.clone()])
    }

    pub fn kind(&self, event: &RawEvent) -> Option<Cow<'_, str>> {
        let mut fields = record::fields(&self.notes[event.note.clone()]);
        fields.next().flatten().map(lossy)
    }

    /// `is_last` says that no later event of the page is for the same reader.
    pub fn meta(
        &self,
        event: &RawEvent,
        is_last: bool,
        schema: Cow<'static, str>,
        table: Cow<'static, str>,
    ) -> Meta {
        let note = match &self.notes[event.note.clone()] {
            EMPTY_NOTE => Note::default(),
            record => Note::parse(record),
        };
        Meta {
            id: event_id(self.window.epoch.installation, event.at, event.seq),
            time: event.at.into(),
            schema,
            table,
            transaction: event.xid,
            origin: note.origin,
            attempt: note.failures + 1,
            position: (note.position).unwrap_or_else(|| self.position(event, is_last)),
            seq: event.seq,
        }
    }

    fn position(&self, event: &RawEvent, is_last: bool) -> Position {
        let (window, after_seq) = match &self.end {
            Some(end) if is_last => (end, Some(0)),
            _ => (
                &self.window,
                (!matches!(event.op, Op::Current | Op::Ready | Op::Reset)).then_some(event.seq),
            ),
        };
        Position {
            stream: event.stream,
            window: Arc::clone(window),
            after_seq,
        }
    }
}

impl RawEvent {
    /// An entry's first event, without its records, and how many it has. See `entry_header`.
    fn from_head(heads: &mut &[u8], note: Range<usize>) -> Result<(Self, i32), TryGetError> {
        let (seq, xid, at) = (
            heads.try_get_i64()?,
            heads.try_get_u64()?,
            heads.try_get_i64()?,
        );
        let (stream, shape, count) = (
            heads.try_get_i32()?,
            heads.try_get_i32()?,
            heads.try_get_i32()?,
        );
        let first = Self {
            seq,
            stream,
            shape,
            op: Op::from_code(heads.try_get_u8()?),
            at: Timestamp(at),
            xid,
            note,
            old: 0..0,
            new: 0..0,
        };
        Ok((first, count))
    }

    /// Adds the events of the entry that this one begins, whose records are at `offset`.
    fn unpack(
        &self,
        count: i32,
        data: &[u8],
        offset: &mut usize,
        events: &mut Vec<Self>,
    ) -> sqlx::Result<()> {
        let has_old = matches!(self.op, Op::Update | Op::Delete);
        let has_new = matches!(
            self.op,
            Op::Insert | Op::Update | Op::Current | Op::Message | Op::Gap
        );
        let mut next = |present| match present {
            true => next_record(data, offset),
            false => Ok(0..0),
        };
        for seq in (self.seq..).take(count.try_into().unwrap_or(0)) {
            events.push(Self {
                seq,
                old: next(has_old)?,
                new: next(has_new)?,
                ..self.clone()
            });
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.old.len() + self.new.len()
    }
}
