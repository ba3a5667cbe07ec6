//! A panic is never taken for a clean end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use pgevents::{Event, Health, Listener, PgEvent, admin};
use pgevents_tests::{Fixture, Item, next, soon};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

use crate::support::{consumer, finish, id, insert};

#[tokio::test]
async fn a_panic_in_wrapping_an_event_spoils_only_that_event() -> Result<()> {
    let f = Fixture::items().await?;
    let wrap = |event: Event<Item>| match id(&event) {
        2 => panic!("on purpose"),
        id => id,
    };
    let mut consumer = f.listener.consumer("c").table(wrap).await?;
    insert(&f, 1, 3).await?;
    let mut handled = Vec::new();
    let running = consumer.run(async |id, _| {
        handled.push(id);
        anyhow::Ok(())
    });
    finish(&f, running).await?;
    assert_eq!(handled, [1, 3]);
    let letters = admin::dead_letters(&f.pool, "c", 0, 10).await?;
    assert!(
        letters.len() == 1 && letters[0].error.contains("on purpose"),
        "{letters:?}"
    );
    Ok(())
}

/// A pool whose callbacks panic once the flag is set.
async fn fragile_pool(f: &Fixture) -> Result<(PgPool, Arc<AtomicBool>)> {
    let broken = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&broken);
    let check = move || assert!(!flag.load(Ordering::Relaxed), "on purpose");
    let check_too = check.clone();
    let pool = PgPoolOptions::new()
        .after_connect(move |_, _| {
            check();
            Box::pin(async { Ok(()) })
        })
        .before_acquire(move |_, _| {
            check_too();
            Box::pin(async { Ok(true) })
        })
        .connect_with(f.db.options().application_name("fragile"));
    Ok((pool.await?, broken))
}

#[track_caller]
fn assert_panicked<T: std::fmt::Debug>(outcome: pgevents::Result<T>) {
    let said = outcome.as_ref().map_err(ToString::to_string);
    assert!(
        said.is_err_and(|said| said.contains("panicked: on purpose")),
        "{outcome:?}"
    );
}

#[tokio::test]
async fn a_panic_in_a_readers_own_task_is_its_error() -> Result<()> {
    let f = Fixture::items().await?;
    let (pool, broken) = fragile_pool(&f).await?;
    let listener = Listener::builder().without_cleanup().connect(&pool).await?;
    let mut consumer = consumer(&listener).await?;
    let mut live = Item::events(&listener).await?;
    insert(&f, 1, 2).await?;
    let position = next(&mut live).await??.position();
    let mut behind = Item::events(&listener).after(position).await?;

    broken.store(true, Ordering::Relaxed);
    assert_panicked(soon(consumer.run(async |_, _| anyhow::Ok(()))).await?);
    assert_panicked(next(&mut behind).await?);
    broken.store(false, Ordering::Relaxed);
    assert_eq!(id(&next(&mut behind).await??), 2);
    Ok(())
}

#[tokio::test]
async fn a_panic_in_the_listeners_task_ends_its_readers_with_the_error() -> Result<()> {
    let f = Fixture::items().await?;
    let (pool, broken) = fragile_pool(&f).await?;
    let quick = Duration::from_millis(10);
    let settings = Listener::builder().without_cleanup().backoff(quick, quick);
    let listener = settings.connect(&pool).await?;
    let mut consumer = consumer(&listener).await?;
    let mut items = Item::events(&listener).await?;

    broken.store(true, Ordering::Relaxed);
    f.sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
         WHERE datname = current_database() AND application_name = 'fragile'",
    )
    .await?;
    assert_panicked(next(&mut items).await?);
    assert!(soon(items.next()).await?.is_none());
    broken.store(false, Ordering::Relaxed);
    assert_panicked(soon(consumer.run(async |_, _| anyhow::Ok(()))).await?);
    soon(listener.close()).await?;
    let health = listener.health().borrow().clone();
    assert!(matches!(health, Health::Failed(_)), "{health:?}");
    Ok(())
}
