//! No query's cost follows the size of a backlog.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;
use pgevents::{Event, Listener, PgEvent, Position, Start, admin};
use pgevents_tests::{Item, next, receive, run, scalar, soon};

use crate::growth::Costs;
use crate::site::{Document, Site, insert};

const PAGE: i32 = 100;

/// Each way to take the first page of the documents after `start`. All leave the backlog as it was.
struct FirstPage<'a> {
    site: &'a Site,
    listener: Listener,
    start: Position,
}

impl<'a> FirstPage<'a> {
    async fn from_now(site: &'a Site) -> Result<Self> {
        let listener = site.listen(Duration::from_secs(3600)).await?;
        let mut documents = Document::events(&listener).await?;
        site.writer().execute(&insert::<Document>(0..=0)).await?;
        let start = next(&mut documents).await??.position();
        Ok(Self {
            site,
            listener,
            start,
        })
    }

    async fn stream(&self) -> Result<()> {
        let builder = Document::events(&self.listener);
        let mut documents = builder.after(self.start.clone()).await?;
        assert_first(&next(&mut documents).await??);
        Ok(())
    }

    async fn consumer(&self) -> Result<()> {
        let mut consumer = Document::consumer(&self.listener, "c")
            .start(Start::After(self.start.clone()))
            .batch_size(PAGE.try_into()?)
            .await?;
        let (events, transaction) = soon(consumer.receive()).await??;
        assert_first(&events[0]);
        transaction.commit().await?;
        drop(consumer);
        admin::remove_consumer(&self.site.pool, "c").await?;
        Ok(())
    }

    async fn sql_receive(&self) -> Result<()> {
        let mut transaction = self.site.pool.begin().await?;
        let start = &self.start;
        let subscribe = format!("SELECT pgevents.subscribe('sql', 'public.documents', '{start}')");
        run(&mut *transaction, &subscribe).await?;
        let batch = receive(&mut *transaction, "sql", PAGE).await?;
        assert_eq!(batch[0].summary(), "insert 1");
        Ok(transaction.rollback().await?)
    }

    async fn cleanup(&self) -> Result<()> {
        let mut transaction = self.site.pool.begin().await?;
        let step = format!("SELECT pgevents.cleanup('0', {PAGE})");
        assert!(scalar::<i64>(&mut *transaction, &step).await? > 0);
        Ok(transaction.rollback().await?)
    }
}

fn assert_first(event: &Event<Document>) {
    assert_eq!(event.row().map(|row| row.id), Some(1));
}

/// `write` gives the SQL that writes the backlog.
async fn first_page_costs(write: fn(RangeInclusive<i64>) -> String) -> Result<Costs> {
    let mut costs = Costs::default();
    for size in [5_000, 45_000] {
        let site = Site::new().await?;
        let page = FirstPage::from_now(&site).await?;
        site.writer().execute(&write(1..=size)).await?;
        // The first run fills the connection's caches.
        page.stream().await?;
        let mut record = |reader, buffers| costs.record(reader, size, buffers);
        record("stream", site.dearest_query(page.stream()).await?);
        record("consumer", site.usual_buffers(|| page.consumer()).await?);
        record("receive", site.usual_buffers(|| page.sql_receive()).await?);
        record("cleanup", site.usual_buffers(|| page.cleanup()).await?);
    }
    Ok(costs)
}

#[tokio::test]
async fn the_first_page_of_one_large_transaction_costs_the_same_at_any_size() -> Result<()> {
    first_page_costs(insert::<Document>).await?.assert_flat();
    Ok(())
}

#[tokio::test]
async fn the_first_page_of_many_small_transactions_costs_the_same_at_any_size() -> Result<()> {
    let commit_each = |ids: RangeInclusive<i64>| {
        let (first, last) = ids.into_inner();
        format!(
            "DO $$ BEGIN
                 FOR id IN {first}..{last} LOOP INSERT INTO documents VALUES (id); COMMIT; END LOOP;
             END $$"
        )
    };
    first_page_costs(commit_each).await?.assert_flat();
    Ok(())
}

/// Both sizes are above the 50,000 entries of a stream that the statistics count one by one.
#[tokio::test]
async fn status_and_the_statistics_cost_the_same_over_any_large_backlog() -> Result<()> {
    let site = Site::new().await?;
    run(&site.pool, "SELECT pgevents.subscribe('c', 'public.items')").await?;
    let mut costs = Costs::default();
    for ids in [1..=52_000, 52_001..=160_000] {
        let size = *ids.end();
        site.writer().execute(&insert::<Item>(ids)).await?;
        for (name, sql) in [
            ("status", "SELECT count(*) FROM pgevents.status('0')"),
            (
                "stream_stats",
                "SELECT max(events) FROM pgevents.stream_stats()",
            ),
            (
                "consumer_stats",
                "SELECT pending FROM pgevents.consumer_stats()",
            ),
        ] {
            let buffers = site.usual_buffers(async || {
                let figure: i64 = scalar(&site.pool, sql).await?;
                assert!(figure > 0, "{name} missed the backlog");
                Ok(())
            });
            costs.record(name, size, buffers.await?);
        }
    }
    costs.assert_flat();
    Ok(())
}
