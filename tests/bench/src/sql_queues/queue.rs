//! The calls of each queue that is written in SQL. The queue is named `q` and its consumer `c`.

use std::ops::RangeInclusive;

use anyhow::Result;
use serde::Serialize;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

pub const BATCH: i32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Queue {
    Pgevents,
    Pgque,
    Pgmq,
}

impl Queue {
    pub fn create(self) -> &'static str {
        match self {
            Self::Pgevents => {
                "SELECT pgevents.create_topic('q'); SELECT pgevents.subscribe('c', 'q')"
            }
            Self::Pgque => "SELECT pgque.create_queue('q'); SELECT pgque.subscribe('q', 'c')",
            Self::Pgmq => "SELECT pgmq.create('q')",
        }
    }

    /// Sends rows of the table `payloads`, so that the time is not that of parsing JSON.
    pub async fn send_batch(
        self,
        connection: &mut PgConnection,
        ids: RangeInclusive<i64>,
    ) -> Result<()> {
        let payloads = "ARRAY(SELECT payload FROM payloads WHERE id BETWEEN $1 AND $2)";
        let sql = match self {
            Self::Pgevents => format!("SELECT pgevents.send_batch('q', 'k', {payloads})"),
            Self::Pgque => format!("SELECT pgque.send_batch('q', 'k', {payloads}) IS NULL"),
            Self::Pgmq => format!("SELECT count(*) FROM pgmq.send_batch('q', {payloads})"),
        };
        let query = sqlx::query(AssertSqlSafe(sql))
            .bind(ids.start())
            .bind(ids.end());
        query.execute(connection).await?;
        Ok(())
    }

    /// PgQue's batch is whatever was sent between two ticks.
    pub async fn end_batch(self, connection: &mut PgConnection) -> Result<()> {
        if self == Self::Pgque {
            connection.execute("SELECT pgque.force_tick('q')").await?;
            connection.execute("SELECT pgque.ticker('q')").await?;
        }
        Ok(())
    }

    /// Receives and acknowledges a batch in one transaction, and returns its events as JSON.
    pub async fn receive_and_ack(self, connection: &mut PgConnection) -> Result<Vec<String>> {
        let receive = match self {
            Self::Pgevents => "SELECT batch::text, event::text FROM pgevents.receive('c', $1)",
            Self::Pgque => "SELECT batch_id::text, payload FROM pgque.receive('q', 'c', $1)",
            Self::Pgmq => "SELECT msg_id::text, message::text FROM pgmq.read('q', 30, $1)",
        };
        let mut transaction = connection.begin().await?;
        let query = sqlx::query_as(receive).bind(BATCH);
        let rows: Vec<(String, String)> = query.fetch_all(&mut *transaction).await?;
        let (receipts, events): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        if let Some(batch) = receipts.first() {
            let ack = match self {
                Self::Pgevents => sqlx::query("SELECT pgevents.ack('c', $1::uuid)").bind(batch),
                Self::Pgque => sqlx::query("SELECT pgque.ack($1::bigint)").bind(batch),
                Self::Pgmq => {
                    let sql = "SELECT count(*) FROM pgmq.delete('q', $1::bigint[])";
                    sqlx::query(sql).bind(&receipts)
                }
            };
            ack.execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        Ok(events)
    }

    /// The JSON pointer to a message's id, within what `receive_and_ack` returns.
    pub fn message_id(self) -> &'static str {
        match self {
            Self::Pgevents => "/payload/order_id",
            Self::Pgque | Self::Pgmq => "/order_id",
        }
    }
}
