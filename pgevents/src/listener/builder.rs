//! A listener's settings, and starting it.

use std::sync::Arc;
use std::time::Duration;

use exponential_backoff::Backoff;
use sqlx::PgPool;
use sqlx::postgres::PgConnectOptions;

use super::session::Dialer;
use super::{Listener, supervisor};
use crate::db::Db;
use crate::error::{Error, Result};
use crate::setup::{self, IfMissing};
use crate::shared::{Config, Handle, Overflow};

/// Settings for a [`Listener`].
#[derive(Clone)]
#[must_use]
pub struct ListenerBuilder {
    config: Config,
    direct: Option<PgConnectOptions>,
}

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

fn backoff(first: Duration, longest: Duration) -> Backoff {
    let mut backoff = Backoff::new(u32::MAX, first, longest);
    backoff.set_jitter(0.2);
    backoff
}

impl Default for ListenerBuilder {
    fn default() -> Self {
        let config = Config {
            if_missing: IfMissing::Fail,
            backoff: backoff(Duration::from_millis(500), Duration::from_secs(30)),
            buffer: 10_000,
            overflow: Overflow::CatchUp,
            retention: Duration::from_secs(3600),
            cleanup_interval: Some(Duration::from_secs(300)),
            poll_interval: Duration::from_secs(1),
        };
        Self {
            config,
            direct: None,
        }
    }
}

impl ListenerBuilder {
    /// Installs the schema and triggers where they are missing, instead of failing. Off by default.
    pub fn runtime_install(mut self, install: bool) -> Self {
        self.config.if_missing = if install {
            IfMissing::Install
        } else {
            IfMissing::Fail
        };
        self
    }

    /// The pause after a lost connection, which doubles up to `longest` and varies by a fifth.
    /// The default is 500 ms to 30 s.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.config.backoff = backoff(first, longest.min(YEAR));
        self
    }

    /// How many unread events a stream holds before it overflows; the default is 10,000. It
    /// also overflows at 32 MiB of stored text.
    pub fn buffer(mut self, events: usize) -> Self {
        self.config.buffer = events;
        self
    }

    /// What becomes of a stream whose buffer is full.
    pub fn overflow(mut self, overflow: Overflow) -> Self {
        self.config.overflow = overflow;
        self
    }

    /// How long after their commit events stay readable; the default is an hour. Events that
    /// a consumer has not acknowledged stay longer. Among listeners, the shortest setting wins.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.config.retention = retention;
        self
    }

    /// How often to remove events past their retention; the default is five minutes.
    pub fn cleanup_interval(mut self, interval: Duration) -> Self {
        self.config.cleanup_interval = Some(interval.min(YEAR));
        self
    }

    /// Leaves cleanup to other listeners, as a tool that only looks should.
    pub fn without_cleanup(mut self) -> Self {
        self.config.cleanup_interval = None;
        self
    }

    /// The time between heartbeats, which check the triggers and find any event that rang no
    /// bell; the default is a second.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.config.poll_interval = interval.min(YEAR);
        self
    }

    /// Makes the listener's own connection with these options. Give the server's own address
    /// when the pool goes through a pooler in transaction mode, which cannot carry `LISTEN`.
    pub fn direct_connection(mut self, options: PgConnectOptions) -> Self {
        self.direct = Some(options);
        self
    }

    /// Connects, and checks that the `pgevents` schema is installed.
    pub async fn connect(self, pool: &PgPool) -> Result<Listener> {
        let Self { config, direct } = self;
        config.check()?;
        if pool.is_closed() {
            return Err(Error::Closed);
        }
        setup::check_schema(pool, config.if_missing).await?;
        let is_direct = direct.is_some();
        let (dialer, session) = Dialer::connect(pool, direct).await?;

        let proxied = is_direct || !dialer.hears_bell;
        let handle = Handle::new(config, Db::new(pool, proxied));
        let fanouts = Arc::default();
        let health = supervisor::start(&handle.shared, &fanouts, dialer, session);
        Ok(Listener {
            handle,
            fanouts,
            health,
        })
    }
}

impl Config {
    fn check(&self) -> Result<()> {
        let zero = [
            ("buffer", self.buffer == 0),
            ("poll_interval", self.poll_interval.is_zero()),
            (
                "cleanup_interval",
                self.cleanup_interval == Some(Duration::ZERO),
            ),
            ("first backoff", self.backoff.min().is_zero()),
        ];
        if let Some((name, _)) = zero.iter().find(|(_, is_zero)| *is_zero) {
            return Err(Error::invalid(
                format!("the listener's {name} is zero"),
                "Give more, or leave the default.",
            ));
        }
        if self.backoff.min() > self.backoff.max() {
            return Err(Error::invalid(
                "the first backoff is over the longest",
                "Give the shorter one first.",
            ));
        }
        Ok(())
    }
}

// By hand, since connection options print their password.
impl std::fmt::Debug for ListenerBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ListenerBuilder")
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}
