//! One stream's way from its start to being attached, and back again when it has to.

use std::sync::Arc;

use super::buffer::{Batch, Buffer, Delivery};
use super::catch_up::{self, resume};
use super::current_rows::{self, Opening};
use super::fanout::Fanout;
use super::read_ahead::{Ending, Progress, ReadAhead};
use crate::db::Retry;
use crate::error::{Error, Result};
use crate::event::{Cursor, Position};
use crate::protocol::Resumed;
use crate::shared::{Handle, Shared};
use crate::telemetry::{self, Reader};

enum Stage<I> {
    /// About to send `Reset` and the current rows.
    Resetting,
    /// Sending the current rows, whose changes begin at the cursor.
    Rows(Cursor, ReadAhead<I>),
    /// At a cursor that the database has yet to vouch for.
    Checking(Cursor),
    /// At a cursor, and about to ask for a place in the fanout.
    Detached(Cursor),
    /// At a cursor, and waiting to be told where the fanout begins.
    Joining(Cursor),
    /// At a cursor, and reading for itself up to where the fanout begins.
    Behind(Cursor, ReadAhead<I>),
    Attached,
    Ended,
}

pub(super) struct StreamReader<I> {
    handle: Handle,
    fanout: Arc<Fanout<I>>,
    buffer: Arc<Buffer<I>>,
    stage: Stage<I>,
    /// Whether a loss is followed by the current rows.
    resets: bool,
    /// A loss to report before anything else.
    first: Option<Error>,
    /// The error that the next step has to wait out.
    failure: Option<Error>,
    retry: Retry,
}

fn new_buffer<I>(shared: &Shared) -> Arc<Buffer<I>> {
    Arc::new(Buffer::new(shared.config.buffer, shared.config.overflow))
}

impl<I: Clone + Send + Sync + 'static> StreamReader<I> {
    /// Fixes the point from which the stream has every event.
    pub async fn start(
        handle: Handle,
        fanout: Arc<Fanout<I>>,
        current_rows: bool,
        after: Option<Position>,
    ) -> Result<Self> {
        telemetry::opened(Reader::Stream(&fanout.info.name));
        let mut this = Self {
            buffer: new_buffer(&handle.shared),
            retry: handle.shared.retry(),
            handle,
            fanout,
            stage: Stage::Attached,
            resets: current_rows,
            first: None,
            failure: None,
        };
        match after {
            Some(position) => this.start_after(position).await?,
            None if current_rows => this.start_rows(Opening::Rows).await?,
            None => {
                this.join();
                this.attached().await?;
            }
        }
        Ok(this)
    }

    /// A position from amid the current rows is checked like any other, and then starts over.
    async fn start_after(&mut self, mut position: Position) -> Result<()> {
        let amid_rows = position.after_seq.is_none();
        position.after_seq.get_or_insert(0);
        let Resumed { cursor, gap } =
            resume(&self.handle.shared, self.fanout.info.id, position).await?;
        if amid_rows {
            self.resets = true;
            self.stage = Stage::Resetting;
        } else {
            self.first = gap.map(|reason| self.fanout.info.gap(reason));
            self.stage = Stage::Detached(cursor);
        }
        Ok(())
    }

    async fn start_rows(&mut self, opening: Opening) -> Result<()> {
        let (changes_from, rows) =
            current_rows::open(&self.handle.shared, self.fanout.source(), opening).await?;
        self.stage = Stage::Rows(changes_from, rows);
        Ok(())
    }

    pub async fn next(&mut self) -> Option<Batch<I>> {
        let mut batch = self.next_batch().await?;
        self.reset_at_loss(&mut batch);
        let reader = Reader::Stream(&self.fanout.info.name);
        let errors = batch.unread().iter().filter_map(|item| item.as_ref().err());
        let errors = errors
            .inspect(|error| telemetry::error_item(reader, error))
            .count();
        telemetry::delivered(reader, batch.range.len() - errors, batch.oldest);
        Some(batch)
    }

    /// Steps until there is something to yield. Transient errors are waited out.
    async fn next_batch(&mut self) -> Option<Batch<I>> {
        let shutdown = self.handle.shared.shutdown.clone();
        while !matches!(self.stage, Stage::Ended) {
            if shutdown.is_cancelled() {
                return self.end();
            }
            match shutdown.run_until_cancelled(self.step()).await {
                Some(Ok(Some(batch))) => return Some(batch),
                Some(Ok(None)) => {}
                None | Some(Err(Error::Closed)) => return self.end(),
                Some(Err(error)) => {
                    self.failure = Some(error.clone());
                    if !error.is_transient() {
                        return Some(Batch::error(error));
                    }
                }
            }
        }
        None
    }

    /// Ends the stream. If the listener failed, its error is the last item.
    fn end(&mut self) -> Option<Batch<I>> {
        self.stage = Stage::Ended;
        match self.handle.shared.stop_reason() {
            Error::Closed => None,
            failure => Some(Batch::error(failure)),
        }
    }

    /// For a stream with current rows, cuts the batch after its first loss and starts over.
    fn reset_at_loss(&mut self, batch: &mut Batch<I>) {
        let is_loss =
            |item: &Result<I>| matches!(item, Err(Error::Gap { .. } | Error::Lagged { .. }));
        if self.resets
            && !matches!(self.stage, Stage::Ended)
            && let Some(loss) = batch.unread().iter().position(is_loss)
        {
            batch.range.end = batch.range.start + loss + 1;
            self.leave(Stage::Resetting);
        }
    }

    /// Moves on by one stage or one batch. After an error, the stage is one that can be tried again.
    async fn step(&mut self) -> Result<Option<Batch<I>>> {
        if let Some(loss) = self.first.take() {
            return Ok(Some(Batch::error(loss)));
        }
        if let Some(error) = self.failure.take() {
            self.retry.pause(&error).await;
        }
        let shared = Arc::clone(&self.handle.shared);
        match std::mem::replace(&mut self.stage, Stage::Resetting) {
            Stage::Resetting => self.start_rows(Opening::Reset).await?,
            Stage::Rows(changes_from, mut rows) => match rows.next().await? {
                Progress::Page(batch, _) => {
                    self.stage = Stage::Rows(changes_from, rows);
                    return Ok(Some(batch));
                }
                Progress::Ended(_) => self.stage = Stage::Detached(changes_from),
            },
            Stage::Checking(cursor) => return self.check(cursor).await,
            Stage::Detached(cursor) => {
                self.join();
                self.stage = Stage::Joining(cursor);
            }
            Stage::Joining(cursor) => {
                self.stage = Stage::Joining(cursor.clone());
                let target = self.attached().await?;
                let finishes_history = cursor.epoch.is_closed() && !cursor.is_between_windows();
                if target.epoch == cursor.epoch || finishes_history {
                    self.stage = Stage::Behind(
                        cursor.clone(),
                        catch_up::start(&shared, self.fanout.source(), cursor, target),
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
        self.fanout.join(&self.buffer);
        self.handle.shared.reader_joined.notify_one();
    }

    /// Leaves the fanout, with whatever it has delivered.
    fn leave(&mut self, stage: Stage<I>) {
        self.buffer = new_buffer(&self.handle.shared);
        self.stage = stage;
    }

    async fn attached(&self) -> Result<Cursor> {
        loop {
            match self.buffer.pop().await {
                Delivery::Attached(cursor) => return Ok(cursor),
                Delivery::Failed(error) => return Err(error),
                _ => {}
            }
        }
    }

    async fn check(&mut self, cursor: Cursor) -> Result<Option<Batch<I>>> {
        self.stage = Stage::Checking(cursor.clone());
        let stream = self.fanout.info.id;
        let position = Position::new(stream, cursor);
        let Resumed { cursor, gap } = resume(&self.handle.shared, stream, position).await?;
        self.stage = Stage::Detached(cursor);
        Ok(gap.map(|reason| Batch::error(self.fanout.info.gap(reason))))
    }

    async fn catch_up(
        &mut self,
        cursor: Cursor,
        mut catch_up: ReadAhead<I>,
    ) -> Result<Option<Batch<I>>> {
        match catch_up.next().await {
            Ok(Progress::Page(batch, cursor)) => {
                self.stage = Stage::Behind(cursor, catch_up);
                self.retry = self.handle.shared.retry();
                return Ok(Some(batch));
            }
            Ok(Progress::Ended(Ending::Complete)) => self.stage = Stage::Attached,
            outcome => {
                self.leave(Stage::Checking(cursor));
                outcome?;
            }
        }
        Ok(None)
    }

    async fn receive(&mut self) -> Option<Batch<I>> {
        self.stage = Stage::Attached;
        match self.buffer.pop().await {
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
