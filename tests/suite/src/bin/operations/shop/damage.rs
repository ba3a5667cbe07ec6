//! Steps that change rows with no event, and so owe each reader a gap.

use anyhow::Result;

use super::{Gap, Shop, Stream};

impl Shop {
    /// Replaces the orders with a copy by swapping names, writes to the copy, and mends capture.
    pub async fn swap_tables(&mut self) -> Result<()> {
        self.restore_names().await?;
        let swap = "CREATE TABLE public.orders_new (LIKE public.orders INCLUDING ALL);
                    INSERT INTO public.orders_new TABLE public.orders;
                    ALTER TABLE public.orders RENAME TO orders_old;
                    ALTER TABLE public.orders_new RENAME TO orders";
        self.site.sql(swap).await?;
        self.write_unseen().await?;
        self.mend().await?;
        self.site.sql("DROP TABLE public.orders_old").await
    }

    /// Disables the triggers of the orders, writes, and mends capture.
    pub async fn disable_triggers(&mut self) -> Result<()> {
        self.restore_names().await?;
        self.site
            .sql("ALTER TABLE public.orders DISABLE TRIGGER USER")
            .await?;
        self.write_unseen().await?;
        self.mend().await
    }

    /// Writes while the triggers of the orders are off, and switches them on again by hand.
    pub async fn pause_triggers(&mut self) -> Result<()> {
        // This leaves a trace only in the catalog of this very database, which a reader must have
        // seen before, and which a reader or `status` must see again before it is copied.
        self.check_sql_readers().await?;
        let orders = self.table(Stream::Orders);
        let enable = format!(
            "SELECT format('ALTER TABLE {orders} ENABLE ALWAYS TRIGGER %I', tgname)
             FROM pg_trigger WHERE tgrelid = '{orders}'::regclass"
        );
        let enable: Vec<String> = self.site.column(&enable).await?;
        self.site
            .sql(&format!("ALTER TABLE {orders} DISABLE TRIGGER USER"))
            .await?;
        self.write_unseen().await?;
        self.site.sql(&enable.join(";")).await?;
        self.ensure_healthy().await
    }

    pub async fn truncate_partition(&mut self) -> Result<()> {
        self.lose_odd_visits();
        self.site.sql("TRUNCATE public.visits_odd").await
    }

    /// Drops a partition of the visits, and makes an empty one in its place.
    pub async fn drop_partition(&mut self) -> Result<()> {
        self.lose_odd_visits();
        self.model.partitions_seen = false;
        let replace = format!(
            "DROP TABLE public.visits_odd;
             CREATE TABLE public.visits_odd PARTITION OF {} (PRIMARY KEY (id)) FOR VALUES IN (1)",
            self.table(Stream::Visits)
        );
        self.site.sql(&replace).await
    }

    fn lose_odd_visits(&mut self) {
        let visits = self.model.rows.entry(Stream::Visits).or_default();
        let lost = visits.extract_if(.., |id, _| id % 2 == 1).count();
        self.expect_gap(
            Stream::Visits,
            if lost > 0 { Gap::Owed } else { Gap::Allowed },
        );
    }
}
