//! The servers that the benchmark runs on.

use anyhow::{Result, ensure};
use pgevents_testdb::{Database, Server, ServerBuilder};

use crate::preload::Preload;

/// How a server differs from the standard one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tuning {
    /// PostgreSQL's defaults, with more memory and rarer checkpoints. Commits reach the disk.
    Standard,
    /// Every WAL flush takes this long.
    SlowFsync { micros: u16 },
    /// `pg_stat_statements` is loaded.
    Observed,
    /// The same, with nothing in the background that writes WAL.
    Quiet,
}

pub struct Cluster {
    server: Server,
    tuning: Tuning,
}

impl Cluster {
    pub async fn start(tuning: Tuning) -> Result<Self> {
        let standard = Server::builder()
            .setting("fsync", "on")
            .setting("wal_sync_method", "fdatasync")
            .setting("dynamic_shared_memory_type", "posix")
            .setting("shared_buffers", "512MB")
            .setting("max_wal_size", "4GB");
        let observed = standard
            .clone()
            .setting("shared_preload_libraries", "pg_stat_statements");
        let server = match tuning {
            Tuning::Standard => standard.start()?,
            Tuning::SlowFsync { micros } => start_with_slow_fsync(standard, micros).await?,
            Tuning::Observed => observed.start()?,
            Tuning::Quiet => observed
                .setting("autovacuum", "off")
                .setting("wal_level", "minimal")
                .setting("max_wal_senders", 0)
                .start()?,
        };
        // Readers have a role of their own so that their statements can be told apart.
        let password = server.superuser().password()?;
        let role = format!("CREATE ROLE reader SUPERUSER LOGIN PASSWORD '{password}'");
        server.superuser().execute(&role).await?;
        Ok(Self { server, tuning })
    }

    /// Runs `work` in a new database, which is dropped so that it cannot disturb the next one.
    pub async fn in_new_database<T>(
        &self,
        work: impl AsyncFnOnce(&Database) -> Result<T>,
    ) -> Result<T> {
        let database = self.server.database().await?;
        if matches!(self.tuning, Tuning::Observed | Tuning::Quiet) {
            database
                .execute("CREATE EXTENSION pg_stat_statements")
                .await?;
        }
        database.execute("CHECKPOINT").await?;
        let result = work(&database).await?;
        let drop = format!("DROP DATABASE {} WITH (FORCE)", database.database_name());
        self.server.superuser().execute(&drop).await?;
        Ok(result)
    }
}

async fn start_with_slow_fsync(builder: ServerBuilder, micros: u16) -> Result<Server> {
    let source = format!("#define MICROS {micros}\n{}", include_str!("slow_fsync.c"));
    let library = Preload::compile("slow_fsync", &source)?;
    let server = builder.env("LD_PRELOAD", library.path()).start()?;
    // The loader only warns about a library that it cannot preload.
    let loaded: bool =
        sqlx::query_scalar("SELECT pg_read_file('/proc/self/maps') LIKE '%slow_fsync.so%'")
            .fetch_one(&mut server.superuser().connect().await?)
            .await?;
    ensure!(
        loaded,
        "the server did not load {}:\n{}",
        library.path().display(),
        server.log()?
    );
    Ok(server)
}
