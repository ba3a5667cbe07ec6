//! The things that go wrong, and the processes that they happen to.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, bail};
use fastrand::Rng;
use pgevents_testdb::{Database, Server};
use sqlx::Executor;
use tokio::process::{Child, Command};
use tokio::task::block_in_place;

use crate::count;

#[derive(Clone, Copy)]
pub enum Fault {
    KillWorker,
    KillBackends,
    Restart,
    Crash,
    CleanUp,
}

/// Every round has the same faults, so even a short run meets them all.
pub fn round(rng: &mut Rng) -> Vec<Fault> {
    use Fault::*;
    let mut faults = [[KillWorker, KillBackends, CleanUp]; 3].concat();
    faults.extend([Restart, Crash]);
    rng.shuffle(&mut faults);
    faults
}

/// Whether a fault accounts for this error.
pub fn explain(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Database(error) => error.code().is_some_and(|code| code.starts_with("57P")),
        other => matches!(other, sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut),
    }
}

pub struct Worker {
    pub mirror: PathBuf,
    process: Option<Child>,
    /// How many more faults a killed worker sits out. A long rest lets cleanup pass its mirror.
    rest: u8,
}

impl Worker {
    pub fn new(mirror: PathBuf) -> Self {
        Self {
            mirror,
            process: None,
            rest: 0,
        }
    }

    pub async fn kill(&mut self, rest: u8) -> Result<()> {
        if let Some(mut process) = self.process.take() {
            self.rest = rest;
            process.start_kill()?;
            let status = process.wait().await?;
            if status.code().is_some() {
                bail!("a worker stopped ({status})");
            }
            count("workers killed", 1);
        }
        Ok(())
    }
}

pub struct Cluster {
    pub workers: Vec<Worker>,
    pub db: Database,
    pub server: Server,
    pub rng: Rng,
}

impl Cluster {
    /// Starts the workers that have rested, and fails if one has ended by itself.
    pub fn revive(&mut self) -> Result<()> {
        for worker in &mut self.workers {
            if let Some(process) = &mut worker.process {
                if let Some(status) = process.try_wait()? {
                    bail!("a worker stopped ({status})");
                }
                continue;
            }
            if worker.rest > 0 {
                worker.rest -= 1;
                continue;
            }
            let process = Command::new(std::env::current_exe()?)
                .args(["--seed", &self.rng.u64(..).to_string(), "--mirror"])
                .arg(&worker.mirror)
                .env("DATABASE_URL", self.db.url())
                .stdin(Stdio::piped())
                .kill_on_drop(true)
                .spawn()?;
            worker.process = Some(process);
        }
        Ok(())
    }

    pub async fn inflict(&mut self, fault: Fault) -> Result<()> {
        match fault {
            Fault::KillWorker => self.kill_worker().await?,
            Fault::KillBackends => self.kill_backends().await?,
            Fault::CleanUp => {
                self.clean_up().await?;
                count("cleanups without retention", 1);
            }
            Fault::Restart => {
                block_in_place(|| self.server.restart())?;
                count("server restarts", 1);
            }
            // A commit's WAL has reached the kernel, so it outlives the server even without fsync.
            Fault::Crash => {
                block_in_place(|| self.server.crash().and_then(|()| self.server.start()))?;
                count("server crashes", 1);
            }
        }
        Ok(())
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(Duration::from_millis(self.rng.u64(50..500))).await;
    }

    async fn kill_worker(&mut self) -> Result<()> {
        let victim = self.rng.usize(..self.workers.len());
        self.workers[victim].kill(self.rng.u8(..3).pow(3)).await
    }

    async fn kill_backends(&mut self) -> Result<()> {
        let sql = "SELECT pg_terminate_backend(pid) FROM (
                       SELECT pid FROM pg_stat_activity WHERE usename = $1 ORDER BY random() LIMIT $2) victims";
        let query = sqlx::query(sql)
            .bind(self.db.user())
            .bind(self.rng.i32(1..12));
        let mut connection = self.db.superuser().connect().await?;
        count(
            "backends killed",
            connection.execute(query).await?.rows_affected(),
        );
        Ok(())
    }

    /// Removes all that it may, with no retention.
    pub async fn clean_up(&mut self) -> Result<()> {
        let mut connection = self.db.connect().await?;
        let step = || sqlx::query_scalar::<_, i64>("SELECT pgevents.cleanup('0', 200)");
        while step().fetch_one(&mut connection).await? > 0 {}
        Ok(())
    }
}
