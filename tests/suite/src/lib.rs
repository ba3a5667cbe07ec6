//! What the test programs share: a database with pgevents in it, ways to write to it and read from
//! it, and ways to wait.

mod batches;
mod errors;
mod fixture;
mod recorded;
pub mod releases;
mod replay;
mod sql;
mod wait;

pub use batches::{Received, ack, consume, nack, receive, receive_all, summaries};
pub use errors::{assert_refused, setup_error};
pub use fixture::{EACH_KIND, Fixture, Item, install, installed};
pub use recorded::{assert_recorded, assert_same_text};
pub use replay::Replay;
pub use sql::{begin, major_version, run, scalar, sqlstate, texts};
pub use wait::{eventually, next, soon, take};
