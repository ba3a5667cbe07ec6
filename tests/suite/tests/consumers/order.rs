//! The queue's order rule, under seeded random use of the SQL interface.

use anyhow::Result;
use fastrand::Rng;
use pgevents_tests::Fixture;

use crate::ledger;
use crate::support::{Received, ack, nack, packed, receive, stats};

/// Applies a batch's events to the ledger, failing some, and acknowledges it.
async fn handle(f: &Fixture, batch: &[Received], rng: &mut Rng) -> Result<()> {
    let mut tx = f.pool.begin().await?;
    let mut held = Vec::new();
    for event in batch {
        if held.contains(&event.id) {
            continue;
        }
        if rng.u8(..6) == 0 {
            held.extend(nack(&mut *tx, event, true).await?);
        } else {
            ledger::apply(&mut tx, &event.event).await?;
        }
    }
    ack(&mut *tx, batch).await?;
    Ok(tx.commit().await?)
}

/// Retries wait a day, so they fall due only when this says so.
async fn ripen(f: &Fixture) -> Result<()> {
    f.sql("UPDATE pgevents.queue SET due = now() WHERE due IS NOT NULL")
        .await
}

async fn keeps_order(f: Fixture, seed: u64, partitions: &[u32]) -> Result<()> {
    let f = ledger::added(f).await?;
    let mut rng = Rng::with_seed(seed);
    let subscribe = async |partitions: u32| {
        f.sql(&format!("SELECT pgevents.subscribe('c', 'public.items', max_attempts => 1000, retry_delay => '1 day', partitions => {partitions})")).await
    };
    subscribe(partitions[0]).await?;
    let mut out: Vec<Vec<Received>> = Vec::new();
    for step in 0.. {
        let writing = step < 500;
        match rng.u8(..20) {
            0..5 if writing => f.sql(&ledger::random_write(&mut rng)).await?,
            5 if writing => subscribe(partitions[rng.usize(..partitions.len())]).await?,
            6 | 7 => ripen(&f).await?,
            8 if !out.is_empty() => {
                // Its worker dies.
                let batch = out.swap_remove(rng.usize(..out.len()))[0].batch;
                f.sql(&format!(
                    "SELECT pgevents.extend_lease('c', '{batch}', '0')"
                ))
                .await?;
            }
            9..15 if !out.is_empty() => {
                let batch = out.swap_remove(rng.usize(..out.len()));
                handle(&f, &batch, &mut rng).await?;
            }
            _ => out.extend(
                Some(receive(&f.pool, rng.i32(1..12)).await?).filter(|batch| !batch.is_empty()),
            ),
        }
        if !writing && out.is_empty() && stats(&f, "c").await?.pending == 0 {
            break;
        }
        assert!(step < 5000, "the queue is stuck with seed {seed}");
    }
    ledger::assert_exact(&f).await
}

#[tokio::test]
async fn retries_keep_each_keys_order() -> Result<()> {
    keeps_order(Fixture::items().await?, 1, &[1]).await
}

#[tokio::test]
async fn partitions_keep_each_keys_order() -> Result<()> {
    keeps_order(Fixture::items().await?, 2, &[4]).await
}

#[tokio::test]
async fn packs_and_a_changing_number_of_partitions_keep_each_keys_order() -> Result<()> {
    keeps_order(packed().await?, 3, &[1, 2, 7]).await
}

#[tokio::test]
async fn a_nack_holds_back_a_chain_of_keys_and_all_from_a_truncation_on() -> Result<()> {
    let f = Fixture::items().await?;
    f.sql(
        "SELECT pgevents.subscribe('c', 'public.items');
         INSERT INTO items VALUES (1), (2); UPDATE items SET id = 3 WHERE id = 1; DELETE FROM items WHERE id = 2;
         DELETE FROM items WHERE id = 3; TRUNCATE items; INSERT INTO items VALUES (4)",
    )
    .await?;
    let batch = receive(&f.pool, 10).await?;
    assert_eq!(
        nack(&f.pool, &batch[0], true).await?,
        [2, 4, 5, 6].map(|index| batch[index].id)
    );
    Ok(())
}

#[tokio::test]
async fn the_retry_delay_doubles_up_to_an_hour() -> Result<()> {
    let f = Fixture::items().await?;
    f.sql("SELECT pgevents.subscribe('c', 'public.items', retry_delay => '20 minutes'); INSERT INTO items VALUES (1)").await?;
    for (attempt, minutes) in [(1, 20), (2, 40), (3, 60), (4, 60)] {
        let batch = receive(&f.pool, 1).await?;
        assert_eq!(batch[0].attempt, attempt);
        nack(&f.pool, &batch[0], true).await?;
        ack(&f.pool, &batch).await?;
        assert!(receive(&f.pool, 1).await?.is_empty());
        let wait =
            "SELECT ceil(date_part('epoch', due - now()) / 600)::integer * 10 FROM pgevents.queue";
        assert_eq!(f.scalar::<i32>(wait).await?, minutes);
        ripen(&f).await?;
    }
    Ok(())
}
