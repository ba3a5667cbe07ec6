//! The cursor against random histories: each committed event once, whatever the page sizes.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use fastrand::Rng;
use pgevents::PgEvent;
use pgevents_testdb::Database;
use pgevents_tests::take;
use sqlx::{PgConnection, PgPool};

use crate::support::*;

/// Writers whose transactions overlap.
struct Writers {
    connections: Vec<PgConnection>,
    next_id: i64,
}

impl Writers {
    async fn new(db: &Database) -> Result<Self> {
        let mut connections = Vec::new();
        for _ in 0..4 {
            connections.push(begin(db, "").await?);
        }
        Ok(Self {
            connections,
            next_id: 1,
        })
    }

    async fn step(&mut self, rng: &mut Rng) -> Result<()> {
        let (table, count) = match rng.u8(..10) {
            0..3 => return self.any(rng, "COMMIT AND CHAIN").await,
            3 => return self.any(rng, "ROLLBACK AND CHAIN").await,
            4..7 => ("items", rng.i64(1..6)),
            7..9 => ("packs", rng.i64(1..10)),
            _ => ("packs", rng.i64(60..140)),
        };
        let first = self.next_id;
        self.next_id += count;
        let sql = format!(
            "INSERT INTO {table} SELECT generate_series({first}, {})",
            self.next_id - 1
        );
        self.any(rng, &sql).await
    }

    async fn any(&mut self, rng: &mut Rng, sql: &str) -> Result<()> {
        run(&mut self.connections[rng.usize(..4)], sql).await
    }

    async fn commit(&mut self) -> Result<()> {
        for connection in &mut self.connections {
            run(connection, "COMMIT AND CHAIN").await?;
        }
        Ok(())
    }
}

/// A client of `pgevents.read_page`, which checks each page against the outbox.
#[derive(Default)]
struct Reader {
    streams: Vec<i32>,
    epoch: Option<String>,
    done: Option<String>,
    upto: Option<String>,
    after: i64,
    /// The numbers of the events that were committed when the window opened, and of those passed.
    due: BTreeSet<i64>,
    passed: BTreeSet<i64>,
}

impl Reader {
    async fn page(&mut self, pool: &PgPool, rng: &mut Rng) -> Result<()> {
        if self.upto.is_none() {
            let all = "SELECT generate_series(seq, seq + n - 1) FROM pgevents.outbox WHERE stream = ANY ($1)";
            let all: Vec<i64> = sqlx::query_scalar(all)
                .bind(&self.streams)
                .fetch_all(pool)
                .await?;
            self.due = BTreeSet::from_iter(all);
        }
        let max_events = [1, 2, 7, 63, 64, 65, 500][rng.usize(..7)];
        let (epoch, upto, last, complete, events): (String, String, Option<i64>, bool, Vec<i64>) = sqlx::query_as(
            "SELECT epoch, target_snapshot, last_seq, complete, ARRAY(
                 SELECT e FROM pgevents.outbox,
                     pgevents_internal.entry_header(seq, xid, at, stream, shape, n, op) head,
                     generate_series(1, length((page).heads), length(head)) i, generate_series(seq, seq + n - 1) e
                 WHERE substr((page).heads, i, length(head)) = head AND e > $5 AND e <= last_seq)
             FROM pgevents.read_page($1, $2, $3::pg_snapshot, $4::pg_snapshot, $5, $6, $7)",
        )
        .bind(&self.streams)
        .bind(&self.epoch)
        .bind(&self.done)
        .bind(&self.upto)
        .bind(self.after)
        .bind(max_events)
        .bind([1, 40, 1 << 20][rng.usize(..3)])
        .fetch_one(pool)
        .await?;

        assert!(events.len() <= usize::try_from(max_events)?);
        assert!(complete || !events.is_empty(), "no progress");
        for event in events {
            assert!(self.passed.insert(event), "{event} came twice");
        }
        if self.epoch.replace(epoch).is_none() {
            self.passed = self.due.clone();
        }
        if complete {
            assert_eq!(self.passed, self.due);
            (self.done, self.upto, self.after) = (Some(upto), None, 0);
        } else {
            (self.upto, self.after) = (Some(upto), last.context("no last event")?);
        }
        Ok(())
    }
}

#[tokio::test]
async fn pages_of_any_size_cover_each_window_exactly() -> Result<()> {
    let db = database().await?;
    let (pool, mut writers) = (db.pool().await?, Writers::new(&db).await?);
    let ids: Vec<i32> = scalar(
        &db,
        "SELECT array_agg(id ORDER BY id) FROM pgevents.streams",
    )
    .await?;
    for (seed, streams) in (0..9).zip([&ids[..], &ids[..1], &ids[1..]].into_iter().cycle()) {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let mut reader = Reader {
            streams: streams.to_vec(),
            ..Reader::default()
        };
        for _ in 0..40 {
            for _ in 0..rng.u8(..5) {
                writers.step(&mut rng).await?;
            }
            reader.page(&pool, &mut rng).await?;
        }
        while reader.upto.is_some() {
            reader.page(&pool, &mut rng).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn streams_with_any_buffer_get_each_committed_row_once() -> Result<()> {
    let db = database().await?;
    let mut writers = Writers::new(&db).await?;
    for (seed, buffer) in (0..).zip([3, 17, 64, 1000]) {
        let mut rng = Rng::with_seed(seed);
        let (listener, mut items) = follow(&db, settings().buffer(buffer)).await?;
        let mut packs = Pack::events(&listener).await?;
        let first = writers.next_id;
        for _ in 0..80 {
            writers.step(&mut rng).await?;
        }
        writers.commit().await?;

        let rows = async |table: &str| {
            let sql = format!("SELECT array_agg(id ORDER BY id) FROM {table} WHERE id >= {first}");
            scalar::<Vec<i64>>(&db, &sql).await
        };
        let (item_ids, pack_ids) = (rows("items").await?, rows("packs").await?);
        let events = take(&mut items, item_ids.len()).await?;
        let ids = BTreeSet::from_iter(events.iter().filter_map(|event| Some(event.row()?.id)));
        assert_eq!(Vec::from_iter(ids), item_ids, "seed {seed}");
        let events = take(&mut packs, pack_ids.len()).await?;
        let ids = BTreeSet::from_iter(events.iter().filter_map(|event| Some(event.row()?.id)));
        assert_eq!(Vec::from_iter(ids), pack_ids, "seed {seed}");
    }
    Ok(())
}
