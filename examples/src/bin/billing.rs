//! Writes one invoice for each order, exactly once, with retries and a dead letter.

use std::time::Duration;

use anyhow::{Result, ensure};
use pgevents::{Change, Event, Listener, PgEvent, admin};
use pgevents_examples::{Order, close_when_idle, place_order, scratch_shop};
use sqlx::PgConnection;

/// What this writes through `tx` commits with the event's acknowledgement, or not at all.
async fn bill(event: Event<Order>, tx: &mut PgConnection) -> Result<()> {
    let Change::Insert(order) = event.change() else {
        return Ok(());
    };
    sqlx::query("INSERT INTO invoices (order_id, cents) VALUES ($1, $2)")
        .bind(order.id)
        .bind(order.cents)
        .execute(tx)
        .await?;

    let attempt = event.meta().attempt;
    approve(order, attempt)
        .inspect_err(|error| println!("order {}, attempt {attempt}: {error}", order.id))
}

/// Stands in for a check that can fail, for a while or for good.
fn approve(order: &Order, attempt: u32) -> Result<()> {
    ensure!(order.cents > 0, "the price is not positive");
    ensure!(
        order.cents < 5000 || attempt > 1,
        "the credit check is busy"
    );
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let (_database, pool) = scratch_shop().await?;
    let listener = Listener::connect(&pool).await?;
    let mut billing = Order::consumer(&listener, "billing")
        .max_attempts(3)
        .retry_delay(Duration::from_millis(100))
        .await?;

    // The consumer is registered, so these wait for it whether or not it is running.
    place_order(&pool, "Kettle", 5900).await?;
    place_order(&pool, "Voucher", -500).await?;
    place_order(&pool, "Teapot", 2400).await?;

    tokio::try_join!(billing.run(bill), close_when_idle(&listener, &pool))?;

    let invoices =
        sqlx::query_as::<_, (i64, i32)>("SELECT order_id, cents FROM invoices ORDER BY 1");
    for (order, cents) in invoices.fetch_all(&pool).await? {
        println!("invoice for order {order}: {cents} cents");
    }
    for letter in admin::dead_letters(&pool, "billing", 0, 10).await? {
        println!(
            "dead letter after {} attempts: {}",
            letter.attempts, letter.error
        );
    }
    Ok(())
}
