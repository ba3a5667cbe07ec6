//! Worker processes that die.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use pgevents::admin;
use pgevents_tests::{Fixture, eventually};
use tokio::process::{Child, Command};

use crate::ledger;
use crate::support::{insert, settled, stats};

fn worker(f: &Fixture, arguments: &[&str]) -> Result<Child> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_worker"));
    command.args(arguments).env("DATABASE_URL", f.db.url());
    Ok(command.stdin(Stdio::piped()).kill_on_drop(true).spawn()?)
}

async fn write_until(f: &Fixture, seed: u64, stop: &AtomicBool) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(seed);
    while !stop.load(Ordering::Relaxed) {
        if stats(f, "ledger").await?.pending > 100 {
            tokio::time::sleep(Duration::from_millis(20)).await;
            continue;
        }
        for _ in 0..10 {
            if let Err(error) = f.sql(&ledger::random_write(&mut rng)).await {
                // Writers may collide on a key, or deadlock.
                let code = error
                    .downcast_ref::<sqlx::Error>()
                    .and_then(|error| error.as_database_error()?.code());
                anyhow::ensure!(
                    matches!(code.as_deref(), Some("23505" | "40P01")),
                    "{error}"
                );
            }
        }
    }
    Ok(())
}

async fn survives_kills(partitions: u32) -> Result<()> {
    let f = ledger::fixture().await?;
    f.sql(&format!(
        "SELECT pgevents.subscribe('ledger', 'public.items', max_attempts => 100, retry_delay => '2 ms', partitions => {partitions})"
    ))
    .await?;
    let mut workers = [worker(&f, &[])?, worker(&f, &[])?, worker(&f, &[])?];
    let stop = AtomicBool::new(false);
    let kill = async {
        let mut rng = fastrand::Rng::with_seed(partitions.into());
        let applied = async || f.scalar::<i64>("SELECT count(*) FROM applied").await;
        for _ in 0..20 {
            let target = applied().await? + rng.i64(5..40);
            eventually(async || Ok(applied().await? >= target)).await?;
            let victim = &mut workers[rng.usize(..3)];
            assert!(victim.try_wait()?.is_none(), "a worker ended by itself");
            victim.kill().await?;
            *victim = worker(&f, &[])?;
        }
        stop.store(true, Ordering::Relaxed);
        Ok(())
    };
    tokio::try_join!(write_until(&f, 1, &stop), write_until(&f, 2, &stop), kill)?;
    settled(&f, "ledger").await?;
    ledger::assert_exact(&f).await
}

#[tokio::test]
async fn three_workers_killed_at_random_leave_an_exact_ledger() -> Result<()> {
    survives_kills(1).await
}

#[tokio::test]
async fn three_partitioned_workers_killed_at_random_leave_an_exact_ledger() -> Result<()> {
    survives_kills(4).await
}

#[tokio::test]
async fn an_event_that_kills_its_process_is_one_dead_letter_and_its_neighbours_are_delivered()
-> Result<()> {
    let f = ledger::fixture().await?;
    f.sql("SELECT pgevents.subscribe('ledger', 'public.items', max_attempts => 3, retry_delay => '0')").await?;
    insert(&f, 1, 9).await?;
    let (mut running, mut deaths) = (worker(&f, &["5"])?, 0);
    eventually(async || {
        if let Some(status) = running.try_wait()? {
            assert_eq!(status.code(), Some(3));
            (running, deaths) = (worker(&f, &["5"])?, deaths + 1);
        }
        Ok(stats(&f, "ledger").await?.pending == 0)
    })
    .await?;

    assert_eq!(ledger::ids(&f).await?, [1, 2, 3, 4, 6, 7, 8, 9]);
    let letters = admin::dead_letters(&f.pool, "ledger", 0, 10).await?;
    assert_eq!((deaths, letters.len(), letters[0].attempts), (3, 1, 3));
    assert!(letters[0].error.contains("worker died"), "{letters:?}");
    Ok(())
}
