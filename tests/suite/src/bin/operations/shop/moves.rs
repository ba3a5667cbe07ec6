//! Copies that are made of files, and what all copies have in common.

use anyhow::Result;

use super::{Gap, Release, Shop, Site};

impl Shop {
    /// Runs `pg_upgrade` on the shop's cluster.
    pub async fn upgrade_cluster(&mut self) -> Result<()> {
        self.site.disconnect().await?;
        self.site.cluster.server().upgrade()?;
        self.arrive().await
    }

    /// Moves to a database that has this one as its template.
    pub async fn copy_template(&mut self) -> Result<()> {
        self.site.disconnect().await?;
        let copy = Site::from_template(&self.site.cluster, self.site.name()).await?;
        self.move_to(copy).await
    }

    /// Puts back a copy of the cluster's files that lacks the latest writes and acknowledgements.
    pub async fn go_back_to_cold_copy(&mut self) -> Result<()> {
        self.site.disconnect().await?;
        let copy = self.site.cluster.server().cold_copy()?;
        self.do_work_that_will_be_lost().await?;
        self.site.disconnect().await?;
        self.site.cluster.server().put_back(&copy)
    }

    /// Writes and reads, and then takes the model back. Only the live stream's position, which is
    /// not in the database, stays ahead.
    pub(super) async fn do_work_that_will_be_lost(&mut self) -> Result<()> {
        let before = self.model.clone();
        self.check().await?;
        self.model = before;
        if let Some(live) = self.model.ledgers.get_mut(&super::Reader::Live) {
            live.forget_pending();
        }
        self.expect_live_gap(Gap::Owed);
        Ok(())
    }

    /// Drops the shop's database, and goes on in a copy of it.
    pub async fn move_to(&mut self, copy: Site) -> Result<()> {
        self.site.drop_database().await?;
        self.site = copy;
        self.arrive().await
    }

    pub(super) async fn arrive(&mut self) -> Result<()> {
        self.model.partitions_seen = false;
        if self.release == Release::V1 {
            self.site.repair().await?;
        }
        Ok(())
    }
}
