//! Streams that the poll has left behind, so that a bulk write to one delays no other.
//!
//! A page that does not end its window is mostly one stream's. That stream keeps the cursor where
//! it is, and the poll finishes the window without it. From then on it is read one page after each
//! poll, for all its readers at once and into the same buffers, until it stands where the poll does.

use std::collections::BTreeMap;

use crate::event::Cursor;
use crate::protocol::{PAGE_BYTES, PAGE_EVENTS, Page};

/// The cursor of each stream that is behind the poll.
#[derive(Default)]
pub(super) struct Backlogs(BTreeMap<i32, Cursor>);

impl Backlogs {
    /// Leaves the stream that did most to fill `page` at `cursor`, which follows the page.
    pub fn add_largest(&mut self, page: &Page, cursor: &Cursor) {
        // A page is full at so many events or so many bytes, which makes one worth this many.
        const BYTES_PER_EVENT: usize = (PAGE_BYTES / PAGE_EVENTS) as usize;
        let mut shares = BTreeMap::<i32, usize>::new();
        for event in &page.events {
            *shares.entry(event.stream).or_default() += BYTES_PER_EVENT + event.bytes();
        }
        if let Some((stream, _)) = shares.into_iter().max_by_key(|(_, share)| *share) {
            self.0.insert(stream, cursor.clone());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn streams(&self) -> impl Iterator<Item = i32> {
        self.0.keys().copied()
    }

    pub fn cursor(&self, stream: i32) -> Option<&Cursor> {
        self.0.get(&stream)
    }

    /// Moves a stream's cursor. With `None` the stream goes back to the poll.
    pub fn set(&mut self, stream: i32, cursor: Option<Cursor>) {
        match cursor {
            Some(cursor) => self.0.insert(stream, cursor),
            None => self.0.remove(&stream),
        };
    }
}
