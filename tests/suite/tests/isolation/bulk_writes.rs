//! A bulk write is no concern of other readers, before its commit or after.

use std::time::Duration;

use anyhow::{Result, bail};
use futures::{FutureExt, StreamExt};
use pgevents::{Event, EventStream, Listener, PgEvent};
use pgevents_tests::{Item, begin, next, receive, run, take};
use sqlx::PgConnection;
use tokio::task::unconstrained;

use crate::growth::Costs;
use crate::site::{Document, Site, insert};

const HEARTBEAT: Duration = Duration::from_millis(20);
const OPEN_SIZES: [i64; 2] = [100, 10_000];
const COMMITTED: usize = 30_000;

/// Writes `size` documents in a transaction that stays open.
async fn open_write(site: &Site, size: i64) -> Result<PgConnection> {
    begin(site.writer(), &insert::<Document>(size..=2 * size - 1)).await
}

/// Until a later transaction commits, an open one lies beyond every snapshot's range.
async fn commit_item(site: &Site, id: i64) -> Result<()> {
    site.writer().execute(&insert::<Item>(id..=id)).await
}

/// Measures a listener's queries beside open writes of each size, as another table's event comes.
async fn heartbeat_costs(site: &Site, listener: &Listener) -> Result<Costs> {
    let mut items = Item::events(listener).await?;
    let mut deliver = async |id| {
        commit_item(site, id).await?;
        take(&mut items, 1).await?;
        site.ten_queries().await
    };
    // The first run fills the connection's caches.
    deliver(0).await?;
    let mut costs = Costs::default();
    for size in OPEN_SIZES {
        let _open = open_write(site, size).await?;
        costs.record("a query", size, site.dearest_query(deliver(size)).await?);
    }
    Ok(costs)
}

#[tokio::test]
async fn an_open_write_costs_an_idle_stream_nothing() -> Result<()> {
    let site = Site::new().await?;
    let listener = site.listen(HEARTBEAT).await?;
    let _documents = Document::events(&listener).await?;
    heartbeat_costs(&site, &listener).await?.assert_flat();
    Ok(())
}

#[tokio::test]
async fn an_open_write_costs_an_idle_consumer_nothing() -> Result<()> {
    let site = Site::new().await?;
    let listener = site.listen(HEARTBEAT).await?;
    let mut consumer = Document::consumer(&listener, "c").await?;
    tokio::select! {
        costs = heartbeat_costs(&site, &listener) => costs?.assert_flat(),
        received = consumer.receive() => bail!("it received {:?}", received?.0),
    }
    Ok(())
}

#[tokio::test]
async fn an_open_write_costs_an_empty_receive_and_status_nothing() -> Result<()> {
    let site = Site::new().await?;
    let subscribe = "SELECT pgevents.subscribe('c', 'public.documents')";
    site.db.execute(subscribe).await?;
    let mut costs = Costs::default();
    for size in OPEN_SIZES {
        let _open = open_write(&site, size).await?;
        commit_item(&site, size).await?;
        let receiving = site.usual_buffers(async || {
            assert!(receive(&site.pool, "c", 100).await?.is_empty());
            Ok(())
        });
        costs.record("receive", size, receiving.await?);
        let status = site.usual_buffers(|| run(&site.pool, "SELECT * FROM pgevents.status()"));
        costs.record("status", size, status.await?);
    }
    costs.assert_flat();
    Ok(())
}

/// Two streams of one listener, which has room for the whole of a bulk write.
struct Neighbours {
    items: EventStream<Event<Item>>,
    documents: EventStream<Event<Document>>,
    _listener: Listener,
}

impl Neighbours {
    /// Commits many items, and straight afterwards one document.
    async fn after_bulk_write(site: &Site) -> Result<Self> {
        let settings = Listener::builder().without_cleanup().buffer(2 * COMMITTED);
        let listener = settings.connect(&site.db.pool().await?).await?;
        let neighbours = Self {
            items: Item::events(&listener).await?,
            documents: Document::events(&listener).await?,
            _listener: listener,
        };
        let bulk = insert::<Item>(1..=COMMITTED.try_into()?);
        let single = insert::<Document>(1..=1);
        let script = format!("BEGIN; {bulk}; COMMIT; {single}");
        site.writer().execute(&script).await?;
        Ok(neighbours)
    }

    /// `early` has the items that came before the document. The others must follow, in order.
    async fn check(mut self, mut early: Vec<Event<Item>>) -> Result<()> {
        let ahead = early.len();
        assert!(
            ahead < COMMITTED / 2,
            "{ahead} of {COMMITTED} items came first"
        );
        early.extend(take(&mut self.items, COMMITTED - ahead).await?);
        let ids = early.iter().map(|event| event.row().map(|item| item.id));
        assert!(ids.eq((1..).take(COMMITTED).map(Some)));
        Ok(())
    }
}

#[tokio::test]
async fn another_tables_event_overtakes_a_bulk_write_that_is_being_read() -> Result<()> {
    let site = Site::new().await?;
    let mut streams = Neighbours::after_bulk_write(&site).await?;
    let mut early = Vec::new();
    let document = loop {
        tokio::select! {
            biased;
            document = next(&mut streams.documents) => break document??,
            item = next(&mut streams.items) => early.push(item??),
        }
    };
    assert_eq!(document.row().map(|row| row.id), Some(1));
    streams.check(early).await
}

#[tokio::test]
async fn another_tables_event_overtakes_a_bulk_write_that_nobody_reads_yet() -> Result<()> {
    let site = Site::new().await?;
    let mut streams = Neighbours::after_bulk_write(&site).await?;
    let document = next(&mut streams.documents).await??;
    assert_eq!(document.row().map(|row| row.id), Some(1));
    // The runtime has one thread, so nothing is fetched while the buffered items are taken.
    let mut early = Vec::new();
    while let Some(Some(item)) = unconstrained(streams.items.next()).now_or_never() {
        early.push(item?);
    }
    streams.check(early).await
}
