//! A message, as readers get it.

use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::{Meta, Position};

/// A committed [`PgMessage`](crate::PgMessage), which it dereferences to. Clones share one copy.
///
/// It serializes as `{"payload", "key", "meta"}`.
#[derive(Debug)]
pub struct Message<T>(Arc<Contents<T>>);

#[derive(Debug, Serialize)]
struct Contents<T> {
    payload: T,
    key: Option<String>,
    meta: Meta,
}

impl<T> Message<T> {
    pub(crate) fn new(payload: T, key: Option<String>, meta: Meta) -> Self {
        Self(Arc::new(Contents { payload, key, meta }))
    }

    /// What was sent.
    pub fn payload(&self) -> &T {
        &self.0.payload
    }

    /// The key that it was sent with.
    pub fn key(&self) -> Option<&str> {
        self.0.key.as_deref()
    }

    /// The message's id, time and origin.
    pub fn meta(&self) -> &Meta {
        &self.0.meta
    }

    /// Where a stream would go on after this message.
    pub fn position(&self) -> Position {
        self.meta().position()
    }
}

impl<T> Clone for Message<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> std::ops::Deref for Message<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.payload()
    }
}

impl<T: Serialize> Serialize for Message<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}
