//! Moves by logical replication of all tables.

use anyhow::{Result, bail, ensure};
use pgevents_tests::eventually;
use uuid::Uuid;

use super::{Cluster, Shop, Site};

/// What PostgreSQL logs, again and again, when a subscriber cannot apply a row.
const SIGNS_OF_FAILURE: [&str; 3] = [
    "duplicate key",
    "CONTEXT:  COPY",
    "CONTEXT:  processing remote data",
];

/// What is done with the subscription before the subscriber gets its first reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Disabled,
    Dropped,
}

impl Shop {
    /// Makes a subscriber from a schema-only dump. `to` is another cluster than the shop's.
    pub async fn subscribe_copy(&mut self, to: &Cluster) -> Result<Site> {
        let copy = self.site.copy_schema(to).await?;
        let publisher = &self.site.superuser;
        publisher
            .execute("CREATE PUBLICATION everything FOR ALL TABLES")
            .await?;
        let subscribe = format!(
            "CREATE SUBSCRIPTION blue CONNECTION '{}' PUBLICATION everything",
            publisher.url()
        );
        copy.superuser.execute(&subscribe).await?;
        wait_on(
            &copy,
            "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel",
        )
        .await?;
        Ok(copy)
    }

    /// Makes a subscriber from a standby, with `pg_createsubscriber`.
    pub fn convert_standby(&mut self) -> Result<Site> {
        let mut standby = self.site.cluster.server().standby()?;
        standby.become_subscriber(&self.site.superuser)?;
        Site::existing(&Cluster::of(standby), self.site.name())
    }

    /// Works on while the subscriber follows, and checks that it turns readers away.
    pub async fn replicate_to(&mut self, subscriber: &Site) -> Result<()> {
        self.fall_behind().await?;
        let milestone = Uuid::new_v4();
        self.site
            .sql(&format!(
                "INSERT INTO public.milestones VALUES ('{milestone}')"
            ))
            .await?;
        wait_on(
            subscriber,
            &format!("'{milestone}' IN (TABLE public.milestones)"),
        )
        .await?;

        match subscriber
            .sql("SELECT FROM pgevents.receive('billing')")
            .await
        {
            Ok(()) => bail!("the subscriber let a consumer read"),
            Err(error) => ensure!(format!("{error:#}").contains("subscription"), error),
        }
        ensure!(
            !subscriber.problems().await?.is_empty(),
            "`status` is healthy on the subscriber"
        );
        Ok(())
    }

    /// Replicates for a while, and then moves to the subscriber.
    pub async fn switch_over(&mut self, subscriber: Site, ending: Ending) -> Result<()> {
        self.replicate_to(&subscriber).await?;
        let names = "SELECT subname::text FROM pg_subscription
                     WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())";
        let name = subscriber.column::<String>(names).await?.concat();
        let superuser = subscriber.superuser.clone();
        let mut publisher = std::mem::replace(&mut self.site, subscriber);
        if ending == Ending::Disabled {
            superuser
                .execute(&format!("ALTER SUBSCRIPTION {name} DISABLE"))
                .await?;
            self.arrive().await?;
            self.check_sql_readers().await?;
        }
        superuser
            .execute(&format!("DROP SUBSCRIPTION {name}"))
            .await?;
        publisher.drop_database().await?;
        self.arrive().await
    }
}

/// Waits until a condition holds on a subscriber. It fails if replication does.
async fn wait_on(subscriber: &Site, condition: &str) -> Result<()> {
    let log = || subscriber.cluster.server().log();
    let start = log()?.len();
    eventually(async || {
        let log = log()?;
        let mut lines = log[start..].lines();
        if let Some(line) =
            lines.find(|line| SIGNS_OF_FAILURE.iter().any(|sign| line.contains(sign)))
        {
            bail!("replication stopped: {line}");
        }
        subscriber.holds(condition).await
    })
    .await
}
