//! Connections for looking after leases, which cannot wait for the user's pool.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::{Db, TimedConnection, limits};

/// Only as many are opened as there are [`Turn`]s in use at one moment.
const MAX_CONNECTIONS: u32 = 256;

/// Calls that take turns on one connection.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Turn {
    /// Those that take the lock of the consumer with this id. They would queue for it in any case.
    Consumer(i32),
    /// Those that take no lock.
    Unlocked,
}

/// Gives each consumer a connection at a time, so that one whose lock is held delays no other.
pub(crate) struct LeasePool {
    db: Db,
    turns: Mutex<HashMap<Turn, Weak<tokio::sync::Mutex<()>>>>,
}

/// A connection, whose turn lasts until this is dropped.
pub(crate) struct LeaseConnection {
    pub connection: TimedConnection,
    _turn: OwnedMutexGuard<()>,
}

impl LeasePool {
    pub fn beside(db: &Db) -> Self {
        Self {
            db: db.beside(MAX_CONNECTIONS),
            turns: Mutex::default(),
        }
    }

    pub async fn take(&self, turn: Turn) -> LeaseConnection {
        LeaseConnection {
            _turn: self.queue(turn).lock_owned().await,
            connection: self.db.connection(limits::FIRST_TRY),
        }
    }

    fn queue(&self, turn: Turn) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = self.turns.lock();
        turns.retain(|_, queue| queue.strong_count() > 0);
        let queue = turns.get(&turn).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(turn, Arc::downgrade(&queue));
        queue
    }

    pub async fn close(&self) {
        self.db.pool.close().await;
    }
}
