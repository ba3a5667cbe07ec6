//! Keeps a copy of a table in memory: first its rows, then each change, with no gap or repeat.

use std::collections::BTreeMap;

use futures::StreamExt;
use pgevents::{Change, Event, EventStream, Listener, PgEvent};
use pgevents_examples::{Order, place_order, scratch_shop};
use sqlx::Executor;
use tokio::sync::watch;

#[derive(Default)]
struct Cache {
    orders: BTreeMap<i64, Order>,
    /// False while the table's rows are being loaded, at the start and after a gap.
    ready: bool,
}

impl Cache {
    fn apply(&mut self, change: &Change<Order>) {
        if let Change::Update { old, .. } | Change::Delete(old) = change {
            self.orders.remove(&old.id);
        }
        match change {
            Change::Current(new) | Change::Insert(new) | Change::Update { new, .. } => {
                self.orders.insert(new.id, new.clone());
            }
            Change::Truncate => self.orders.clear(),
            Change::Ready => self.ready = true,
            Change::Reset => *self = Self::default(),
            _ => {}
        }
    }

    fn print(&self, heading: &str) {
        println!("{heading}:");
        for order in self.orders.values() {
            println!("  {order:?}");
        }
    }
}

async fn keep_fresh(mut events: EventStream<Event<Order>>, cache: watch::Sender<Cache>) {
    while let Some(item) = events.next().await {
        match item {
            Ok(event) => cache.send_modify(|cache| cache.apply(event.change())),
            // The stream goes on. After a gap it sends `Reset` and the rows again.
            Err(error) => eprintln!("{error}"),
        }
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (_database, pool) = scratch_shop().await?;
    place_order(&pool, "Teapot", 2400).await?;
    place_order(&pool, "Mug", 900).await?;

    let listener = Listener::connect(&pool).await?;
    let events = Order::events(&listener).with_current_rows().await?;
    let (sender, mut cache) = watch::channel(Cache::default());
    tokio::spawn(keep_fresh(events, sender));
    cache.wait_for(|cache| cache.ready).await?.print("loaded");

    pool.execute("UPDATE orders SET status = 'paid' WHERE item = 'Teapot'")
        .await?;
    pool.execute("DELETE FROM orders WHERE item = 'Mug'")
        .await?;
    place_order(&pool, "Kettle", 5900).await?;

    let has_kettle = |cache: &Cache| cache.orders.values().any(|order| order.item == "Kettle");
    cache
        .wait_for(has_kettle)
        .await?
        .print("after three changes");
    Ok(())
}
