//! A table that was rewritten looks empty to a snapshot from before the rewrite. A reader that
//! waited for the rewrite's lock has such a snapshot, and must skip nothing.

use anyhow::Result;
use pgevents::{Event, Listener, PgEvent};
use pgevents_testdb::{Database, Proxy};
use pgevents_tests::{
    EACH_KIND, Item, Received, ack, begin, consume, eventually, installed, nack, receive,
    receive_all, run, scalar, sqlstate, summaries, take, texts,
};
use sqlx::{PgConnection, PgPool};
use tokio::sync::Notify;

/// Conditions on `pg_stat_activity` that pick the reader's session.
const ANY_READER: &str = "true";
const NOT_THE_POLLER: &str = "query NOT LIKE '%pgevents.poll(%'";

/// Runs `reader`. Once its `session` waits for the lock that `locker` holds, or it has finished
/// without, `locker` runs `rewrite` and commits.
async fn rewriting<T>(
    pool: &PgPool,
    mut locker: PgConnection,
    rewrite: &str,
    session: &str,
    reader: impl Future<Output = T>,
) -> Result<T> {
    let waits = format!(
        "SELECT EXISTS (SELECT FROM pg_stat_activity
                        WHERE datname = current_database() AND wait_event = 'relation' AND {session})"
    );
    let finished = Notify::new();
    let read = async {
        let outcome = reader.await;
        finished.notify_one();
        Ok(outcome)
    };
    let rewrite = async {
        tokio::select! {
            waiting = eventually(async || scalar(pool, &waits).await) => waiting?,
            () = finished.notified() => {}
        }
        run(&mut locker, &format!("{rewrite}; COMMIT")).await
    };
    Ok(tokio::try_join!(read, rewrite)?.0)
}

/// Takes and acknowledges one batch, in a transaction whose snapshot comes first.
async fn receive_at(db: &Database, isolation: &str) -> Result<Vec<Received>> {
    let first = format!("SET TRANSACTION ISOLATION LEVEL {isolation}; SELECT 1");
    let mut session = begin(db, &first).await?;
    let batch = receive(&mut session, "c", 10).await?;
    if !batch.is_empty() {
        ack(&mut session, "c", &batch).await?;
    }
    run(&mut session, "COMMIT").await?;
    Ok(batch)
}

/// What the consumer has done with the first of its three events.
#[derive(Clone, Copy, Debug)]
enum First {
    Unread,
    /// This leaves its cursor amid a window.
    Acknowledged,
    Failed,
}

/// Writes three events, and returns those that the consumer has acknowledged.
async fn add_work(pool: &PgPool, first: First) -> Result<Vec<Received>> {
    let writes = "INSERT INTO items VALUES (1); UPDATE items SET value = 1; DELETE FROM items";
    run(pool, writes).await?;
    if let First::Unread = first {
        return Ok(Vec::new());
    }
    let batch = receive(pool, "c", 1).await?;
    if let First::Failed = first {
        nack(pool, "c", &batch[0], true).await?;
        return ack(pool, "c", &batch).await.map(|()| Vec::new());
    }
    ack(pool, "c", &batch).await.map(|()| batch)
}

async fn receive_skips_nothing(isolation: &str, may_fail: bool) -> Result<()> {
    let (db, mut pool) = installed().await?;
    run(&pool, EACH_KIND).await?;
    let tables = "SELECT oid::regclass::text FROM pg_class
                  WHERE relnamespace = 'pgevents'::regnamespace AND relkind = 'r' ORDER BY 1";
    for table in texts(&pool, tables).await? {
        // A column with a volatile default makes PostgreSQL rewrite any table.
        let rewrite = format!(
            "ALTER TABLE {table} ADD filler float8 DEFAULT random(); ALTER TABLE {table} DROP filler"
        );
        for first in [First::Unread, First::Acknowledged, First::Failed] {
            let mut events = add_work(&pool, first).await?;
            let locker = begin(&db, &format!("LOCK TABLE {table}")).await?;
            match rewriting(
                &pool,
                locker,
                &rewrite,
                ANY_READER,
                receive_at(&db, isolation),
            )
            .await?
            {
                Ok(batch) => events.extend(batch),
                failure if may_fail => assert_eq!(sqlstate(failure)?, "40001", "{table}"),
                Err(error) => return Err(error.context(table)),
            }
            // On PostgreSQL 18 a session's cached plans can miss the column that came and went.
            pool = db.pool().await?;
            events.extend(receive_all(&pool, "c").await?);
            let expected = ["insert 1", "update 1", "delete 1"];
            assert_eq!(summaries(&events), expected, "{table}, {first:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn receive_skips_nothing_when_any_of_our_tables_is_rewritten() -> Result<()> {
    receive_skips_nothing("READ COMMITTED", false).await
}

#[tokio::test]
async fn receive_at_repeatable_read_may_fail_but_skips_nothing() -> Result<()> {
    receive_skips_nothing("REPEATABLE READ", true).await
}

/// Commits row 1 while the listener is cut off, lets it meet the lock of `set_unlogged`, and
/// commits row 2 with the rewrite. `first_event` reads the first that arrives. Row 0 is there to
/// leave the consumer `rust` amid a window.
async fn set_unlogged_loses_nothing<R>(
    session: &str,
    open: impl AsyncFnOnce(&Listener) -> Result<R>,
    first_event: impl AsyncFnOnce(&mut R) -> Result<Event<Item>>,
) -> Result<()> {
    let (db, pool) = installed().await?;
    run(&pool, EACH_KIND).await?;
    run(&pool, "SELECT pgevents.subscribe('rust', 'public.items')").await?;
    let proxy = Proxy::start(&db)?;
    let builder = Listener::builder().without_cleanup();
    let listener = builder.connect(&proxy.pool().await?).await?;
    let mut reader = open(&listener).await?;

    proxy.freeze();
    run(&pool, "INSERT INTO items VALUES (0), (1)").await?;
    ack(&pool, "rust", &receive(&pool, "rust", 1).await?).await?;
    let locker = begin(&db, "LOCK TABLE pgevents.outbox").await?;
    proxy.thaw();
    let rewrite = "SELECT pgevents.set_unlogged(true); INSERT INTO items VALUES (2)";
    let first = rewriting(&pool, locker, rewrite, session, first_event(&mut reader)).await??;
    assert_eq!(first.row(), Some(&Item { id: 1, value: 0 }));
    Ok(())
}

#[tokio::test]
async fn a_stream_loses_nothing_to_set_unlogged() -> Result<()> {
    set_unlogged_loses_nothing(
        ANY_READER,
        async |listener| {
            let after_zero =
                Item::events(listener).filter(|event| event.row().is_some_and(|row| row.id > 0));
            Ok(after_zero.await?)
        },
        async |stream| Ok(take(stream, 1).await?.remove(0)),
    )
    .await
}

#[tokio::test]
async fn a_consumer_loses_nothing_to_set_unlogged() -> Result<()> {
    set_unlogged_loses_nothing(
        NOT_THE_POLLER,
        async |listener| Ok(Item::consumer(listener, "rust").await?),
        async |consumer| Ok(consume(consumer, 1).await?.remove(0)),
    )
    .await
}
