//! Clusters and shops to start from.

use std::io::Write;

use anyhow::Result;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::shop::{Cluster, Release, Shop, Site};

/// A shared cluster whose transaction ids are behind those of [`old`].
pub async fn young() -> Result<&'static Cluster> {
    static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
    CLUSTER.get_or_try_init(Cluster::fresh).await
}

/// A shared cluster with another system identifier than [`young`].
pub async fn old() -> Result<&'static Cluster> {
    static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
    let start = async || {
        let cluster = Cluster::fresh().await?;
        cluster.age(20_000).await?;
        Ok(cluster)
    };
    CLUSTER.get_or_try_init(start).await
}

/// A shop in which every reader is part of the way through its events.
pub async fn busy_shop(cluster: &Cluster) -> Result<Shop> {
    let mut shop = Shop::open(Site::empty(cluster).await?, Release::Current, 1).await?;
    shop.fall_behind().await?;
    Ok(shop)
}

/// The events of a consumer's next batch, which is acknowledged.
pub async fn receive(site: &Site, consumer: &str) -> Result<Vec<Value>> {
    let rows: Vec<(uuid::Uuid, Value)> =
        sqlx::query_as("SELECT batch, event FROM pgevents.receive($1)")
            .bind(consumer)
            .fetch_all(&site.owner)
            .await?;
    if let Some((batch, _)) = rows.first() {
        site.sql(&format!("SELECT pgevents.ack('{consumer}', '{batch}')"))
            .await?;
    }
    Ok(rows.into_iter().map(|(_, event)| event).collect())
}

/// Checks that a topic and a consumer made now get their own message, and nothing else.
pub async fn assert_a_new_topic_works(site: &Site) -> Result<()> {
    site.sql("SELECT pgevents.create_topic('news'); SELECT pgevents.subscribe('press', 'news')")
        .await?;
    site.sql("SELECT pgevents.send('news', 'headline', '7'::jsonb)")
        .await?;
    let events = receive(site, "press").await?;
    let payloads: Vec<_> = events.iter().map(|event| &event["payload"]).collect();
    assert_eq!(payloads, [7], "{events:?}");
    Ok(())
}

/// Says why a test does not run. The test harness would hide what `eprintln!` prints.
pub fn skip(reason: &str) -> Result<()> {
    Ok(writeln!(std::io::stderr(), "skipped: {reason}")?)
}
