//! The consumers that use the SQL interface. They run as the role that has only grants.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use uuid::Uuid;

use super::ledger::{Change, Delivery};
use super::{Reader, Shop, Stream};

const LONG_LEASE: &str = "1 hour";
/// The SQLSTATE with which `ack` refuses a batch that is no longer out.
const LEASE_LOST: &str = "PE003";

#[derive(Clone)]
pub(super) struct Batch {
    id: Uuid,
    events: Vec<(Uuid, Delivery)>,
}

impl Shop {
    /// Lets each consumer acknowledge one small batch.
    pub async fn read_some(&mut self) -> Result<()> {
        for reader in [Reader::Billing, Reader::Flaky, Reader::Spread] {
            let size = self.random.i32(1..8);
            self.read_batch(reader, size)
                .await
                .with_context(|| format!("consumer {reader:?}"))?;
        }
        Ok(())
    }

    /// Leaves the flaky consumer with a dead letter and a retry, if it has events to fail.
    pub async fn fail_some(&mut self) -> Result<()> {
        for retry in [false, true] {
            self.fail_one(retry).await.context("consumer Flaky")?;
        }
        Ok(())
    }

    /// Takes a batch as a worker that dies would. The next `receive` takes it over.
    pub async fn abandon_batch(&mut self) -> Result<()> {
        self.receive(Reader::Flaky, 3, "1 microsecond")
            .await
            .map(drop)
    }

    /// Takes a batch that billing acknowledges only when it next reads.
    pub async fn leave_batch_open(&mut self) -> Result<()> {
        if self.model.open_batch.is_none() {
            self.model.open_batch = self.receive(Reader::Billing, 3, LONG_LEASE).await?;
        }
        Ok(())
    }

    /// Lets each consumer read to the end, and closes its ledger.
    pub(super) async fn read_all(&mut self) -> Result<()> {
        for reader in [Reader::Billing, Reader::Flaky, Reader::Spread] {
            self.drain(reader)
                .await
                .with_context(|| format!("consumer {reader:?}"))?;
        }
        self.replay_dead_letters()
            .await
            .context("the dead letters of consumer Flaky")?;
        let delayed: Vec<i64> = (self.site)
            .column("SELECT delayed FROM pgevents.stream_stats() WHERE stream = 'jobs'")
            .await?;
        ensure!(
            delayed == [1],
            "{delayed:?} messages are delayed, in place of one"
        );
        Ok(())
    }

    async fn drain(&mut self, reader: Reader) -> Result<()> {
        // What one call releases or finds, such as a delayed message, the next one delivers.
        while self.read_batch(reader, 1000).await? || self.read_batch(reader, 1000).await? {}
        self.ledger(reader).close()
    }

    async fn replay_dead_letters(&mut self) -> Result<()> {
        let expected = self.ledger(Reader::Flaky).replay();
        let replayed: Vec<i64> = self
            .site
            .column("SELECT pgevents.replay('flaky')::bigint")
            .await?;
        ensure!(
            replayed == [expected as i64],
            "there were {replayed:?}, in place of {expected}"
        );
        if expected > 0 {
            self.drain(Reader::Flaky).await?;
        }
        Ok(())
    }

    /// Receives and acknowledges a batch, and returns whether there was one.
    async fn read_batch(&mut self, reader: Reader, size: i32) -> Result<bool> {
        if reader == Reader::Billing {
            self.settle_open_batch().await?;
        }
        let Some(batch) = self.receive(reader, size, LONG_LEASE).await? else {
            return Ok(false);
        };
        self.ack(reader, &batch).await?;
        Ok(true)
    }

    /// A copy may honour a batch that was out in the original, or refuse it and deliver it again.
    async fn settle_open_batch(&mut self) -> Result<()> {
        let Some(batch) = self.model.open_batch.take() else {
            return Ok(());
        };
        match self.ack(Reader::Billing, &batch).await {
            Err(error) if sqlstate(&error).as_deref() == Some(LEASE_LOST) => Ok(()),
            outcome => outcome,
        }
    }

    /// Fails the first event of a batch, unless it is a gap, and acknowledges the rest.
    async fn fail_one(&mut self, retry: bool) -> Result<()> {
        let Some(mut batch) = self.receive(Reader::Flaky, 4, LONG_LEASE).await? else {
            return Ok(());
        };
        if let (id, Delivery::Change { change, .. }) = batch.events[0].clone() {
            let nack = "SELECT pgevents.nack('flaky', $1, $2, 'declined', $3)";
            let taken_out: Vec<Uuid> = sqlx::query_scalar(nack)
                .bind(batch.id)
                .bind(id)
                .bind(retry)
                .fetch_all(&self.site.app)
                .await?;
            batch
                .events
                .retain(|(other, _)| *other != id && !taken_out.contains(other));
            if retry {
                self.ledger(Reader::Flaky).retry(&change)?;
            } else {
                self.ledger(Reader::Flaky).give_up(&change)?;
            }
        }
        self.ack(Reader::Flaky, &batch).await
    }

    async fn receive(&self, reader: Reader, size: i32, lease: &str) -> Result<Option<Batch>> {
        let receive =
            "SELECT batch, id, attempt, event FROM pgevents.receive($1, $2, $3::interval)";
        let rows: Vec<(Uuid, Uuid, i32, Value)> = sqlx::query_as(receive)
            .bind(reader.name())
            .bind(size)
            .bind(lease)
            .fetch_all(&self.site.app)
            .await?;
        let mut events = Vec::new();
        for (_, id, attempt, event) in &rows {
            let delivery = parse(event, *attempt).with_context(|| format!("it got {event}"))?;
            events.push((*id, delivery));
        }
        Ok(rows.first().map(|&(id, ..)| Batch { id, events }))
    }

    async fn ack(&mut self, reader: Reader, batch: &Batch) -> Result<()> {
        let ack = sqlx::query("SELECT pgevents.ack($1, $2)");
        ack.bind(reader.name())
            .bind(batch.id)
            .execute(&self.site.app)
            .await?;
        let ledger = self.ledger(reader);
        batch
            .events
            .iter()
            .try_for_each(|(_, delivery)| ledger.acknowledge(delivery))
    }
}

fn sqlstate(error: &anyhow::Error) -> Option<String> {
    Some(
        error
            .downcast_ref::<sqlx::Error>()?
            .as_database_error()?
            .code()?
            .into_owned(),
    )
}

fn parse(event: &Value, attempt: i32) -> Result<Delivery> {
    let stream = Stream::named(event["stream"].as_str().context("it has no stream")?)?;
    let operation = event["operation"].as_str().context("it has no operation")?;
    let row = match operation {
        "gap" => {
            return Ok(Delivery::Gap {
                stream,
                reason: event["reason"].to_string(),
            });
        }
        "truncate" => None,
        "message" => Some(parse_row(&event["payload"])?),
        "delete" => Some(parse_row(&event["old"])?),
        _ => Some(parse_row(&event["new"])?),
    };
    let change = Change {
        stream,
        operation: operation.to_owned(),
        row,
    };
    Ok(Delivery::Change {
        change,
        attempt: attempt.into(),
    })
}

/// The column of the value may have either of its names.
fn parse_row(row: &Value) -> Result<(i64, i64)> {
    let value = row["value"].as_i64().or(row["amount"].as_i64());
    row["id"]
        .as_i64()
        .zip(value)
        .context("its id and its value are not both numbers")
}
