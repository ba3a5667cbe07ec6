//! The schema's life cycle: a database of an earlier release becomes one of this release.

mod clients;
mod load;
mod locks;
mod migrations;
mod schema;
mod streams;
mod survival;
mod v1;
