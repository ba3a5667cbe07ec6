//! The columns that a stream's events were captured with.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Result;
use crate::db::TimedConnection;
use crate::protocol::{self, RawEvent, Shape};

/// Something worked out once for each shape. Shapes never change.
pub(super) struct PerShape<T>(Mutex<HashMap<i32, Arc<T>>>);

impl<T> Default for PerShape<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> PerShape<T> {
    /// The value for each shape among the events.
    pub async fn load(
        &self,
        connection: &mut TimedConnection,
        events: &[(usize, &RawEvent)],
        make: impl Fn(Shape) -> T,
    ) -> Result<Vec<(i32, Arc<T>)>> {
        let mut found: Vec<(i32, Arc<T>)> = Vec::new();
        for (_, event) in events {
            if found.iter().any(|(shape, _)| *shape == event.shape) {
                continue;
            }
            let known = self.0.lock().get(&event.shape).cloned();
            let value = match known {
                Some(value) => value,
                None => {
                    let shape = protocol::describe(connection, event.shape).await?;
                    Arc::clone(
                        self.0
                            .lock()
                            .entry(event.shape)
                            .or_insert(Arc::new(make(shape))),
                    )
                }
            };
            found.push((event.shape, value));
        }
        Ok(found)
    }
}
