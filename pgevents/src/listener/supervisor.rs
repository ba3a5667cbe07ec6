//! The listener's task: it keeps a poller connected, and winds everything down at the end.

use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::timeout;

use super::cleanup;
use super::health::{Health, HealthReporter};
use super::poller::{Carryover, Poller};
use super::session::{Dialer, Session};
use crate::db::{Retry, limits};
use crate::error::{Error, Result};
use crate::shared::Shared;
use crate::stream::Fanouts;
use crate::task;

struct Supervisor {
    shared: Arc<Shared>,
    fanouts: Arc<Fanouts>,
    dialer: Dialer,
    session: Option<Session>,
    carryover: Carryover,
    retry: Retry,
    health: HealthReporter,
}

/// Starts the task, and returns where it publishes its health.
pub(super) fn start(
    shared: &Arc<Shared>,
    fanouts: &Arc<Fanouts>,
    dialer: Dialer,
    session: Session,
) -> watch::Sender<Health> {
    *shared.lease_holder.lock() = session.lease_holder;
    let supervisor = Supervisor {
        shared: Arc::clone(shared),
        fanouts: Arc::clone(fanouts),
        dialer,
        session: Some(session),
        carryover: Carryover::default(),
        retry: shared.retry(),
        health: HealthReporter::new(Arc::clone(shared)),
    };
    let health = supervisor.health.health.clone();
    tokio::spawn(supervisor.run());
    health
}

impl Supervisor {
    /// A panic may have left a page half delivered, so the listener stops and does not go on.
    async fn run(mut self) {
        if let Err(panic) = task::guard(self.serve_until_closed()).await {
            self.shared.fail(panic.clone());
            tracing::error!(error = %panic, "the listener has stopped");
        }
        self.shared.shutdown.cancel();
        self.wind_down().await;
    }

    async fn serve_until_closed(&mut self) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        tokio::select! {
            () = shared.shutdown.cancelled() => Ok(()),
            () = shared.db.pool.close_event() => Ok(()),
            never = cleanup::run(&shared) => match never {},
            never = self.keep_connected() => match never {},
        }
    }

    async fn keep_connected(&mut self) -> Infallible {
        loop {
            let Err(error) = self.serve_one_session().await;
            self.disconnected(&error);
            self.retry.pause(&error).await;
        }
    }

    async fn serve_one_session(&mut self) -> Result<Infallible> {
        let session = match &mut self.session {
            Some(session) => session,
            none => none.insert(self.dialer.reconnect().await?),
        };
        *self.shared.lease_holder.lock() = session.lease_holder;
        session.connection.limit = self.retry.limit;
        let mut poller = Poller::new(
            &self.shared,
            &self.fanouts,
            &mut session.connection,
            &mut self.carryover,
            self.dialer.hears_bell,
        );
        poller.poll().await?;
        self.health.up();
        self.retry = self.shared.retry();
        loop {
            poller.wait().await?;
            poller.poll().await?;
        }
    }

    fn disconnected(&mut self, error: &Error) {
        // Reconnecting will not cure this one, so readers must hear of it.
        if !error.is_transient() {
            self.fanouts
                .all()
                .iter()
                .for_each(|fanout| fanout.fail(error));
            self.shared.wake(|_| true);
        }
        self.session = None;
        *self.shared.lease_holder.lock() = None;
        self.health.down(error);
    }

    async fn wind_down(&mut self) {
        // Closing the session would end the leases of handlers that are still finishing.
        self.shared.work.close();
        if timeout(limits::WORK_AT_CLOSE, self.shared.work.wait())
            .await
            .is_err()
        {
            tracing::warn!("closing while a handler still runs");
        }
        if let Some(session) = self.session.take() {
            let _ = timeout(limits::DISCONNECT, session.close()).await;
        }
        let _ = timeout(limits::DISCONNECT, self.shared.close_side_pools()).await;
    }
}
