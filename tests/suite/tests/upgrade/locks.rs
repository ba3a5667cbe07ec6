//! An upgrade keeps writers waiting only briefly, whatever keeps the upgrade waiting.

use anyhow::Result;
use pgevents_tests::{assert_refused, begin, eventually, run, scalar, soon};

use crate::v1::{TABLES, V1, send, version};

/// The sessions that wait for a lock, or sleep between two tries at one.
const WAITING: &str = "SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend'
      AND (wait_event_type = 'Lock' OR wait_event = 'PgSleep')";

async fn until_the_upgrade_waits(v1: &V1) -> Result<()> {
    eventually(async || scalar(&v1.pool, &format!("SELECT EXISTS ({WAITING})")).await).await
}

/// SQL that makes one event in each stream.
fn write_everywhere(id: i64) -> String {
    let inserts = TABLES.map(|table| format!("INSERT INTO {table} VALUES ({id});"));
    inserts.concat() + &send(id)
}

/// The events of [`write_everywhere`].
fn written_everywhere(id: i64) -> Vec<String> {
    let mut events = vec![format!("insert {id}"); TABLES.len()];
    events.push(format!("message {id}"));
    events
}

/// An open transaction has run `first`, and so holds a lock that the upgrade needs. Others can
/// write meanwhile, and it can go on to take the locks of every other stream without a deadlock.
async fn writers_go_on_while_the_upgrade_waits_for(first: &str, event: &str) -> Result<()> {
    let v1 = V1::new().await?;
    let mut holder = begin(&v1.db, first).await?;
    let writers = async {
        until_the_upgrade_waits(&v1).await?;
        soon(v1.sql(&write_everywhere(2))).await??;
        until_the_upgrade_waits(&v1).await?;
        run(&mut holder, &(write_everywhere(3) + "COMMIT")).await
    };
    tokio::try_join!(v1.upgrade(), writers)?;

    let expected = [
        vec![event.to_owned()],
        written_everywhere(2),
        written_everywhere(3),
    ];
    assert_eq!(v1.delivered("c").await?, expected.concat());
    Ok(())
}

#[tokio::test]
async fn an_open_write_to_the_first_table_stops_only_the_upgrade() -> Result<()> {
    writers_go_on_while_the_upgrade_waits_for("INSERT INTO items VALUES (1)", "insert 1").await
}

#[tokio::test]
async fn an_open_write_to_a_partition_stops_only_the_upgrade() -> Result<()> {
    writers_go_on_while_the_upgrade_waits_for("INSERT INTO parts_0 VALUES (1)", "insert 1").await
}

#[tokio::test]
async fn an_open_send_stops_only_the_upgrade() -> Result<()> {
    writers_go_on_while_the_upgrade_waits_for(&send(1), "message 1").await
}

/// The open write shuts out any lock that would stop writers. So if the database grows by a
/// second outbox while it is open, the copy was made without one.
#[tokio::test]
async fn the_outbox_is_copied_while_a_write_is_open() -> Result<()> {
    const MESSAGES: usize = 1000;
    const HALF_THEIR_BYTES: i64 = 3_200_000;
    let v1 = V1::new().await?;
    v1.sql(&format!(
        "SELECT pgevents.send('notes', 'note', string_agg(md5(random()::text), ''))
         FROM generate_series(1, {MESSAGES}) message, generate_series(1, 200) GROUP BY message"
    ))
    .await?;
    let size =
        async || scalar::<i64>(&v1.pool, "SELECT pg_database_size(current_database())").await;
    let before = size().await?;

    let mut holder = begin(&v1.db, &write_everywhere(1)).await?;
    let writers = async {
        eventually(async || Ok(size().await? - before > HALF_THEIR_BYTES)).await?;
        soon(v1.sql(&write_everywhere(2))).await??;
        run(&mut holder, "COMMIT").await
    };
    tokio::try_join!(v1.upgrade(), writers)?;

    let expected = [
        vec!["message".to_owned(); MESSAGES],
        written_everywhere(1),
        written_everywhere(2),
    ];
    assert_eq!(v1.delivered("c").await?, expected.concat());
    Ok(())
}

#[tokio::test]
async fn a_writer_whose_snapshot_predates_the_upgrade_is_captured() -> Result<()> {
    let v1 = V1::new().await?;
    let snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1";
    let mut writer = begin(&v1.db, snapshot).await?;
    v1.upgrade().await?;
    run(&mut writer, &(write_everywhere(1) + "COMMIT")).await?;
    assert_eq!(v1.delivered("c").await?, written_everywhere(1));
    Ok(())
}

#[tokio::test]
async fn an_upgrade_that_is_cancelled_leaves_version_1_working() -> Result<()> {
    let v1 = V1::new().await?;
    let mut holder = begin(&v1.db, &write_everywhere(1)).await?;
    let upgrade = async {
        assert_refused(v1.upgrade().await, "canceling statement");
        anyhow::Ok(())
    };
    let cancel = format!("SELECT count(pg_cancel_backend(pid)) > 0 FROM ({WAITING}) waiting");
    tokio::try_join!(
        upgrade,
        eventually(async || scalar(&v1.pool, &cancel).await)
    )?;

    run(&mut holder, "COMMIT").await?;
    assert_eq!(version(&v1.db).await?, 1);
    assert_eq!(v1.delivered("c").await?, written_everywhere(1));
    Ok(())
}
