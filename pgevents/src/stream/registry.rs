//! The fanouts that a listener serves.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::fanout::{AnyFanout, Fanout};
use crate::decode::Source;

/// Holds nothing alive: an entry goes when its last reader is dropped.
#[derive(Default)]
pub(crate) struct Fanouts(Mutex<HashMap<(i32, TypeId), Weak<dyn AnyFanout>>>);

impl Fanouts {
    /// The fanout that the readers of this source share.
    pub(super) fn of<I: Send + Sync + 'static>(
        &self,
        source: Arc<dyn Source<I>>,
    ) -> Arc<Fanout<I>> {
        let mut fanouts = self.0.lock();
        let identity = source.identity();
        let known = fanouts.get(&identity).and_then(Weak::upgrade);
        let known = known.map(|fanout| fanout as Arc<dyn Any + Send + Sync>);
        if let Some(Ok(fanout)) = known.map(Arc::downcast::<Fanout<I>>) {
            fanout.rebind(source);
            return fanout;
        }
        let fanout = Arc::new(Fanout::new(source));
        fanouts.insert(identity, Arc::downgrade(&fanout) as _);
        fanout
    }

    pub fn all(&self) -> Vec<Arc<dyn AnyFanout>> {
        let mut fanouts = self.0.lock();
        fanouts.retain(|_, fanout| fanout.strong_count() > 0);
        fanouts.values().filter_map(Weak::upgrade).collect()
    }
}
