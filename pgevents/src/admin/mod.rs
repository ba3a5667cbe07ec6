//! Watching and operating streams, consumers, dead letters and schedules.
//!
//! No call needs a [`Listener`](crate::Listener). Each takes a connection from the pool, runs in a
//! transaction of its own at `READ COMMITTED`, and is not tried again. A role sees the streams that
//! it may read, and changes those that it may operate. The `pgevents` command is built on these.
//!
//! ```no_run
//! # async fn example(pool: sqlx::PgPool) -> Result<(), pgevents::Error> {
//! for problem in pgevents::admin::status(&pool).await? {
//!     println!("{}: {}. {}", problem.subject, problem.problem, problem.fix);
//! }
//! # Ok(()) }
//! ```

mod consumers;
mod dead_letters;
mod monitoring;
mod schedules;
mod schema;

pub use consumers::{add_consumer, remove_consumer, seek};
pub use dead_letters::{dead_letter, dead_letters, purge, replay, replay_all};
pub use monitoring::{consumers, status, status_within, streams};
pub use schedules::{remove_schedule, schedules};
pub use schema::{check_definition, check_version, has_schema, repair, uninstall};

pub use crate::model::{
    ConsumerStats, DeadLetter, NewConsumer, Problem, Repair, RepairOutcome, Scheduled, StreamStats,
};
