//! Opening the listener's own connection.

use sqlx::postgres::{PgConnectOptions, PgListener};
use sqlx::{Connection, PgConnection, PgPool};

use crate::db::{TimedConnection, limits, side_pool, within};
use crate::error::Result;
use crate::protocol;

/// An open connection.
pub(super) struct Session {
    pub connection: TimedConnection,
    /// Its backend, unless it is behind a pooler.
    pub lease_holder: Option<i32>,
    pool: PgPool,
}

impl Session {
    pub async fn close(mut self) {
        if !self.connection.is_proxied() {
            // If this fails, the locks go with the connection and others notice at a heartbeat.
            let _ = protocol::end_session(&mut self.connection).await;
        }
        drop(self.connection);
        self.pool.close().await;
    }
}

/// Makes sessions.
pub(super) struct Dialer {
    pool: PgPool,
    direct: Option<PgConnectOptions>,
    pub hears_bell: bool,
}

impl Dialer {
    /// Opens the first session, and finds out whether notifications reach it.
    pub async fn connect(
        pool: &PgPool,
        direct: Option<PgConnectOptions>,
    ) -> Result<(Self, Session)> {
        let mut dialer = Self {
            pool: pool.clone(),
            direct,
            hears_bell: false,
        };
        let (pool, mut listener) = dialer.dial().await?;
        let mut other = pool.acquire().await?.detach();
        dialer.hears_bell = within(limits::POOLER_PROBE, hears(&mut listener, &mut other)).await?;
        other.close().await?;
        if !dialer.hears_bell {
            tracing::warn!(
                "notifications do not reach this connection, as with PgBouncer or another pooler \
                 in transaction mode, so the listener polls; for lower latency give it \
                 ListenerBuilder::direct_connection"
            );
        }
        let session = dialer.start(pool, listener).await?;
        Ok((dialer, session))
    }

    pub async fn reconnect(&self) -> Result<Session> {
        let (pool, listener) = self.dial().await?;
        self.start(pool, listener).await
    }

    /// Each session has a pool to itself, because a frozen connection never gives its place back.
    async fn dial(&self) -> Result<(PgPool, PgListener)> {
        let pool = side_pool(&self.pool, self.direct.clone(), 2);
        let mut listener = within(limits::CONNECT, PgListener::connect_with(&pool)).await?;
        listener.eager_reconnect(false);
        Ok((pool, listener))
    }

    async fn start(&self, pool: PgPool, mut listener: PgListener) -> Result<Session> {
        let lease_holder = match self.hears_bell {
            true => within(limits::FIRST_TRY, protocol::start_session(&mut listener)).await?,
            false => None,
        };
        Ok(Session {
            connection: TimedConnection::listening(listener, !self.hears_bell),
            lease_holder,
            pool,
        })
    }
}

/// Whether a notification sent on `other` arrives while `listener` is idle.
///
/// Only that very one counts. A pooler passes on the rings of writers too, if they come while the
/// listener has a server connection for a statement.
async fn hears(listener: &mut PgListener, other: &mut PgConnection) -> sqlx::Result<bool> {
    if protocol::backend(&mut *listener).await? == protocol::backend(&mut *other).await? {
        return Ok(false);
    }
    protocol::listen(listener).await?;
    let Some(probe) = protocol::send_probe(other).await? else {
        // The queue is too full to try. Writers will not ring either, which the first poll learns.
        return Ok(true);
    };
    let arrival = async {
        while listener.recv().await?.payload() != probe {}
        Ok(())
    };
    match tokio::time::timeout(limits::PROBE_NOTIFICATION, arrival).await {
        Ok(arrived) => arrived.map(|()| true),
        Err(_) => listener.unlisten_all().await.map(|()| false),
    }
}
