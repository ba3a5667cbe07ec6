//! What the database stores, before it is decoded: cursors, pages and records.

mod cursor;
mod page;
pub(crate) mod record;

pub(crate) use cursor::{Cursor, Epoch, Step};
pub(crate) use page::{Op, Page, RawEvent};

/// The most events that a live reader asks for at once.
pub(crate) const PAGE_EVENTS: i32 = 2048;

/// The size past which a page takes no further entry.
pub(crate) const PAGE_BYTES: i32 = 4 << 20;
