//! Durable consumers, messages, schedules, monitoring and the SQL interface.

mod dead_letters;
mod deployment;
mod grants;
mod instances;
mod kills;
mod ledger;
mod messages;
mod monitoring;
mod order;
mod receive;
mod run;
mod schedules;
mod sources;
mod sql;
mod support;
