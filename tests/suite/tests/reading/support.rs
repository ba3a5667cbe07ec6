//! Databases, listeners and writes that these tests share.

use std::ops::RangeInclusive;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use pgevents::{Error, Event, EventStream, Listener, ListenerBuilder, PgEvent};
use pgevents_testdb::{Database, Login};
use pgevents_tests::{Item, next, soon, take};
pub use pgevents_tests::{begin, run};
use sqlx::Postgres;

pub type Items = EventStream<Event<Item>>;

/// A second table, whose events share entries.
#[derive(Debug, sqlx::FromRow, PgEvent)]
#[pg_event(table = "packs", packed)]
pub struct Pack {
    pub id: i64,
}

/// Installs pgevents, and watches empty tables of [`Item`]s and [`Pack`]s.
pub async fn prepare(db: Database) -> Result<Database> {
    pgevents_tests::install(&db).await?;
    db.execute(&format!(
        "CREATE TABLE items (id bigint PRIMARY KEY, value bigint NOT NULL DEFAULT 0); {};
         CREATE TABLE packs (id bigint); {}",
        Item::TRIGGER_SQL,
        Pack::TRIGGER_SQL
    ))
    .await?;
    Ok(db)
}

pub async fn database() -> Result<Database> {
    prepare(Database::fresh().await?.unprivileged().await?).await
}

/// Settings that reconnect quickly, and leave cleanup to the test.
pub fn settings() -> ListenerBuilder {
    Listener::builder()
        .backoff(Duration::from_millis(50), Duration::from_millis(200))
        .without_cleanup()
}

pub async fn listen(login: &Login, settings: ListenerBuilder) -> Result<Listener> {
    Ok(settings.connect(&login.pool().await?).await?)
}

pub async fn follow(login: &Login, settings: ListenerBuilder) -> Result<(Listener, Items)> {
    let listener = listen(login, settings).await?;
    let items = Item::events(&listener).await?;
    Ok((listener, items))
}

/// Returns once the listener has handed its streams all that is committed.
pub async fn settle(listener: &Listener) -> Result<()> {
    Ok(soon(Item::events(listener)).await?.map(drop)?)
}

/// Causes a fault, and waits until the listener reports it.
pub async fn knock_down(
    listener: &Listener,
    fault: impl Future<Output = Result<()>>,
) -> Result<()> {
    let mut health = listener.health();
    let down = async {
        Ok(soon(health.wait_for(|health| !health.is_up()))
            .await?
            .map(drop)?)
    };
    tokio::try_join!(down, fault).map(drop)
}

pub async fn scalar<T>(login: &Login, sql: &str) -> Result<T>
where
    T: for<'r> sqlx::Decode<'r, Postgres> + sqlx::Type<Postgres> + Send + Unpin,
{
    pgevents_tests::scalar(&mut login.connect().await?, sql).await
}

/// Inserts items in one transaction.
pub async fn insert(login: &Login, ids: RangeInclusive<i64>) -> Result<()> {
    let (first, last) = ids.into_inner();
    let sql = format!("INSERT INTO items SELECT generate_series({first}, {last})");
    login.execute(&sql).await
}

/// Inserts items in a transaction each.
pub async fn commit_each(login: &Login, ids: RangeInclusive<i64>) -> Result<()> {
    let (first, last) = ids.into_inner();
    let sql = format!(
        "DO $$ BEGIN FOR i IN {first}..{last} LOOP INSERT INTO items VALUES (i); COMMIT; END LOOP; END $$"
    );
    login.execute(&sql).await
}

/// Cleans up with no retention, and returns how many entries went.
pub async fn sweep(login: &Login) -> Result<i64> {
    let mut total = 0;
    loop {
        match scalar::<i64>(login, "SELECT pgevents.cleanup('0')").await? {
            0 => return Ok(total),
            removed => total += removed,
        }
    }
}

/// The next events must be those of these items.
pub async fn expect(items: &mut Items, ids: impl IntoIterator<Item = i64>) -> Result<()> {
    for id in ids {
        let event = next(items).await?.with_context(|| format!("before {id}"))?;
        let found = event.row().map(|row| row.id);
        ensure!(found == Some(id), "expected {id}: {:?}", event.change());
    }
    Ok(())
}

pub async fn one(items: &mut Items) -> Result<Event<Item>> {
    Ok(take(items, 1).await?.remove(0))
}

/// The next item must be a gap whose reason has these words.
pub async fn expect_gap(items: &mut Items, words: &str) -> Result<()> {
    match next(items).await? {
        Err(Error::Gap { reason, .. }) if reason.contains(words) => Ok(()),
        other => bail!("expected a gap about {words:?}: {other:?}"),
    }
}

/// The backends that hold an advisory lock of their session's in this database.
pub const LOCKERS: &str = "SELECT DISTINCT pid FROM pg_locks
    WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

pub async fn lockers(login: &Login) -> Result<i64> {
    scalar(login, &format!("SELECT count(*) FROM ({LOCKERS}) l")).await
}

/// Signals a process that this test started, or one of its private server's.
pub fn signal(name: &str, pid: impl std::fmt::Display) -> Result<()> {
    let kill = format!("kill -{name} {pid}");
    ensure!(Command::new("sh").args(["-c", &kill]).status()?.success());
    Ok(())
}
