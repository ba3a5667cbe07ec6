//! A stream's bounded buffer, and the overflow policies.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::decode::Decoded;
use crate::event::Cursor;
use crate::protocol::Page;
use crate::{Error, Overflow, Result};

const MAX_BYTES: usize = 32 << 20;

/// Some of a page's items, which streams share.
pub(super) struct Batch<I> {
    items: Arc<[Result<I>]>,
    pub range: Range<usize>,
    bytes: usize,
    pub oldest: Option<SystemTime>,
}

impl<I> Batch<I> {
    pub fn new(page: &Page, decoded: Vec<Decoded<I>>) -> Self {
        let bytes = decoded
            .iter()
            .map(|(index, _)| page.events[*index].bytes())
            .sum();
        let oldest = decoded
            .first()
            .map(|(index, _)| page.events[*index].at.into());
        Self {
            range: 0..decoded.len(),
            bytes,
            oldest,
            items: decoded.into_iter().map(|(_, item)| item).collect(),
        }
    }

    pub fn error(error: Error) -> Self {
        Self {
            items: Arc::new([Err(error)]),
            range: 0..1,
            ..Self::default()
        }
    }

    pub fn unread(&self) -> &[Result<I>] {
        &self.items[self.range.clone()]
    }
}

impl<I> Default for Batch<I> {
    fn default() -> Self {
        Self {
            items: Arc::new([]),
            range: 0..0,
            bytes: 0,
            oldest: None,
        }
    }
}

impl<I> Clone for Batch<I> {
    fn clone(&self) -> Self {
        Self {
            items: Arc::clone(&self.items),
            range: self.range.clone(),
            ..*self
        }
    }
}

impl<I: Clone> Iterator for Batch<I> {
    type Item = Result<I>;

    fn next(&mut self) -> Option<Result<I>> {
        let item = self.items.get(self.range.next()?).cloned();
        if self.range.is_empty() {
            *self = Self::default();
        }
        item
    }
}

pub(super) enum Delivery<I> {
    /// Every event after this cursor follows.
    Attached(Cursor),
    Events(Batch<I>),
    /// No event after this cursor follows.
    Detached(Cursor),
    Lagged(u64),
    /// The stream ends, having missed this many events.
    Disconnected(u64),
    Failed(Error),
}

pub(super) struct Buffer<I> {
    queue: Mutex<Queue<I>>,
    filled: Notify,
    capacity: usize,
    overflow: Overflow,
}

struct Queue<I> {
    deliveries: VecDeque<Delivery<I>>,
    events: usize,
    bytes: usize,
}

/// What became of a batch that was offered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Offer {
    Taken,
    Dropped,
    /// The buffer wants no more.
    Refused,
}

impl<I> Buffer<I> {
    pub fn new(capacity: usize, overflow: Overflow) -> Self {
        let queue = Queue {
            deliveries: VecDeque::new(),
            events: 0,
            bytes: 0,
        };
        Self {
            queue: Mutex::new(queue),
            filled: Notify::new(),
            capacity,
            overflow,
        }
    }

    pub fn push(&self, delivery: Delivery<I>) {
        let mut queue = self.queue.lock();
        // An outage that no one reads about must not pile up.
        if !matches!(
            (&delivery, queue.deliveries.back()),
            (Delivery::Failed(_), Some(Delivery::Failed(_)))
        ) {
            queue.push(delivery);
        }
        self.filled.notify_one();
    }

    /// Offers the events that follow `from`.
    pub fn offer(&self, mut batch: Batch<I>, from: &Cursor) -> Offer {
        let mut queue = self.queue.lock();
        self.filled.notify_one();
        if queue.fits(&batch, self.capacity) {
            queue.push(Delivery::Events(batch));
            return Offer::Taken;
        }
        match self.overflow {
            Overflow::CatchUp => queue.push(Delivery::Detached(from.clone())),
            Overflow::Disconnect => {
                let offered = batch.range.len();
                batch.range.end =
                    batch.range.start + offered.min(self.capacity.saturating_sub(queue.events));
                if !queue.fits(&batch, self.capacity) {
                    batch = Batch::default();
                }
                let missed = offered - batch.range.len();
                queue.push(Delivery::Events(batch));
                queue.push(Delivery::Disconnected(missed as u64));
            }
            Overflow::DropOldest => {
                queue.make_room(&batch, self.capacity);
                queue.push(Delivery::Events(batch));
                return Offer::Dropped;
            }
        }
        Offer::Refused
    }

    pub async fn pop(&self) -> Delivery<I> {
        loop {
            if let Some(delivery) = self.queue.lock().pop() {
                return delivery;
            }
            self.filled.notified().await;
        }
    }
}

impl<I> Queue<I> {
    /// An empty queue takes any page, so that no event is too large to deliver.
    fn fits(&self, batch: &Batch<I>, capacity: usize) -> bool {
        self.events == 0
            || (self.events + batch.range.len() <= capacity
                && self.bytes + batch.bytes <= MAX_BYTES)
    }

    fn push(&mut self, delivery: Delivery<I>) {
        if let Delivery::Events(batch) = &delivery {
            self.events += batch.range.len();
            self.bytes += batch.bytes;
        }
        self.deliveries.push_back(delivery);
    }

    fn pop(&mut self) -> Option<Delivery<I>> {
        let delivery = self.deliveries.pop_front()?;
        if let Delivery::Events(batch) = &delivery {
            self.events -= batch.range.len();
            self.bytes -= batch.bytes;
        }
        Some(delivery)
    }

    /// Drops the oldest events until `incoming` fits, and counts them where they were.
    fn make_room(&mut self, incoming: &Batch<I>, capacity: usize) {
        let mut kept = Vec::new();
        let mut missed = 0;
        while !self.fits(incoming, capacity) {
            let excess = (self.events + incoming.range.len()).saturating_sub(capacity);
            match self.pop() {
                Some(Delivery::Events(mut batch)) if (1..batch.range.len()).contains(&excess) => {
                    missed += excess as u64;
                    batch.range.start += excess;
                    self.events += batch.range.len();
                    self.bytes += batch.bytes;
                    self.deliveries.push_front(Delivery::Events(batch));
                }
                Some(Delivery::Events(batch)) => missed += batch.range.len() as u64,
                Some(Delivery::Lagged(earlier)) => missed += earlier,
                Some(other) => kept.push(other),
                None => break,
            }
        }
        kept.push(Delivery::Lagged(missed));
        kept.into_iter()
            .rev()
            .for_each(|delivery| self.deliveries.push_front(delivery));
    }
}
