//! The streams and consumers that a listener serves.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::decode::Source;
use crate::stream::{AnyFeed, Feed};

/// A consumer, to be woken when it may have work.
pub(crate) struct Waiter {
    pub consumer: i32,
    pub streams: Vec<i32>,
    pub wake: Notify,
}

/// Holds nothing alive: an entry goes when its last reader is dropped.
#[derive(Default)]
pub(crate) struct Registry {
    feeds: Mutex<HashMap<(i32, TypeId), Weak<dyn AnyFeed>>>,
    waiters: Mutex<Vec<Weak<Waiter>>>,
    /// Asks the hub to poll now, for a reader that joined.
    pub changed: Notify,
}

impl Registry {
    /// The feed that the readers of this source share.
    pub fn feed<I: Clone + Send + Sync + 'static>(
        &self,
        source: Arc<dyn Source<I>>,
    ) -> Arc<Feed<I>> {
        let mut feeds = self.feeds.lock();
        let known = feeds.get(&source.identity()).and_then(Weak::upgrade);
        if let Some(Ok(feed)) =
            known.map(|feed| (feed as Arc<dyn Any + Send + Sync>).downcast::<Feed<I>>())
        {
            feed.rebind(source);
            return feed;
        }
        let identity = source.identity();
        let feed = Arc::new(Feed::new(source));
        feeds.insert(identity, Arc::downgrade(&feed) as _);
        feed
    }

    pub fn add_waiter(&self, waiter: &Arc<Waiter>) {
        self.waiters.lock().push(Arc::downgrade(waiter));
        self.changed.notify_one();
    }

    pub fn feeds(&self) -> Vec<Arc<dyn AnyFeed>> {
        let mut feeds = self.feeds.lock();
        feeds.retain(|_, feed| feed.strong_count() > 0);
        feeds.values().filter_map(Weak::upgrade).collect()
    }

    pub fn waiters(&self) -> Vec<Arc<Waiter>> {
        let mut waiters = self.waiters.lock();
        waiters.retain(|waiter| waiter.strong_count() > 0);
        waiters.iter().filter_map(Weak::upgrade).collect()
    }

    pub fn wake(&self, wanted: impl Fn(&Waiter) -> bool) {
        self.waiters()
            .iter()
            .filter(|waiter| wanted(waiter))
            .for_each(|waiter| waiter.wake.notify_one());
    }
}
