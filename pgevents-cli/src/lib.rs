//! The `pgevents` command. Each subcommand is one file under `commands`.
//!
//! [`discover`] finds the `#[derive(PgEvent)]` structs of a Cargo [`project`] without
//! compiling it.

mod commands;
pub mod discover;
pub mod project;
mod sqlx_config;
mod terminal;

pub use commands::Cli;
