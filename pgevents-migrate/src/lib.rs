//! The SQL side of [pgevents](https://docs.rs/pgevents), with no database and no async.
//!
//! A [`Definition`] says what a stream captures and gives the SQL that sets it up.
//! [`INSTALL_SQL`] creates the schema which that SQL calls into.
//!
//! | Feature | Adds |
//! |---|---|
//! | `parse` | The `parse` module, which reads a struct's attributes for the derives and for `pgevents generate` |
//! | `plan` | The `plan` module, which works out the files that a migrations folder lacks |

mod definition;
mod install;
#[cfg(feature = "parse")]
pub mod parse;
#[cfg(feature = "plan")]
pub mod plan;
mod quote;

pub use definition::{Definition, Operation};
pub use install::*;
pub use quote::{quote_ident, quote_literal};
