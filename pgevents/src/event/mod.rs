//! What readers are given, and the cursors that their positions are made of. Plain data.

mod change;
mod cursor;
mod message;
mod meta;
mod position;
mod text_row;
mod timestamp;

pub use change::{Action, Change, Event};
pub(crate) use cursor::{Cursor, Epoch};
pub use message::Message;
pub use meta::Meta;
pub(crate) use meta::event_id;
pub use position::Position;
pub use text_row::TextRow;
pub(crate) use timestamp::Timestamp;
