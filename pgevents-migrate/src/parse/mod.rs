//! Reads a type's attributes. The derives and `pgevents generate` share this parser, so the SQL
//! in a binary and the SQL in its migrations cannot differ.
//!
//! Every error points at the attribute that caused it and says how to fix it.

mod columns;
mod event;
mod from_row;
mod message;
mod options;
mod value;

pub use columns::{Column, ColumnRead, Decoded, FieldSource, IfAbsent, RowField, Wrapper};
pub use event::EventBinding;
pub use message::{MessageBinding, MessageKey};
