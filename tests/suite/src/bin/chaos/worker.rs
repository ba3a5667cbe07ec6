//! A child process, with a mirror and an instance of each consumer.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use pgevents::{Consumer, ConsumerTransaction, Error, Event, Listener, PgEvent};
use pgevents_tests::Item;
use sqlx::PgPool;

use crate::{ledger, mirror};

/// Each consumer's name and number of partitions.
pub const CONSUMERS: [(&str, u32); 3] = [("batches", 1), ("retries", 1), ("partitions", 4)];

#[derive(clap::Args)]
#[group(id = "worker")]
pub struct Args {
    #[arg(long, hide = true, required = false)]
    mirror: PathBuf,
}

pub async fn run(args: Args, seed: u64) -> Result<()> {
    // Standard input ends when the supervisor does, however that happens.
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(0)
    });
    let mut rng = Rng::with_seed(seed);
    let pool = PgPool::connect_lazy(&std::env::var("DATABASE_URL")?)?;
    let settings = crate::listener()
        .buffer(if rng.bool() { 16 } else { 10_000 })
        .retention(Duration::from_secs(3))
        .cleanup_interval(Duration::from_secs(1));
    let listener = once_up(async || settings.clone().connect(&pool).await).await?;
    let [batches, retries, partitions] = CONSUMERS.map(|(name, _)| (name, rng.fork()));
    tokio::select! {
        end = mirror::run(&listener, &args.mirror) => end.context("the mirror"),
        end = take_batches(&listener, batches) => end.context("the consumer of batches"),
        end = handle_each(&listener, retries) => end.context("the consumer with retries"),
        end = handle_each(&listener, partitions) => end.context("the partitioned consumer"),
    }
}

/// Starting fails fast, and the server may be down.
pub async fn once_up<T>(start: impl AsyncFn() -> pgevents::Result<T>) -> pgevents::Result<T> {
    loop {
        match start().await {
            Err(Error::Database(error)) if crate::faults::explain(&error) => {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            outcome => return outcome,
        }
    }
}

async fn join(listener: &Listener, name: &str) -> pgevents::Result<Consumer<Event<Item>>> {
    let lease = Duration::from_secs(2);
    once_up(async || {
        Item::consumer(listener, name)
            .batch_size(100)
            .lease(lease)
            .await
    })
    .await
}

/// Uses `receive`, and abandons one batch in ten after writing it.
async fn take_batches(listener: &Listener, (name, mut rng): (&str, Rng)) -> Result<()> {
    let mut consumer = join(listener, name).await?;
    loop {
        let (events, tx) = consumer.receive().await?;
        match write_batch(name, &events, tx, rng.u8(..10) > 0).await {
            Ok(()) | Err(Error::LeaseLost) => {}
            Err(Error::Database(error)) if crate::faults::explain(&error) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

async fn write_batch(
    name: &str,
    events: &[Event<Item>],
    mut tx: ConsumerTransaction,
    commit: bool,
) -> pgevents::Result<()> {
    for event in events {
        ledger::record(&mut tx, name, event.change()).await?;
    }
    if commit {
        tx.commit().await?;
    }
    Ok(())
}

/// Uses `run`, and fails one event in a hundred after writing it.
async fn handle_each(listener: &Listener, (name, mut rng): (&str, Rng)) -> Result<()> {
    let mut consumer = join(listener, name).await?;
    consumer
        .run(async move |event, tx| {
            ledger::record(tx, name, event.change()).await?;
            ensure!(rng.u8(..100) > 0, "a planned failure");
            Ok(())
        })
        .await?;
    bail!("its loop ended")
}
