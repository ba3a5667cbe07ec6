//! What the triggers capture, who may read it, and what schema changes do to it.

#[macro_use]
mod mirror;

mod access;
mod attributes;
mod install;
mod names;
mod options;
mod partitions;
mod schema_changes;
mod servers;
mod validation;
mod values;
mod writers;
mod writes;
