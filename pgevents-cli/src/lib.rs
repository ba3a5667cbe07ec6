//! The `pgevents` command. Each subcommand is one file under `commands`.
//!
//! [`discover`] finds the `#[derive(PgEvent)]` structs of a Cargo [`project`] without
//! compiling it.

mod commands;
mod consent;
mod database;
pub mod discover;
mod migrations;
pub mod project;
mod report;
mod sqlx_config;
mod terminal;

pub use commands::run;
