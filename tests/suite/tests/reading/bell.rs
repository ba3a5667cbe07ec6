//! The doorbell: writers ring for a sleeping listener, and for no other.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use pgevents::{ListenerBuilder, PgEvent};
use pgevents_testdb::{Database, Login, Server};
use pgevents_tests::{eventually, soon};
use sqlx::postgres::PgListener;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::meter::{self, POLL};
use crate::support::*;

fn sleepy() -> ListenerBuilder {
    settings().poll_interval(Duration::from_secs(3600))
}

/// The payloads of the notifications that are sent while `work` runs.
async fn rings(db: &Login, work: impl Future<Output = Result<()>>) -> Result<Vec<String>> {
    let mut ear = PgListener::connect(db.url()).await?;
    ear.listen("pgevents").await?;
    work.await?;
    db.execute("NOTIFY pgevents, 'end'").await?;
    let mut heard = Vec::new();
    loop {
        match soon(ear.recv()).await??.payload() {
            "end" => return Ok(heard),
            payload => heard.push(payload.to_owned()),
        }
    }
}

/// Without the bell, each event would wait for the poll that renews the locks.
async fn is_woken_by_the_bell(db: &Database, items: &mut Items) -> Result<()> {
    const WRITES: i64 = 30;
    let counts = async || {
        tokio::try_join!(
            meter::calls(db, POLL),
            meter::calls(db, "pgevents_internal.arm_bell(")
        )
    };
    let before = counts().await?;
    for id in 1..=WRITES {
        // Slow enough that the listener stays asleep between them.
        db.execute(&format!(
            "SELECT pg_sleep(0.03); INSERT INTO items VALUES ({id})"
        ))
        .await?;
        expect(items, [id]).await?;
    }
    let after = counts().await?;
    let (polls, renewals) = (after.0 - before.0, after.1 - before.1);
    assert!(
        before.1 > 0 && renewals < WRITES * 2 / 3,
        "{renewals} renewals"
    );
    assert!(polls <= WRITES * 3, "{polls} polls");
    Ok(())
}

#[tokio::test]
async fn the_bell_wakes_a_listener() -> Result<()> {
    let db = meter::database().await?;
    let (_listener, mut items) = follow(&db, sleepy()).await?;
    is_woken_by_the_bell(&db, &mut items).await
}

#[tokio::test]
async fn the_bell_wakes_a_listener_that_sleeps_under_the_locks_of_another() -> Result<()> {
    let db = meter::database().await?;
    // Another listener's locks, for every slot that this test can reach.
    let mut other = db.connect().await?;
    let locks = "SELECT pg_advisory_lock(pgevents.bell_key(id, now() + n * interval '1 second'))
                 FROM pgevents.streams, generate_series(-4, 200) n WHERE name = 'public.items'";
    run(&mut other, locks).await?;
    let (_listener, mut items) = follow(&db, sleepy()).await?;
    is_woken_by_the_bell(&db, &mut items).await
}

#[tokio::test]
async fn a_listener_that_gives_up_locks_rings_for_those_who_sleep_under_them() -> Result<()> {
    let db = database().await?;
    let (listener, items) = follow(&db, sleepy()).await?;
    let _packs = Pack::events(&listener).await?;
    let heard = rings(&db, async {
        drop(items);
        Ok(Pack::events(&listener).await.map(drop)?)
    });
    assert_eq!(heard.await?, ["0"]);
    let heard = rings(&db, soon(listener.close()));
    assert_eq!(heard.await?, ["0"]);
    Ok(())
}

#[tokio::test]
async fn writers_do_not_ring_for_a_table_that_no_one_reads() -> Result<()> {
    let db = database().await?;
    let listener = listen(&db, settings()).await?;
    let _packs = Pack::events(&listener).await?;
    // A writer that is held up for a second does ring.
    assert!(rings(&db, commit_each(&db, 1..=200)).await?.len() < 5);
    Ok(())
}

#[tokio::test]
async fn where_writers_cannot_ring_events_arrive_by_polling() -> Result<()> {
    let server = Server::builder()
        .setting("max_prepared_transactions", 2)
        .start()?;
    let db = prepare(server.database().await?).await?;
    let (_listener, mut items) = follow(&db, settings()).await?;
    db.execute("BEGIN; INSERT INTO items VALUES (1); PREPARE TRANSACTION 'a'")
        .await?;
    insert(&db, 2..=2).await?;
    expect(&mut items, [2]).await?;
    db.execute("COMMIT PREPARED 'a'").await?;
    expect(&mut items, [1]).await
}

/// A listener in another process.
struct Process {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Process {
    async fn start(db: &Login) -> Result<Self> {
        let mut child = Command::new(env!("CARGO_BIN_EXE_listen"))
            .env("DATABASE_URL", db.url())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let lines = BufReader::new(child.stdout.take().context("no output")?).lines();
        let mut process = Self { child, lines };
        assert_eq!(process.line().await?, "ready");
        Ok(process)
    }

    async fn line(&mut self) -> Result<String> {
        soon(self.lines.next_line()).await??.context("it ended")
    }

    fn signal(&self, name: &str) -> Result<()> {
        signal(name, self.child.id().context("it ended")?)
    }
}

#[tokio::test]
async fn writers_stop_ringing_for_a_stopped_process_which_later_catches_up() -> Result<()> {
    let db = database().await?;
    let mut process = Process::start(&db).await?;
    assert_eq!(rings(&db, insert(&db, 0..=0)).await?.len(), 1);
    process.signal("STOP")?;

    let mut written = 1;
    eventually(async || {
        let firsts = (written..).step_by(5).take(16);
        let writers = try_join_all(firsts.map(|first| commit_each(&db, first..=first + 4)));
        written += 80;
        let heard = rings(&db, async { writers.await.map(drop) }).await?;
        Ok(heard.is_empty())
    })
    .await?;
    assert_eq!(lockers(&db).await?, 1);

    process.signal("CONT")?;
    let mut ids = Vec::new();
    for _ in 0..written {
        ids.push(process.line().await?.parse::<i64>()?);
    }
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(0..written));
    Ok(())
}

#[tokio::test]
async fn ten_idle_processes_make_a_query_a_second_each_and_all_hear_a_write() -> Result<()> {
    let db = meter::database().await?;
    let mut processes = try_join_all((0..10).map(|_| Process::start(&db))).await?;
    let polled =
        async |count| eventually(async || Ok(meter::calls(&db, POLL).await? >= count)).await;
    polled(meter::calls(&db, POLL).await? + 10).await?;

    let (start, before) = (Instant::now(), meter::queries(&db).await?);
    polled(meter::calls(&db, POLL).await? + 30).await?;
    let queries = meter::queries(&db).await? - before;
    let allowed = 10 * (i64::try_from(start.elapsed().as_secs())? + 2);
    assert!(queries <= allowed, "{queries} queries, not {allowed}");

    insert(&db, 1..=1).await?;
    for process in &mut processes {
        assert_eq!(process.line().await?, "1");
    }
    Ok(())
}
