//! A page of events as they are stored.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use sqlx::Row;
use sqlx::postgres::PgRow;

use super::{Cursor, Step, record};
use crate::db::Timestamp;
use crate::event::event_id;
use crate::{Meta, Position, Result};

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
    fn from_code(code: i8) -> Self {
        match code.cast_unsigned() {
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
    entry: usize,
    old: Range<usize>,
    new: Range<usize>,
}

/// Events in the order of their delivery.
pub(crate) struct Page {
    pub events: Vec<RawEvent>,
    data: Vec<u8>,
    // These have an element for each entry, or none at all.
    kinds: Vec<Option<String>>,
    origins: Vec<Option<String>>,
    attempts: Vec<i32>,
    positions: Vec<Option<String>>,
    window: Arc<Cursor>,
    /// The cursor after the page, if its window ends with it.
    end: Option<Arc<Cursor>>,
}

fn array<T>(row: &PgRow, name: &str) -> sqlx::Result<Vec<T>>
where
    T: for<'r> sqlx::Decode<'r, sqlx::Postgres> + sqlx::Type<sqlx::Postgres>,
{
    row.try_get_unchecked::<Option<Vec<T>>, _>(name)
        .map(Option::unwrap_or_default)
}

impl Page {
    /// From the columns of a `pgevents.page`. Raises the step's witness to the events read.
    pub fn from_row(row: &PgRow, step: &mut Step) -> Result<Self> {
        let xids: Vec<i64> = array(row, "xids")?;
        let newest = xids.iter().max().map_or(0, |xid| xid.cast_unsigned());
        step.window.witness = step.window.witness.max(newest);
        let mut page = Self {
            kinds: array(row, "kinds")?,
            origins: array(row, "origins")?,
            attempts: array(row, "attempts")?,
            positions: array(row, "positions")?,
            end: step.complete.then(|| Arc::new(step.next())),
            ..Self::new(
                &step.window,
                row.try_get::<Option<_>, _>("data")?.unwrap_or_default(),
            )
        };

        let (seqs, times): (Vec<i64>, Vec<Timestamp>) = (array(row, "seqs")?, array(row, "times")?);
        let (streams, shapes): (Vec<i32>, Vec<i32>) =
            (array(row, "streams")?, array(row, "shapes")?);
        let (counts, ops): (Vec<i32>, Vec<i8>) = (array(row, "counts")?, array(row, "ops")?);
        let columns = seqs
            .iter()
            .zip(xids)
            .zip(times)
            .zip(streams)
            .zip(shapes)
            .zip(counts)
            .zip(ops);
        page.events.reserve(seqs.len());
        let mut offset = 0;
        for (entry, ((((((&seq, xid), at), stream), shape), count), op)) in columns.enumerate() {
            let (op, xid) = (Op::from_code(op), xid.cast_unsigned());
            page.push(
                &RawEvent {
                    seq,
                    stream,
                    shape,
                    op,
                    at,
                    xid,
                    entry,
                    old: 0..0,
                    new: 0..0,
                },
                count,
                &mut offset,
            )?;
        }

        // A consumer's queue comes in order. The outbox comes as whole entries, in any order.
        if page.attempts.is_empty() {
            page.events
                .retain(|event| event.seq > step.window.after && event.seq <= step.last);
            page.events.sort_by_key(|event| event.seq);
        }
        Ok(page)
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
        let mut page = Self::new(cursor, data);
        // Numbers that no stored event has, so that their ids are distinct.
        let seq = read + (1 << 61);
        page.push(
            &RawEvent {
                seq,
                stream,
                shape,
                op,
                at: cursor.at,
                xid: 0,
                entry: 0,
                old: 0..0,
                new: 0..0,
            },
            count,
            &mut 0,
        )?;
        page.end = (op == Op::Ready).then(|| Arc::clone(&page.window));
        Ok(page)
    }

    fn new(window: &Cursor, data: Vec<u8>) -> Self {
        let (kinds, origins, attempts, positions) = Default::default();
        Self {
            events: Vec::new(),
            data,
            kinds,
            origins,
            attempts,
            positions,
            window: Arc::new(window.clone()),
            end: None,
        }
    }

    /// Adds the events of an entry whose records begin at `offset`.
    fn push(&mut self, first: &RawEvent, count: i32, offset: &mut usize) -> sqlx::Result<()> {
        let has_old = matches!(first.op, Op::Update | Op::Delete);
        let has_new = matches!(
            first.op,
            Op::Insert | Op::Update | Op::Current | Op::Message | Op::Gap
        );
        let mut next = |present: bool| -> sqlx::Result<_> {
            let start = *offset;
            if present {
                *offset += record::length(&self.data[start..])
                    .ok_or_else(|| sqlx::Error::Decode("a stored event is cut short".into()))?;
            }
            Ok(start..*offset)
        };
        for seq in (first.seq..).take(count.try_into().unwrap_or(0)) {
            self.events.push(RawEvent {
                seq,
                old: next(has_old)?,
                new: next(has_new)?,
                ..*first
            });
        }
        Ok(())
    }

    pub fn old(&self, event: &RawEvent) -> Option<&[u8]> {
        (!event.old.is_empty()).then(|| &self.data[event.old.clone()])
    }

    pub fn new_record(&self, event: &RawEvent) -> Option<&[u8]> {
        (!event.new.is_empty()).then(|| &self.data[event.new.clone()])
    }

    pub fn kind(&self, event: &RawEvent) -> Option<&str> {
        self.kinds.get(event.entry)?.as_deref()
    }

    /// `is_last` says that no later event of the page is for the same reader.
    pub fn meta(
        &self,
        event: &RawEvent,
        is_last: bool,
        schema: Cow<'static, str>,
        table: Cow<'static, str>,
    ) -> Meta {
        let failures = self
            .attempts
            .get(event.entry)
            .map_or(0, |failures| failures.unsigned_abs());
        Meta {
            id: event_id(self.window.epoch.installation, event.at, event.seq),
            time: event.at.into(),
            schema,
            table,
            transaction: event.xid,
            origin: self.origins.get(event.entry).cloned().flatten(),
            attempt: failures + 1,
            position: self.position(event, is_last),
            seq: event.seq,
        }
    }

    fn position(&self, event: &RawEvent, is_last: bool) -> Position {
        if let Some(Some(Ok(stored))) = self
            .positions
            .get(event.entry)
            .map(|text| text.as_deref().map(str::parse))
        {
            return stored;
        }
        let (window, after) = match &self.end {
            Some(end) if is_last => (end, Some(0)),
            _ => (
                &self.window,
                (!matches!(event.op, Op::Current | Op::Ready | Op::Reset)).then_some(event.seq),
            ),
        };
        Position {
            stream: event.stream,
            window: Arc::clone(window),
            after,
        }
    }
}

impl RawEvent {
    pub fn bytes(&self) -> usize {
        self.old.len() + self.new.len()
    }
}
