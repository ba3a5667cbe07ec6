//! The table in which changes are written down, apart from pgevents.

use anyhow::{Result, ensure};
use futures::{Stream, TryStreamExt};
use pgevents::Change;
use pgevents_tests::{Item, Replay};
use sqlx::{PgConnection, PgPool};

/// The name under which a plain trigger records every change.
pub const TRIGGER: &str = "trigger";

type Row = (i64, Option<i64>, Option<i64>, Option<i64>, Option<i64>);

pub async fn record(
    tx: &mut PgConnection,
    reader: &str,
    change: &Change<Item>,
) -> sqlx::Result<()> {
    let (old, new) = match change {
        Change::Insert(new) => (None, Some(new)),
        Change::Update { old, new } => (Some(old), Some(new)),
        Change::Delete(old) => (Some(old), None),
        _ => (None, None),
    };
    let sql = "INSERT INTO ledger (reader, old_id, old_value, new_id, new_value) VALUES ($1, $2, $3, $4, $5)";
    let mut query = sqlx::query(sql).bind(reader);
    for row in [old, new] {
        query = query
            .bind(row.map(|row| row.id))
            .bind(row.map(|row| row.value));
    }
    query.execute(tx).await.map(drop)
}

/// A reader's changes with `seq > last`, and their numbers.
pub fn read<'a>(
    pool: &'a PgPool,
    reader: &'a str,
    last: i64,
) -> impl Stream<Item = sqlx::Result<(i64, Change<Item>)>> + Unpin + 'a {
    let sql = "SELECT seq, old_id, old_value, new_id, new_value FROM ledger WHERE reader = $1 AND seq > $2 ORDER BY seq";
    let rows = sqlx::query_as::<_, Row>(sql)
        .bind(reader)
        .bind(last)
        .fetch(pool);
    rows.map_ok(|(seq, old_id, old_value, new_id, new_value)| {
        let item = |(id, value)| Item { id, value };
        let change = match (
            old_id.zip(old_value).map(item),
            new_id.zip(new_value).map(item),
        ) {
            (None, Some(new)) => Change::Insert(new),
            (Some(old), Some(new)) => Change::Update { old, new },
            (Some(old), None) => Change::Delete(old),
            (None, None) => Change::Truncate,
        };
        (seq, change)
    })
}

/// The table as it is, and how many changes made it so.
pub struct Truth {
    pub table: Replay,
    pub changes: u64,
}

impl Truth {
    pub async fn read(pool: &PgPool) -> Result<Self> {
        let count = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM ledger WHERE reader = $1");
        Ok(Self {
            table: Replay::of_table(pool).await?,
            changes: count.bind(TRIGGER).fetch_one(pool).await?.try_into()?,
        })
    }

    pub fn check_rows(&self, replay: &Replay) -> Result<()> {
        ensure!(
            *replay == self.table,
            "it has {replay:?}, but the table is {:?}",
            self.table
        );
        Ok(())
    }

    /// A replay alone would overlook a row whose insert and delete were both lost.
    pub fn check(&self, replay: &Replay, changes: u64) -> Result<()> {
        ensure!(
            changes == self.changes,
            "it got {changes} of {} changes",
            self.changes
        );
        self.check_rows(replay)
    }

    pub async fn check_consumer(&self, pool: &PgPool, name: &str) -> Result<()> {
        let (mut replay, mut changes) = (Replay::default(), 0);
        let mut handled = read(pool, name, 0);
        while let Some((_, change)) = handled.try_next().await? {
            replay.apply(&change)?;
            changes += 1;
        }
        self.check(&replay, changes)
    }
}
