//! One run: setting up, the faults, and the verdict.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use pgevents::{PgEvent, Start, admin};
use pgevents_testdb::{Database, Server};
use pgevents_tests::{Item, Replay, eventually, soon};
use sqlx::{Executor, PgPool};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::faults::{self, Cluster, Worker};
use crate::ledger::Truth;
use crate::mirror::Mirror;
use crate::witness::{self, PIN, Seen};
use crate::worker::CONSUMERS;
use crate::{Args, count, writers};

const WORKERS: usize = 3;
const WRITERS: usize = 8;
/// The key of the run's last row. A reader that has it should have everything.
const LAST: i64 = -3;

pub async fn run(args: &Args) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let cluster = set_up(args.seed, folder.path()).await?;
    let pool = cluster.db.pool().await?;
    let (sender, seen) = watch::channel(Seen::default());
    let witness = if args.naive_cursor {
        tokio::spawn(witness::follow_naively(pool.clone(), sender))
    } else {
        let listener = crate::listener().without_cleanup().connect(&pool).await?;
        tokio::spawn(witness::follow(Item::events(&listener).await?, sender))
    };
    let mut run = Run {
        cluster,
        pool,
        seen,
    };
    let stages = async {
        run.overtake().await?;
        run.storm(args).await?;
        run.judge().await
    };
    tokio::select! {
        biased;
        end = witness => end?.context("the witness"),
        end = stages => end,
    }
}

async fn set_up(seed: u64, folder: &Path) -> Result<Cluster> {
    let server = Server::builder()
        .setting("deadlock_timeout", "100ms")
        .start()?;
    let db = server.database().await?.unprivileged().await?;
    install(&db).await?;
    let mut workers = Vec::new();
    for number in 0..WORKERS {
        let mirror = folder.join(format!("{number}.json"));
        Mirror::default().save(&mirror)?;
        workers.push(Worker::new(mirror));
    }
    Ok(Cluster {
        workers,
        db,
        server,
        rng: Rng::with_seed(seed),
    })
}

async fn install(db: &Database) -> Result<()> {
    for script in [
        pgevents::INSTALL_SQL,
        include_str!("schema.sql"),
        Item::TRIGGER_SQL,
    ] {
        db.execute(script).await?;
    }
    for (name, partitions) in CONSUMERS.into_iter().chain([(PIN, 1)]) {
        db.execute(&format!(
            "SELECT pgevents.subscribe('{name}', '{}', max_attempts => 1000, retry_delay => '1 ms', partitions => {partitions})",
            Item::STREAM
        ))
        .await?;
    }
    Ok(())
}

struct Run {
    cluster: Cluster,
    pool: PgPool,
    seen: watch::Receiver<Seen>,
}

impl Run {
    /// Has the witness read one commit while an earlier write is still open. The storm does this
    /// by chance; here it is certain.
    async fn overtake(&mut self) -> Result<()> {
        let mut slow = self.pool.begin().await?;
        slow.execute("INSERT INTO items VALUES (-1, -1)").await?;
        self.pool
            .execute("INSERT INTO items VALUES (-2, -1)")
            .await?;
        self.witnessed(-2, -1).await?;
        slow.commit().await?;
        self.pool
            .execute("UPDATE items SET value = -2 WHERE id = -1")
            .await?;
        self.witnessed(-1, -2).await
    }

    async fn witnessed(&mut self, id: i64, value: i64) -> Result<()> {
        let has_row = |seen: &Seen| seen.replay.0.get(&id) == Some(&value);
        let stopped = soon(self.seen.wait_for(has_row))
            .await
            .context("the witness stalled")?
            .is_err();
        if stopped {
            // The witness's own error ends the run.
            std::future::pending::<()>().await;
        }
        Ok(())
    }

    async fn storm(&mut self, args: &Args) -> Result<()> {
        let (stop, stopped) = watch::channel(());
        let pool = self.cluster.db.pool().await?;
        let mut writers: JoinSet<_> = (0..WRITERS)
            .map(|_| writers::run(pool.clone(), self.cluster.rng.fork(), stopped.clone()))
            .collect();
        let started = Instant::now();
        while started.elapsed() < args.duration {
            self.round().await?;
            if let Some(end) = writers.try_join_next() {
                end?.context("a writer")?;
            }
        }
        stop.send(())?;
        let ends = soon(writers.join_all()).await.context("a writer hangs")?;
        ends.into_iter().collect::<Result<()>>().context("a writer")
    }

    async fn round(&mut self) -> Result<()> {
        for fault in faults::round(&mut self.cluster.rng) {
            self.cluster.revive()?;
            self.cluster.pause().await;
            let position = self.seen.borrow().position.clone();
            if let Some(position) = position {
                admin::seek(&self.pool, PIN, Start::After(position)).await?;
            }
            self.cluster.inflict(fault).await?;
            self.cluster.pause().await;
        }
        Ok(())
    }

    /// One worker is away until cleanup has removed the last event, so its mirror must meet a gap.
    async fn judge(&mut self) -> Result<()> {
        self.mirror_with(0, |_| true).await?;
        let mut absent = self.cluster.workers.remove(0);
        absent.kill(0).await?;

        self.pool
            .execute(sqlx::query("INSERT INTO items VALUES ($1, 0)").bind(LAST))
            .await?;
        let truth = Truth::read(&self.pool).await?;
        count("events", truth.changes);
        count(
            "events removed by cleanup under faults",
            truth.changes.saturating_sub(self.kept().await?),
        );
        self.judge_witness(&truth).await.context("the witness")?;
        for (name, _) in CONSUMERS {
            self.judge_consumer(&truth, name)
                .await
                .with_context(|| format!("consumer {name:?}"))?;
        }
        self.empty_outbox().await.context("the last cleanup")?;

        self.cluster.workers.push(absent);
        for worker in 0..WORKERS {
            let mirror = self
                .mirror_with(worker, |rows| rows.0.contains_key(&LAST))
                .await?;
            count("gaps reported to mirrors", mirror.gaps);
            truth.check_rows(&mirror.replay).context("a mirror")?;
        }
        Ok(())
    }

    async fn judge_witness(&mut self, truth: &Truth) -> Result<()> {
        self.witnessed(LAST, 0).await?;
        let seen = self.seen.borrow();
        truth.check(&seen.replay, seen.changes)
    }

    /// A backlog may take long, so only a consumer that stops gaining on it has failed.
    async fn judge_consumer(&mut self, truth: &Truth, name: &str) -> Result<()> {
        let mut backlog = u64::MAX;
        while backlog > 0 {
            eventually(async || {
                self.cluster.revive()?;
                let all = admin::consumers(&self.pool).await?;
                let stats = all
                    .iter()
                    .find(|stats| stats.name == name)
                    .context("it is gone")?;
                ensure!(
                    stats.dead_letters == 0,
                    "{:?}",
                    admin::dead_letters(&self.pool, name, 0, 3).await?
                );
                Ok(stats.pending < std::mem::replace(&mut backlog, stats.pending))
            })
            .await
            .with_context(|| format!("with {backlog} events to go"))?;
        }
        truth.check_consumer(&self.pool, name).await
    }

    async fn kept(&self) -> Result<u64> {
        let streams = admin::streams(&self.pool).await?;
        Ok(streams.iter().map(|stream| stream.events).sum())
    }

    async fn empty_outbox(&mut self) -> Result<()> {
        admin::remove_consumer(&self.pool, PIN).await?;
        eventually(async || {
            self.cluster.clean_up().await?;
            Ok(self.kept().await? == 0)
        })
        .await
    }

    /// A worker's mirror, once it is ready and its rows pass `check`.
    async fn mirror_with(&mut self, worker: usize, check: fn(&Replay) -> bool) -> Result<Mirror> {
        let mut mirror = Mirror::default();
        eventually(async || {
            self.cluster.revive()?;
            mirror = Mirror::load(&self.cluster.workers[worker].mirror)?;
            Ok(mirror.ready && check(&mirror.replay))
        })
        .await
        .context("waiting for a mirror")?;
        Ok(mirror)
    }
}
