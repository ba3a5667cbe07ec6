//! Durable consumers, messages, schedules, monitoring and the SQL interface.

mod dead_letters;
mod deployment;
mod errors;
mod grants;
mod instances;
mod kills;
mod leases;
mod ledger;
mod messages;
mod monitoring;
mod order;
mod panics;
mod receive;
mod run;
mod schedules;
mod sessions;
mod sources;
mod sql;
mod support;
