//! Live streams: what they read, what that costs, and what they survive.

mod bell;
mod cleanup;
mod connections;
mod cost;
mod crashes;
mod current_rows;
mod lifecycle;
mod meter;
mod overflow;
mod paging;
mod poolers;
mod positions;
mod support;
mod visibility;
