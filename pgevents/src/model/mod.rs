//! What is registered in the database, and what is reported of it. Plain data.

mod consumer;
mod reports;
mod schedule;

pub use consumer::{NewConsumer, Start};
pub use reports::{ConsumerStats, DeadLetter, Problem, Repair, RepairOutcome, StreamStats};
pub use schedule::{Schedule, Scheduled};
