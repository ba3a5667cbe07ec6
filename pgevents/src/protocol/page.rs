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

/// The fields of an entry's note.
#[derive(Clone, Copy)]
enum Note {
    Kind,
    Origin,
    Attempts,
    Position,
}

/// Where the record at `offset` lies. Moves `offset` past it.
fn next_record(records: &[u8], offset: &mut usize) -> sqlx::Result<Range<usize>> {
    let start = *offset;
    *offset += record::length(&records[start..])
        .ok_or_else(|| sqlx::Error::Decode("a stored event is cut short".into()))?;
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
        let mut events = Vec::new();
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

    pub fn old(&self, event: &RawEvent) -> Option<&[u8]> {
        (!event.old.is_empty()).then(|| &self.data[event.old.clone()])
    }

    pub fn new_record(&self, event: &RawEvent) -> Option<&[u8]> {
        (!event.new.is_empty()).then(|| &self.data[event.new.clone()])
    }

    pub fn kind(&self, event: &RawEvent) -> Option<Cow<'_, str>> {
        self.note(event, Note::Kind)
    }

    fn note(&self, event: &RawEvent, field: Note) -> Option<Cow<'_, str>> {
        match record::fields(&self.notes[event.note.clone()]).nth(field as usize)?? {
            Cow::Borrowed(text) => Some(String::from_utf8_lossy(text)),
            Cow::Owned(text) => Some(String::from_utf8_lossy(&text).into_owned().into()),
        }
    }

    /// `is_last` says that no later event of the page is for the same reader.
    pub fn meta(
        &self,
        event: &RawEvent,
        is_last: bool,
        schema: Cow<'static, str>,
        table: Cow<'static, str>,
    ) -> Meta {
        let failures = self.note(event, Note::Attempts);
        let failures: u32 = failures.and_then(|text| text.parse().ok()).unwrap_or(0);
        Meta {
            id: event_id(self.window.epoch.installation, event.at, event.seq),
            time: event.at.into(),
            schema,
            table,
            transaction: event.xid,
            origin: self.note(event, Note::Origin).map(Cow::into_owned),
            attempt: failures + 1,
            position: self.position(event, is_last),
            seq: event.seq,
        }
    }

    fn position(&self, event: &RawEvent, is_last: bool) -> Position {
        if let Some(Ok(stored)) = self.note(event, Note::Position).map(|text| text.parse()) {
            return stored;
        }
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
