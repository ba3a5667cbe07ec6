//! A server of the test's own, on which the readers' work is counted apart from the writers'.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result};
use pgevents::{Listener, PgEvent};
use pgevents_testdb::{Database, Login, Server};
use pgevents_tests::{Item, eventually, install, scalar};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

/// A row of which only a few fit in a buffer, so that a scan shows at a small size.
#[derive(Debug, sqlx::FromRow, PgEvent)]
#[pg_event(table = "documents")]
pub struct Document {
    pub id: i64,
    #[expect(dead_code, reason = "it only takes up room")]
    body: String,
}

/// Watched, empty tables of [`Item`]s and [`Document`]s.
pub struct Site {
    /// The database's owner, whose statements are counted.
    pub db: Database,
    /// The owner's pool. It has one connection, whose caches are thus filled only once.
    pub pool: PgPool,
    meter: PgPool,
    server: Server,
}

impl Site {
    /// The server is not shared, since what a reader scans depends on the whole cluster's commits.
    pub async fn new() -> Result<Self> {
        let server = Server::builder()
            .setting(
                "shared_preload_libraries",
                "pg_stat_statements,auto_explain",
            )
            .setting("auto_explain.log_analyze", "on")
            .setting("auto_explain.log_buffers", "on")
            .setting("auto_explain.log_timing", "off")
            .setting("auto_explain.log_parameter_max_length", 0)
            .setting("autovacuum", "off")
            .start_cloned()?;
        let meter = server.superuser();
        meter.execute("CREATE EXTENSION pg_stat_statements").await?;
        let db = server.database().await?.unprivileged().await?;
        let explain = format!(
            "ALTER ROLE {} SET auto_explain.log_min_duration = 0",
            db.user()
        );
        meter.execute(&explain).await?;
        install(&db).await?;
        db.execute(&format!(
            "CREATE TABLE items (id bigint PRIMARY KEY, value bigint NOT NULL DEFAULT 0); {};
             CREATE TABLE documents (id bigint PRIMARY KEY, body text DEFAULT repeat('x', 1000)); {}",
            Item::TRIGGER_SQL,
            Document::TRIGGER_SQL
        ))
        .await?;
        let one_connection = PgPoolOptions::new().max_connections(1);
        Ok(Self {
            pool: one_connection.connect_with(db.options()).await?,
            meter: meter.pool().await?,
            db,
            server,
        })
    }

    /// A login whose statements are not counted.
    pub fn writer(&self) -> &Login {
        self.db.superuser()
    }

    /// A listener with small pages, which leaves cleanup to the test.
    pub async fn listen(&self, heartbeat: Duration) -> Result<Listener> {
        let settings = Listener::builder().without_cleanup().buffer(100);
        Ok(settings
            .poll_interval(heartbeat)
            .connect(&self.pool)
            .await?)
    }

    /// The buffers that the owner touches while `work` runs.
    async fn buffers(&self, work: impl Future<Output = Result<()>>) -> Result<i64> {
        const BUFFERS: &str = "shared_blks_hit + shared_blks_read";
        let before = self.total(BUFFERS).await?;
        work.await?;
        Ok(self.total(BUFFERS).await? - before)
    }

    /// The least of three runs' buffers, which leaves out filling caches and a stray heartbeat.
    pub async fn usual_buffers(&self, mut work: impl AsyncFnMut() -> Result<()>) -> Result<i64> {
        let mut least = i64::MAX;
        for _ in 0..3 {
            least = least.min(self.buffers(work()).await?);
        }
        Ok(least)
    }

    /// The buffers of the owner's dearest statement during `work`. Unlike a total, it does not
    /// depend on how far a reader has read ahead, or on how many heartbeats there were.
    pub async fn dearest_query(&self, work: impl Future<Output = Result<()>>) -> Result<i64> {
        let start = self.server.log()?.len();
        work.await?;
        let log = self.server.log()?;
        let dearest = log[start..].lines().filter_map(explained_buffers).max();
        dearest.context("no plan was logged")
    }

    /// Returns once the owner has run ten more statements.
    pub async fn ten_queries(&self) -> Result<()> {
        let enough = self.total("calls").await? + 10;
        eventually(async || Ok(self.total("calls").await? >= enough)).await
    }

    async fn total(&self, measure: &str) -> Result<i64> {
        let owner = self.db.user();
        let sql = format!(
            "SELECT coalesce(sum({measure}), 0)::bigint FROM pg_stat_statements(false)
             WHERE userid = '{owner}'::regrole"
        );
        scalar(&self.meter, &sql).await
    }
}

/// Reads a plan's line such as "Buffers: shared hit=12 read=3 dirtied=1", which gives 15.
fn explained_buffers(line: &str) -> Option<i64> {
    let shared = line.split_once("Buffers: shared ")?.1.split(',').next()?;
    let touched = shared
        .split(' ')
        .filter_map(|pair| match pair.split_once('=')? {
            ("hit" | "read", count) => count.parse::<i64>().ok(),
            _ => None,
        });
    Some(touched.sum())
}

/// One statement that inserts these rows.
pub fn insert<T: PgEvent>(ids: RangeInclusive<i64>) -> String {
    let (table, (first, last)) = (T::TABLE, ids.into_inner());
    format!("INSERT INTO {table} SELECT generate_series({first}, {last})")
}
