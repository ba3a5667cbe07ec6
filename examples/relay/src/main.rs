//! Relays a table's changes to the RabbitMQ queue `pgevents.orders`, at least once each.

use anyhow::{Context, Result, ensure};
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Confirmation, Connection, ConnectionProperties};
use pgevents::{Event, Listener, PgEvent};
use pgevents_examples::{Order, close_when_idle, place_order, scratch_shop};

const QUEUE: &str = "pgevents.orders";
const PERSISTENT: u8 = 2;

struct Broker {
    channel: Channel,
    _connection: Connection,
}

async fn connect(url: &str) -> lapin::Result<Broker> {
    let connection = Connection::connect(url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    channel
        .confirm_select(ConfirmSelectOptions::default())
        .await?;
    channel
        .queue_declare(
            QUEUE.into(),
            QueueDeclareOptions::durable(),
            FieldTable::default(),
        )
        .await?;
    Ok(Broker {
        channel,
        _connection: connection,
    })
}

/// Succeeds only once the broker has queued the message. Otherwise the event is retried.
async fn publish(channel: &Channel, event: &Event<Order>) -> Result<()> {
    // An event keeps its id when it is sent again, so receivers can drop repeats.
    let id = event.meta().id;
    let properties = BasicProperties::default()
        .with_message_id(id.to_string().into())
        .with_content_type("application/json".into())
        .with_delivery_mode(PERSISTENT);
    let options = BasicPublishOptions {
        mandatory: true,
        ..Default::default()
    };
    let body = serde_json::to_vec(event)?;

    let confirm = channel
        .basic_publish("".into(), QUEUE.into(), options, &body, properties)
        .await?;
    ensure!(
        matches!(confirm.await?, Confirmation::Ack(None)),
        "the broker did not queue the message"
    );
    println!("relayed {id}");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::var("AMQP_URL").context("set AMQP_URL, for example to amqp://localhost")?;
    let mut broker = connect(&url)
        .await
        .context("cannot use the broker at AMQP_URL")?;

    let (_database, pool) = scratch_shop().await?;
    let listener = Listener::connect(&pool).await?;
    // Enough attempts to sit out a broker that is down for hours.
    let mut relay = Order::consumer(&listener, "relay").max_attempts(20).await?;

    place_order(&pool, "Teapot", 2400).await?;
    place_order(&pool, "Mug", 900).await?;
    place_order(&pool, "Kettle", 5900).await?;

    let relaying = relay.run_at_least_once(async move |event| {
        if !broker.channel.status().connected() {
            broker = connect(&url).await?;
        }
        publish(&broker.channel, &event).await
    });
    tokio::try_join!(relaying, close_when_idle(&listener, &pool))?;
    Ok(())
}
