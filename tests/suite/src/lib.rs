//! What the test programs share: a database with pgevents in it, and ways to wait.

mod fixture;
pub mod releases;
mod replay;
mod wait;

pub use fixture::{Fixture, Item, install};
pub use replay::Replay;
pub use wait::{eventually, next, soon, take};
