//! What the triggers capture, who may read it, and what schema changes do to it.

#[macro_use]
mod mirror;

mod access;
mod attributes;
mod bad_bytes;
mod catalog;
mod foreign_code;
mod install;
mod json;
mod maintenance;
mod names;
mod options;
mod partitions;
mod rewrites;
mod schema_changes;
mod servers;
mod sessions;
mod settings;
mod strangers;
mod validation;
mod values;
mod writers;
mod writes;
