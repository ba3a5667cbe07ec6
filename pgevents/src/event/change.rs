//! A change to a table.

use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::{Meta, Position};

/// What happened to a table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Change<T> {
    /// A row was inserted, or began to match the struct's `when`.
    Insert(T),
    /// A row was updated.
    Update {
        /// The row before.
        old: T,
        /// The row after.
        new: T,
    },
    /// A row was deleted, or ceased to match the struct's `when`.
    Delete(T),
    /// Every row was removed.
    Truncate,
    /// A row that the table held when its current rows were read.
    Current(T),
    /// The current rows are complete, and changes follow.
    Ready,
    /// Forget every row: the current rows follow again.
    Reset,
}

/// A [`Change`] without its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// See [`Change::Insert`].
    Insert,
    /// See [`Change::Update`].
    Update,
    /// See [`Change::Delete`].
    Delete,
    /// See [`Change::Truncate`].
    Truncate,
    /// See [`Change::Current`].
    Current,
    /// See [`Change::Ready`].
    Ready,
    /// See [`Change::Reset`].
    Reset,
}

impl std::fmt::Display for Action {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A committed change to a table. Clones share one copy of the rows.
///
/// It serializes as `{"action", "old", "new", "meta"}`, with null for a row that it lacks.
#[derive(Debug)]
pub struct Event<T>(Arc<(Change<T>, Meta)>);

impl<T> Event<T> {
    pub(crate) fn new(change: Change<T>, meta: Meta) -> Self {
        Self(Arc::new((change, meta)))
    }

    /// What happened, with the rows.
    pub fn change(&self) -> &Change<T> {
        &self.0.0
    }

    /// What happened.
    pub fn action(&self) -> Action {
        match self.change() {
            Change::Insert(_) => Action::Insert,
            Change::Update { .. } => Action::Update,
            Change::Delete(_) => Action::Delete,
            Change::Truncate => Action::Truncate,
            Change::Current(_) => Action::Current,
            Change::Ready => Action::Ready,
            Change::Reset => Action::Reset,
        }
    }

    /// The row as the change left it, or the row that was deleted.
    pub fn row(&self) -> Option<&T> {
        let (old, new) = self.rows();
        new.or(old)
    }

    /// The event's id, time and source.
    pub fn meta(&self) -> &Meta {
        &self.0.1
    }

    /// Where a stream would go on after this event.
    pub fn position(&self) -> Position {
        self.meta().position()
    }

    fn rows(&self) -> (Option<&T>, Option<&T>) {
        match self.change() {
            Change::Insert(new) | Change::Current(new) => (None, Some(new)),
            Change::Update { old, new } => (Some(old), Some(new)),
            Change::Delete(old) => (Some(old), None),
            Change::Truncate | Change::Ready | Change::Reset => (None, None),
        }
    }
}

impl<T> Clone for Event<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Serialize> Serialize for Event<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Event<'a, T> {
            action: Action,
            old: Option<&'a T>,
            new: Option<&'a T>,
            meta: &'a Meta,
        }
        let (old, new) = self.rows();
        Event {
            action: self.action(),
            old,
            new,
            meta: self.meta(),
        }
        .serialize(serializer)
    }
}
