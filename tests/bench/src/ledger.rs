//! Proof that the events read are the events written.

use serde::{Deserialize, Serialize};

/// A count and an order-free checksum, so that a doubled event cannot stand in for a lost one.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Ledger {
    pub count: u64,
    checksum: u64,
}

impl Ledger {
    pub fn of(ids: impl IntoIterator<Item = i64>) -> Self {
        let mut ledger = Self::default();
        ledger.add_all(ids);
        ledger
    }

    pub fn add(&mut self, id: i64) {
        self.count += 1;
        self.checksum = self
            .checksum
            .wrapping_add(fastrand::Rng::with_seed(id as u64).u64(..));
    }

    pub fn add_all(&mut self, ids: impl IntoIterator<Item = i64>) {
        ids.into_iter().for_each(|id| self.add(id));
    }

    /// The ledger of `copies` streams that each read these events.
    pub fn times(self, copies: u64) -> Self {
        Self {
            count: self.count * copies,
            checksum: self.checksum.wrapping_mul(copies),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Ledger;

    #[test]
    fn order_does_not_matter_but_doubles_do() {
        assert_eq!(Ledger::of([1, 2, 3, 4]), Ledger::of([4, 2, 1, 3]));
        assert_ne!(Ledger::of([1, 2, 3, 4]), Ledger::of([2, 2, 3, 3]));
    }
}
