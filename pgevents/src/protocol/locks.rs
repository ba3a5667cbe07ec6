//! The advisory locks that the client names. The schema has the whole list.

/// With a backend's pid: held by a listener's session, whose end ends its process's leases.
pub(super) const LEASE_HOLDER: i32 = 0x7067_0102;

/// With a number from a batch's id: held by the batch's transactions, so that others can find them.
pub(super) const BATCH_TRANSACTION: i32 = 0x7067_0103;

/// The doorbell has a lock for each lane of streams, as in `pgevents.bell_key`.
const BELL_LANES: i32 = 16;

/// Whether a writer to one of the streams rings for a reader of the other.
pub(crate) fn share_a_lane(stream: i32, other: i32) -> bool {
    stream % BELL_LANES == other % BELL_LANES
}
