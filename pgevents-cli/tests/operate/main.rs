//! The commands that use a database, run as a user runs them.

mod binary;
mod check;
mod connecting;
mod consumers;
#[allow(dead_code, reason = "the tests of `generate` use the rest")]
#[path = "../generate/project.rs"]
mod project;
mod repair;
mod restore;
mod schedules;
mod shop;
mod status;
mod tail;
mod uninstall;
mod usage;
