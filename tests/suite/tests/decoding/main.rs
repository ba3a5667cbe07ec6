//! Events that are decoded in the client equal what `query_as` gives, and cost few queries.

#[allow(dead_code, reason = "the reading tests use the rest")]
#[path = "../reading/meter.rs"]
mod meter;
#[allow(dead_code, unused_imports, reason = "the reading tests use the rest")]
#[path = "../reading/support.rs"]
mod support;

mod bulk_writes;
mod counts;
mod oracle;
mod read_ahead;
mod structs;
mod types;
mod values;
