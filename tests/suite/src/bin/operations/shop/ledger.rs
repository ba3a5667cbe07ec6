//! The oracle: what one reader has yet to get, kept outside the database.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::Stream;

/// An event. Each write takes a new value, so no row's change can stand in for another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub stream: Stream,
    pub operation: String,
    /// The id and the value of the new row, or else of the old one. A truncation has none.
    pub row: Option<(i64, i64)>,
}

impl Change {
    fn key(&self) -> (Stream, Option<i64>) {
        (self.stream, self.row.map(|(id, _)| id))
    }
}

/// What a reader is given.
#[derive(Clone, Debug)]
pub enum Delivery {
    Change { change: Change, attempt: i64 },
    Gap { stream: Stream, reason: String },
}

/// Which other events an event must keep its order with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ordered {
    WithAll,
    /// For late commits and delayed messages, and for readers with retries or partitions.
    WithItsKey,
}

/// Why a gap would be no mistake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    /// Nothing was missed, but pgevents cannot know that.
    Allowed,
    /// Something was missed.
    Owed,
}

#[derive(Clone, Debug)]
struct Pending {
    change: Change,
    ordered: Ordered,
    failures: i64,
}

#[derive(Clone, Debug)]
pub struct Ledger {
    ordered: Ordered,
    pending: Vec<Pending>,
    dead_letters: Vec<Pending>,
    gaps: BTreeMap<Stream, Gap>,
}

impl Ledger {
    pub fn new(ordered: Ordered) -> Self {
        Self {
            ordered,
            pending: Vec::new(),
            dead_letters: Vec::new(),
            gaps: BTreeMap::new(),
        }
    }

    pub fn expect(&mut self, change: Change, ordered: Ordered) {
        self.pending.push(Pending {
            change,
            ordered,
            failures: 0,
        });
    }

    pub fn expect_gap(&mut self, stream: Stream, gap: Gap) {
        let known = self.gaps.entry(stream).or_insert(gap);
        *known = gap.max(*known);
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Stops expecting what is pending.
    pub fn forget_pending(&mut self) {
        self.pending.clear();
    }

    /// Strikes off what the reader acknowledged. It fails unless that was due next.
    pub fn acknowledge(&mut self, delivery: &Delivery) -> Result<()> {
        match delivery {
            Delivery::Change { change, attempt } => {
                let failures = self.pending.remove(self.due(change)?).failures;
                ensure!(
                    *attempt > failures,
                    "{change:?} failed {failures} times, yet came as attempt {attempt}"
                );
            }
            Delivery::Gap { stream, reason } => match self.gaps.get_mut(stream) {
                Some(gap) => *gap = Gap::Allowed,
                None => bail!("it got a gap in {stream:?}, although nothing was missed: {reason}"),
            },
        }
        Ok(())
    }

    /// Notes a failed attempt, after which the event must come again.
    pub fn retry(&mut self, change: &Change) -> Result<()> {
        let index = self.due(change)?;
        self.pending[index].failures += 1;
        Ok(())
    }

    /// Notes that the event became a dead letter.
    pub fn give_up(&mut self, change: &Change) -> Result<()> {
        let letter = self.pending.remove(self.due(change)?);
        self.dead_letters.push(Pending {
            failures: 0,
            ..letter
        });
        Ok(())
    }

    /// Expects the dead letters again, and returns their number.
    pub fn replay(&mut self) -> usize {
        let count = self.dead_letters.len();
        self.pending.append(&mut self.dead_letters);
        count
    }

    /// To be called once the reader has read all there is. No gap is in order after that.
    pub fn close(&mut self) -> Result<()> {
        if let Some(first) = self.pending.first() {
            bail!(
                "it never got {} events, the first of which is {:?}",
                self.pending.len(),
                first.change
            );
        }
        for (stream, gap) in std::mem::take(&mut self.gaps) {
            ensure!(
                gap != Gap::Owed,
                "it missed changes in {stream:?}, and got no gap"
            );
        }
        Ok(())
    }

    /// The place of a change among the pending ones, if none of those had to come before it.
    fn due(&self, change: &Change) -> Result<usize> {
        let index = (self.pending.iter())
            .position(|pending| pending.change == *change)
            .with_context(|| {
                format!("it got {change:?}, which it had acknowledged or nobody wrote")
            })?;
        let in_line = |pending: &Pending| [self.ordered, pending.ordered] == [Ordered::WithAll; 2];
        let skipped = self.pending[..index].iter().find(|earlier| {
            earlier.change.key() == change.key()
                || (in_line(earlier) && in_line(&self.pending[index]))
        });
        match skipped {
            Some(earlier) => bail!("it got {change:?} without or before {:?}", earlier.change),
            None => Ok(index),
        }
    }
}
