//! The streams of one type and table, which share each decoded page.

use std::any::Any;
use std::sync::{Arc, Weak};

use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::buffer::{Batch, Buffer, Delivery, Offer};
use crate::db::TimedConnection;
use crate::decode::{Source, StreamInfo};
use crate::event::Cursor;
use crate::protocol::Page;
use crate::{Error, Result, telemetry};

/// Hands a decoded page, which follows the given cursor, to a fanout's streams.
pub(crate) type Deliver = Box<dyn FnOnce(&Cursor) + Send>;

/// A [`Fanout`], as the poller sees it.
pub(crate) trait AnyFanout: Any + Send + Sync {
    fn id(&self) -> i32;
    fn is_topic(&self) -> bool;
    /// Whether any stream is attached.
    fn is_read(&self) -> bool;
    fn has_joiners(&self) -> bool;
    /// The poller is about to take a snapshot. Streams that have asked by now attach at it.
    fn open_window(&self);
    /// The poller has delivered everything up to `cursor`.
    fn close_window(&self, cursor: &Cursor);
    fn prepare<'a>(
        &'a self,
        connection: &'a mut TimedConnection,
        page: &'a Page,
    ) -> BoxFuture<'a, Result<Deliver>>;
    /// Leaves the attached streams to go on from `cursor` by themselves.
    fn detach(&self, cursor: &Cursor);
    fn fail(&self, error: &Error);
}

pub(crate) struct Fanout<I> {
    pub(super) info: Arc<StreamInfo>,
    source: Mutex<Arc<dyn Source<I>>>,
    members: Arc<Mutex<Members<I>>>,
}

struct Members<I> {
    joining: Vec<Weak<Buffer<I>>>,
    admitted: Vec<Weak<Buffer<I>>>,
    attached: Vec<Weak<Buffer<I>>>,
}

impl<I: 'static> Fanout<I> {
    pub fn new(source: Arc<dyn Source<I>>) -> Self {
        let members = Members {
            joining: Vec::new(),
            admitted: Vec::new(),
            attached: Vec::new(),
        };
        Self {
            info: Arc::new(source.stream().clone()),
            source: Mutex::new(source),
            members: Arc::new(Mutex::new(members)),
        }
    }

    /// Takes up a decoder that was checked against the table more lately.
    pub fn rebind(&self, source: Arc<dyn Source<I>>) {
        *self.source.lock() = source;
    }

    pub(super) fn source(&self) -> Arc<dyn Source<I>> {
        Arc::clone(&self.source.lock())
    }

    pub(super) fn join(&self, buffer: &Arc<Buffer<I>>) {
        self.members.lock().joining.push(Arc::downgrade(buffer));
    }
}

fn tell<I>(buffers: &[Weak<Buffer<I>>], delivery: impl Fn() -> Delivery<I>) {
    buffers
        .iter()
        .filter_map(Weak::upgrade)
        .for_each(|buffer| buffer.push(delivery()));
}

impl<I: Send + Sync + 'static> AnyFanout for Fanout<I> {
    fn id(&self) -> i32 {
        self.info.id
    }

    fn is_topic(&self) -> bool {
        self.info.table.is_empty()
    }

    fn is_read(&self) -> bool {
        self.members
            .lock()
            .attached
            .iter()
            .any(|buffer| buffer.strong_count() > 0)
    }

    fn has_joiners(&self) -> bool {
        !self.members.lock().joining.is_empty()
    }

    fn open_window(&self) {
        let members = &mut *self.members.lock();
        members.admitted.append(&mut members.joining);
    }

    fn close_window(&self, cursor: &Cursor) {
        let members = &mut *self.members.lock();
        if !members.admitted.is_empty() {
            tell(&members.admitted, || Delivery::Attached(cursor.clone()));
            members.attached.retain(|buffer| buffer.strong_count() > 0);
            members.attached.append(&mut members.admitted);
        }
    }

    fn prepare<'a>(
        &'a self,
        connection: &'a mut TimedConnection,
        page: &'a Page,
    ) -> BoxFuture<'a, Result<Deliver>> {
        Box::pin(async move {
            let batch = Batch::new(page, self.source().decode(connection, page).await?);
            let (members, info) = (Arc::clone(&self.members), Arc::clone(&self.info));
            let deliver = move |from: &Cursor| {
                if batch.range.is_empty() {
                    return;
                }
                members.lock().attached.retain(|buffer| {
                    let Some(buffer) = buffer.upgrade() else {
                        return false;
                    };
                    let offer = buffer.offer(batch.clone(), from);
                    if offer != Offer::Taken {
                        telemetry::overflowed(&info.name);
                    }
                    offer != Offer::Refused
                });
            };
            Ok(Box::new(deliver) as Deliver)
        })
    }

    fn detach(&self, cursor: &Cursor) {
        tell(&std::mem::take(&mut self.members.lock().attached), || {
            Delivery::Detached(cursor.clone())
        });
    }

    fn fail(&self, error: &Error) {
        let members = self.members.lock();
        for buffers in [&members.joining, &members.admitted, &members.attached] {
            tell(buffers, || Delivery::Failed(error.clone()));
        }
    }
}
