//! One stream's way from its start to being attached, and back again when it has to.

use std::sync::Arc;

use super::catch_up::{CatchUp, Progress, resume};
use super::current_rows::CurrentRows;
use super::feed::Feed;
use super::inbox::{Batch, Delivery, Inbox};
use crate::decode::Source;
use crate::listener::Tries;
use crate::outbox::Cursor;
use crate::telemetry::{self, Reader};
use crate::{Error, Listener, Position, Result};

enum Stage<I> {
    /// About to send `Reset` and the current rows.
    Resetting,
    Rows(CurrentRows<I>),
    /// At a cursor that the database has yet to vouch for.
    Checking(Cursor),
    /// At a cursor, and about to ask for a place in the feed.
    Detached(Cursor),
    /// At a cursor, and waiting to be told where the feed begins.
    Joining(Cursor),
    Behind(Cursor, CatchUp<I>),
    Attached,
    Ended,
}

pub(super) struct Follower<I> {
    listener: Listener,
    feed: Arc<Feed<I>>,
    inbox: Arc<Inbox<I>>,
    stage: Stage<I>,
    /// Whether a loss is followed by the current rows.
    resets: bool,
    /// A loss to report before anything else.
    first: Option<Error>,
    /// The error that the next step has to wait out.
    failure: Option<Error>,
    tries: Tries,
}

fn new_inbox<I>(listener: &Listener) -> Arc<Inbox<I>> {
    Arc::new(Inbox::new(
        listener.config().buffer,
        listener.config().overflow,
    ))
}

impl<I: Clone + Send + Sync + 'static> Follower<I> {
    /// Fixes the point from which the stream has every event.
    pub async fn start(
        listener: &Listener,
        source: Arc<dyn Source<I>>,
        rows: bool,
        after: Option<Position>,
    ) -> Result<Self> {
        let shared = listener.shared();
        let mut this = Self {
            listener: listener.clone(),
            feed: shared.registry.feed(source),
            inbox: new_inbox(listener),
            stage: Stage::Attached,
            resets: rows,
            first: None,
            failure: None,
            tries: shared.tries(),
        };
        match after {
            Some(position) => {
                let amid_rows = position.after.is_none();
                let position = Position {
                    after: position.after.or(Some(0)),
                    ..position
                };
                let (cursor, gap) = resume(shared, this.feed.info.id, &position).await?;
                this.resets |= amid_rows;
                this.first = gap
                    .filter(|_| !amid_rows)
                    .map(|reason| this.feed.info.gap(reason));
                this.stage = if amid_rows {
                    Stage::Resetting
                } else {
                    Stage::Detached(cursor)
                };
            }
            None if rows => {
                this.stage =
                    Stage::Rows(CurrentRows::open(shared, this.feed.source(), false).await?)
            }
            None => {
                this.join();
                this.attached().await?;
            }
        }
        Ok(this)
    }

    pub async fn next(&mut self) -> Option<Batch<I>> {
        let shutdown = self.listener.shared().shutdown.clone();
        let mut batch = loop {
            if matches!(self.stage, Stage::Ended) || shutdown.is_cancelled() {
                return None;
            }
            match shutdown.run_until_cancelled(self.step()).await? {
                Ok(Some(batch)) => break batch,
                Ok(None) => {}
                Err(Error::Closed) => return None,
                Err(error) => {
                    self.failure = Some(error.clone());
                    if !error.is_transient() {
                        break Batch::error(error);
                    }
                }
            }
        };

        let is_loss =
            |item: &Result<I>| matches!(item, Err(Error::Gap { .. } | Error::Lagged { .. }));
        if self.resets
            && !matches!(self.stage, Stage::Ended)
            && let Some(loss) = batch.unread().iter().position(is_loss)
        {
            batch.range.end = batch.range.start + loss + 1;
            self.leave(Stage::Resetting);
        }
        let reader = Reader::Stream(&self.feed.info.name);
        let errors = batch.unread().iter().filter_map(|item| item.as_ref().err());
        let errors = errors
            .inspect(|error| telemetry::error_item(reader, error))
            .count();
        telemetry::delivered(reader, batch.range.len() - errors, batch.oldest);
        Some(batch)
    }

    /// Moves on by one stage or one batch. After an error, the stage is one that can be tried again.
    async fn step(&mut self) -> Result<Option<Batch<I>>> {
        if let Some(loss) = self.first.take() {
            return Ok(Some(Batch::error(loss)));
        }
        if let Some(error) = self.failure.take() {
            self.tries.pause(&error).await;
        }
        let shared = Arc::clone(self.listener.shared());
        match std::mem::replace(&mut self.stage, Stage::Resetting) {
            Stage::Resetting => {
                self.stage =
                    Stage::Rows(CurrentRows::open(&shared, self.feed.source(), true).await?)
            }
            Stage::Rows(mut rows) => {
                let batch = rows.next().await?;
                self.stage = if batch.is_some() {
                    Stage::Rows(rows)
                } else {
                    Stage::Detached(rows.cursor)
                };
                return Ok(batch);
            }
            Stage::Checking(cursor) => return self.check(cursor).await,
            Stage::Detached(cursor) => {
                self.join();
                self.stage = Stage::Joining(cursor);
            }
            Stage::Joining(cursor) => {
                self.stage = Stage::Joining(cursor.clone());
                let target = self.attached().await?;
                if target.epoch == cursor.epoch {
                    self.stage = Stage::Behind(
                        cursor.clone(),
                        CatchUp::start(&shared, self.feed.source(), cursor, target),
                    );
                } else {
                    self.leave(Stage::Checking(cursor));
                }
            }
            Stage::Behind(cursor, catch_up) => return self.catch_up(cursor, catch_up).await,
            Stage::Attached => return Ok(self.receive().await),
            Stage::Ended => self.stage = Stage::Ended,
        }
        Ok(None)
    }

    fn join(&self) {
        self.feed.join(&self.inbox);
        self.listener.shared().registry.changed.notify_one();
    }

    /// Leaves the feed, with whatever it has delivered.
    fn leave(&mut self, stage: Stage<I>) {
        self.inbox = new_inbox(&self.listener);
        self.stage = stage;
    }

    async fn attached(&self) -> Result<Cursor> {
        loop {
            match self.inbox.pop().await {
                Delivery::Attached(cursor) => return Ok(cursor),
                Delivery::Failed(error) => return Err(error),
                _ => {}
            }
        }
    }

    async fn check(&mut self, cursor: Cursor) -> Result<Option<Batch<I>>> {
        self.stage = Stage::Checking(cursor.clone());
        let stream = self.feed.info.id;
        let (cursor, gap) = resume(
            self.listener.shared(),
            stream,
            &Position::new(stream, cursor),
        )
        .await?;
        self.stage = Stage::Detached(cursor);
        Ok(gap.map(|reason| Batch::error(self.feed.info.gap(reason))))
    }

    async fn catch_up(
        &mut self,
        cursor: Cursor,
        mut catch_up: CatchUp<I>,
    ) -> Result<Option<Batch<I>>> {
        match catch_up.next().await {
            Ok(Progress::Page(batch, cursor)) => {
                self.stage = Stage::Behind(cursor, catch_up);
                self.tries = self.listener.shared().tries();
                return Ok(Some(batch));
            }
            Ok(Progress::Arrived) => self.stage = Stage::Attached,
            outcome => {
                self.leave(Stage::Checking(cursor));
                outcome?;
            }
        }
        Ok(None)
    }

    async fn receive(&mut self) -> Option<Batch<I>> {
        self.stage = Stage::Attached;
        match self.inbox.pop().await {
            Delivery::Events(batch) => return Some(batch),
            Delivery::Lagged(missed) => return Some(Batch::error(Error::Lagged { missed })),
            Delivery::Failed(error) => return Some(Batch::error(error)),
            Delivery::Disconnected(missed) => {
                self.stage = Stage::Ended;
                return Some(Batch::error(Error::Lagged { missed }));
            }
            Delivery::Detached(cursor) => self.stage = Stage::Detached(cursor),
            Delivery::Attached(_) => {}
        }
        None
    }
}
