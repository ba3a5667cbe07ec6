//! What readers are given.

mod change;
mod message;
mod meta;
mod position;
mod text_row;

pub use change::{Action, Change, Event};
pub use message::Message;
pub use meta::Meta;
pub(crate) use meta::event_id;
pub use position::Position;
pub use text_row::TextRow;
