//! The relay, against a real RabbitMQ.

mod broker;

use std::path::PathBuf;

use anyhow::{Context, Result};
use broker::Broker;
use lapin::options::BasicGetOptions;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

/// Cuts the first connection when it carries the second order, and forwards the next one whole.
async fn forward(door: TcpListener, broker: String) -> Result<()> {
    let (mut from_relay, mut to_relay) = door.accept().await?.0.into_split();
    let (mut from_broker, mut to_broker) = TcpStream::connect(&broker).await?.into_split();
    let replies = tokio::spawn(async move { copy(&mut from_broker, &mut to_relay).await });
    let mut sent = Vec::new();
    loop {
        let old = sent.len();
        if from_relay.read_buf(&mut sent).await? == 0
            || String::from_utf8_lossy(&sent).contains("Mug")
        {
            break;
        }
        to_broker.write_all(&sent[old..]).await?;
    }
    replies.abort();
    drop((from_relay, to_broker));

    let (mut relay, _) = door.accept().await?;
    copy_bidirectional(&mut relay, &mut TcpStream::connect(&broker).await?).await?;
    Ok(())
}

async fn relay_and_read(broker: &Broker) -> Result<()> {
    let connection = broker.connect().await?;
    let door = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("amqp://{}", door.local_addr()?);
    tokio::spawn(forward(door, broker.address.clone()));
    let output = Command::new(env!("CARGO_BIN_EXE_pgevents-example-relay"))
        .env("AMQP_URL", url)
        .kill_on_drop(true)
        .output()
        .await?;
    assert!(output.status.success(), "{output:?}");

    let channel = connection.create_channel().await?;
    let (mut items, mut report) = (Vec::new(), String::new());
    let options = BasicGetOptions { no_ack: true };
    while let Some(message) = channel.basic_get("pgevents.orders".into(), options).await? {
        let event: Value = serde_json::from_slice(&message.data)?;
        let id = message
            .properties
            .message_id()
            .as_ref()
            .context("no message id")?;
        assert_eq!(event["meta"]["id"], id.as_str());
        assert_eq!(event["action"], "insert");
        assert_eq!(*message.properties.delivery_mode(), Some(2));
        items.push(event["new"]["item"].clone());
        report += &format!("relayed {id}\n");
    }
    // A retry holds up only its own row.
    items.sort_by_key(Value::to_string);
    assert_eq!(items, ["Kettle", "Mug", "Teapot"]);
    assert_eq!(String::from_utf8(output.stdout)?, report);
    Ok(())
}

#[tokio::test]
async fn each_change_reaches_the_queue_under_its_event_id_despite_a_cut_connection() -> Result<()> {
    let found = Some(PathBuf::from(broker::PROGRAM)).filter(|program| program.exists());
    let Some(program) = pgevents_testdb::installed("rabbitmq-server", found) else {
        return Ok(());
    };
    let broker = Broker::start(&program)?;
    tokio::time::timeout(std::time::Duration::from_secs(180), relay_and_read(&broker)).await?
}
