//! Trouble stays where it is: no cost follows a backlog or a bulk write, and none grows faster than
//! the schema. Each test compares two sizes in buffers, or looks at the order of arrival.

mod backlog;
mod bulk_writes;
mod delayed;
mod growth;
mod schema_size;
mod site;
