//! The Rust consumer and the live stream. Their listener lasts only while they read, so that the
//! other steps have no reader.

use anyhow::{Context, Result};
use pgevents::{Error, Event, EventStream, Listener, PgEvent};
use pgevents_tests::{next, soon};

use super::ledger::{Change, Delivery, Ledger, Ordered};
use super::streams::Order;
use super::{Gap, Reader, Release, Shop, Stream};

impl Shop {
    pub(super) async fn add_rust_readers(&mut self) -> Result<()> {
        self.site
            .sql("SELECT pgevents.subscribe('rust', 'public.orders')")
            .await?;
        for reader in [Reader::Rust, Reader::Live] {
            self.model
                .ledgers
                .insert(reader, Ledger::new(Ordered::WithAll));
        }
        self.check_rust_readers().await
    }

    /// Checks that both get a new order, and exactly what they were owed before it.
    pub(super) async fn check_rust_readers(&mut self) -> Result<()> {
        if self.release != Release::Current {
            return Ok(());
        }
        let listener = Listener::builder()
            .without_cleanup()
            .connect(&self.site.app)
            .await?;
        let mut orders = Order::events(&listener);
        if let Some(position) = self.position.clone() {
            orders = orders.after(position);
        }
        let mut orders = orders.await.context("cannot open the live stream")?;
        let last = self.write_order().await?;
        self.read_live(&mut orders, last)
            .await
            .context("the live stream")?;
        self.consume(&listener).await.context("the Rust consumer")?;
        listener.close().await;
        Ok(())
    }

    /// Tells the live stream's ledger that its position may, or must, give a gap.
    pub fn expect_live_gap(&mut self, gap: Gap) {
        if let Some(ledger) = self.model.ledgers.get_mut(&Reader::Live) {
            ledger.expect_gap(Stream::Orders, gap);
        }
    }

    /// Reads through the row `last`. Where a live stream goes on after a gap is not promised.
    async fn read_live(
        &mut self,
        orders: &mut EventStream<Event<Order>>,
        last: (i64, i64),
    ) -> Result<()> {
        let mut had_gap = false;
        loop {
            let event = match next(orders).await? {
                Ok(event) => event,
                Err(error) => {
                    self.ledger(Reader::Live).acknowledge(&gap(error)?)?;
                    self.ledger(Reader::Live).forget_pending();
                    had_gap = true;
                    continue;
                }
            };
            if !had_gap {
                self.ledger(Reader::Live).acknowledge(&delivery(&event))?;
            }
            if row(&event) == Some(last) {
                self.position = Some(event.position());
                return self.ledger(Reader::Live).close();
            }
        }
    }

    async fn consume(&mut self, listener: &Listener) -> Result<()> {
        let mut consumer = Order::consumer(listener, "rust").await?;
        let ledger = self.ledger(Reader::Rust);
        while ledger.has_pending() {
            match soon(consumer.receive()).await? {
                Ok((events, tx)) => {
                    tx.commit().await?;
                    events
                        .iter()
                        .try_for_each(|event| ledger.acknowledge(&delivery(event)))?;
                }
                Err(error) => ledger.acknowledge(&gap(error)?)?,
            }
        }
        ledger.close()
    }
}

fn row(event: &Event<Order>) -> Option<(i64, i64)> {
    event.row().map(|order| (order.id, order.value))
}

fn delivery(event: &Event<Order>) -> Delivery {
    let change = Change {
        stream: Stream::Orders,
        operation: event.action().to_string(),
        row: row(event),
    };
    // These readers never fail an event.
    Delivery::Change { change, attempt: 1 }
}

fn gap(error: Error) -> Result<Delivery> {
    match error {
        Error::Gap { reason, .. } => Ok(Delivery::Gap {
            stream: Stream::Orders,
            reason,
        }),
        other => Err(other.into()),
    }
}
