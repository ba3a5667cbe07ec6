//! Writes to a table, and prints each change as a typed event.

use futures::{StreamExt, TryStreamExt};
use pgevents::{Change, Listener, PgEvent};
use pgevents_examples::{Order, scratch_shop};
use sqlx::Executor;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (_database, pool) = scratch_shop().await?;
    let listener = Listener::connect(&pool).await?;
    let orders = Order::events(&listener).await?;

    // Any client could make these writes: a trigger captures them.
    pool.execute("INSERT INTO orders (item, cents) VALUES ('Teapot', 2400), ('Mug', 900)")
        .await?;
    pool.execute("UPDATE orders SET status = 'paid' WHERE item = 'Teapot'")
        .await?;
    pool.execute("BEGIN; DELETE FROM orders; ROLLBACK").await?;
    pool.execute("DELETE FROM orders WHERE item = 'Mug'")
        .await?;

    // The stream is endless, and four changes were committed.
    let mut orders = orders.take(4);
    while let Some(event) = orders.try_next().await? {
        match event.change() {
            Change::Insert(order) => println!("inserted {order:?}"),
            Change::Update { old, new } => {
                println!(
                    "updated  order {}: {:?} -> {:?}",
                    new.id, old.status, new.status
                );
            }
            Change::Delete(order) => println!("deleted  {order:?}"),
            _ => {}
        }
    }
    Ok(())
}
