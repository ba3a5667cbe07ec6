//! Figures, problems and metrics.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use pgevents::{Listener, PgEvent, PgMessage, admin};
use pgevents_testdb::Proxy;
use pgevents_tests::{Fixture, Item, eventually, soon};

use crate::support::{NEVER, Packed, Shipped, consume, consumer, id, insert, packed, stats};

#[tokio::test]
async fn figures_count_events_not_packs() -> Result<()> {
    let f = packed().await?;
    let builder = Packed::consumer(&f.listener, "c");
    let mut consumer = builder.batch_size(10).retry_delay(NEVER).await?;
    let fresh = stats(&f, "c").await?;
    assert_eq!(
        (fresh.pending, fresh.lag, fresh.last_seen),
        (0, Duration::ZERO, None)
    );
    insert(&f, 1, 120).await?;
    Shipped { order: 1 }.send(&f.pool).await?;
    consume(&mut consumer, 10).await?;
    let (events, tx) = soon(consumer.receive()).await??;
    tx.fail(events[0].meta(), "no good").await?;
    insert(&f, 121, 150).await?;

    let stats = stats(&f, "c").await?;
    assert_eq!(
        (
            stats.pending,
            stats.retrying,
            stats.dead_letters,
            stats.partitions
        ),
        (140, 1, 0, 1)
    );
    assert!(
        stats.lag > Duration::ZERO
            && stats.last_seen.is_some()
            && stats.streams == ["public.items"]
    );
    let streams = admin::streams(&f.pool).await?;
    let counts = Vec::from_iter(
        streams
            .iter()
            .map(|stream| (&*stream.name, stream.is_topic, stream.events)),
    );
    assert_eq!(counts, [("orders", true, 1), ("public.items", false, 150)]);
    let bytes: i64 = f
        .scalar("SELECT sum(length(items::text)) FROM items")
        .await?;
    assert_eq!(streams[1].bytes, bytes.unsigned_abs());
    assert!(streams[1].per_second > 0.0 && streams[1].oldest <= Some(events[0].meta().time));
    Ok(())
}

#[tokio::test]
async fn status_names_a_stuck_consumer_dead_letters_and_a_broken_trigger() -> Result<()> {
    let f = Fixture::items().await?;
    let mut consumer = consumer(&f.listener).max_attempts(1).await?;
    let only_problem = async |max_lag| {
        let problems = admin::status_within(&f.pool, max_lag).await?;
        ensure!(problems.len() == 1, "{problems:?}");
        Ok(format!("{}: {}", problems[0].subject, problems[0].problem))
    };
    insert(&f, 1, 1).await?;
    assert_eq!(admin::status(&f.pool).await?, []);
    assert_eq!(admin::status_within(&f.pool, Duration::MAX).await?, []);
    let stuck = only_problem(Duration::ZERO).await?;
    assert!(
        stuck.starts_with("consumer c: it is stuck") && stuck.contains("holds back cleanup"),
        "{stuck}"
    );

    let (events, tx) = soon(consumer.receive()).await??;
    tx.fail(events[0].meta(), "no good").await?;
    assert_eq!(
        only_problem(Duration::ZERO).await?,
        "consumer c: it has 1 dead letter(s)"
    );
    admin::remove_consumer(&f.pool, "c").await?;
    f.sql("ALTER TABLE items DISABLE TRIGGER USER").await?;
    assert!(
        only_problem(NEVER)
            .await?
            .starts_with("stream public.items")
    );
    Ok(())
}

#[tokio::test]
async fn metrics_count_deliveries_retries_dead_letters_and_takeovers() -> Result<()> {
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let f = Fixture::new().await?;
    f.watch::<Item>("CREATE TABLE items (id bigint PRIMARY KEY, value bigint DEFAULT 0)")
        .await?;
    let mut consumer = consumer(&f.listener).max_attempts(2).await?;
    insert(&f, 9, 9).await?;
    f.sql("SELECT FROM pgevents.receive('c', 1, '1 microsecond')")
        .await?;
    consume(&mut consumer, 1).await?;
    f.sql("INSERT INTO items VALUES (1, 0), (2, NULL), (3, 0)")
        .await?;
    let running = consumer.run(async |event, _| {
        if id(&event) == 1 {
            Err("no good")
        } else {
            Ok(())
        }
    });
    let close = async {
        crate::support::settled(&f, "c").await?;
        f.listener.close().await;
        anyhow::Ok(())
    };
    tokio::try_join!(async { Ok(running.await?) }, close)?;

    let mut counts = BTreeMap::new();
    for (key, _, _, value) in recorder.snapshotter().snapshot().into_vec() {
        if key
            .key()
            .labels()
            .any(|label| (label.key(), label.value()) == ("name", "c"))
        {
            let count = match value {
                DebugValue::Counter(count) => count,
                DebugValue::Histogram(samples) => samples.len() as u64,
                DebugValue::Gauge(_) => continue,
            };
            counts.insert(key.key().name().to_owned(), count);
        }
    }
    let expected = [
        ("dead_letters_total", 2),
        ("decode_errors_total", 1),
        ("delivered_total", 4),
        ("gaps_total", 0),
        ("lag_seconds", 3),
        ("retries_total", 1),
        ("takeovers_total", 1),
    ];
    assert_eq!(
        counts,
        expected
            .map(|(name, count)| (format!("pgevents_{name}"), count))
            .into()
    );
    Ok(())
}

#[tokio::test]
async fn every_counter_starts_at_zero() -> Result<()> {
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let f = Fixture::items().await?;
    let _readers = (
        consumer(&f.listener).await?,
        Item::events(&f.listener).await?,
    );
    let metrics = recorder.snapshotter().snapshot().into_vec();
    let zeros = metrics
        .iter()
        .filter(|(.., value)| *value == DebugValue::Counter(0));
    let mut names: Vec<_> = zeros.map(|(key, ..)| key.key().name()).collect();
    names.sort_unstable();
    let expected = "cleanup_errors cleanup_removed dead_letters decode_errors decode_errors \
                    delivered delivered gaps gaps overflows reconnects retries takeovers";
    assert_eq!(
        names,
        Vec::from_iter(
            expected
                .split(' ')
                .map(|name| format!("pgevents_{name}_total"))
        )
    );
    Ok(())
}

#[tokio::test]
async fn up_means_that_every_open_listener_is() -> Result<()> {
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let is_up = || {
        let metrics = recorder.snapshotter().snapshot().into_vec();
        let up = metrics
            .into_iter()
            .find(|(key, ..)| key.key().name() == "pgevents_up");
        up.is_some_and(|(.., value)| value == DebugValue::Gauge(1.0.into()))
    };
    let f = Fixture::new().await?;
    let proxy = Proxy::start(&f.db)?;
    let cut_off = Listener::connect(&f.db.via(proxy.port())?.pool().await?).await?;
    proxy.freeze();
    proxy.reset();
    soon(cut_off.health().wait_for(|health| !health.is_up())).await??;
    let _healthy = Listener::connect(&f.pool).await?;
    assert!(!is_up());

    cut_off.close().await;
    // The listeners of other tests count too, and one may be down for a moment.
    eventually(async || {
        Listener::connect(&f.pool).await?.close().await;
        Ok(is_up())
    })
    .await
}
