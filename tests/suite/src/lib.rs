//! What the test programs share: a database with pgevents in it, and ways to wait.

mod fixture;
mod log;
mod replay;
mod wait;

pub use fixture::{Fixture, Item};
pub use log::Log;
pub use replay::Replay;
pub use wait::{eventually, next, soon, take};
