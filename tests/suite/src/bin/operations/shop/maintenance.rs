//! Upkeep that loses nothing.

use anyhow::Result;

use super::site::{APP, OWNER, run};
use super::{Gap, Shop, Stream};

/// Settings that change how SQL is read, planned or printed.
pub const UNUSUAL_SETTINGS: [&str; 14] = [
    "array_nulls = off",
    "backslash_quote = off",
    "bytea_output = escape",
    "default_transaction_isolation = 'repeatable read'",
    "default_transaction_isolation = serializable",
    "enable_indexscan = off",
    "IntervalStyle = sql_standard",
    "plan_cache_mode = force_custom_plan",
    "quote_all_identifiers = on",
    "row_security = off",
    "search_path = ''",
    "session_replication_role = replica",
    "standard_conforming_strings = off",
    "transform_null_equals = on",
];

/// A way to give tables or indexes new files. All but the last also cover pgevents' own tables.
#[derive(Clone, Copy, Debug)]
pub enum Rewrite {
    VacuumFull,
    Cluster,
    ReindexConcurrently,
    /// It needs the extension.
    Repack,
    /// Of the partitioned visits.
    RetypeUncapturedColumn,
}

impl Shop {
    pub async fn rewrite(&mut self, how: Rewrite) -> Result<()> {
        // A partition's new file is known to hold the old rows only if the old one was seen.
        if !self.model.partitions_seen && !matches!(how, Rewrite::ReindexConcurrently) {
            self.expect_gap(Stream::Visits, Gap::Allowed);
            self.expect_gap(Stream::Logs, Gap::Allowed);
        }
        match how {
            Rewrite::VacuumFull => {
                self.for_each_table("format('VACUUM FULL %s', c.oid::regclass)")
                    .await
            }
            Rewrite::Cluster => {
                let cluster = "(SELECT format('CLUSTER %s USING %I', c.oid::regclass, conname)
                                FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p')";
                self.for_each_table(cluster).await
            }
            Rewrite::ReindexConcurrently => {
                let reindex = format!("REINDEX DATABASE CONCURRENTLY {}", self.site.name());
                self.site.sql(&reindex).await
            }
            Rewrite::Repack => self.repack().await,
            Rewrite::RetypeUncapturedColumn => {
                let (visits, to) = (
                    self.table(Stream::Visits),
                    self.pick(&["integer", "bigint"]),
                );
                let alter = format!("ALTER TABLE {visits} ALTER uncaptured TYPE {to} USING 1");
                self.site.sql(&alter).await
            }
        }
    }

    /// Runs cleanup, which removes nothing that is under an hour old.
    pub async fn clean_up(&mut self) -> Result<()> {
        self.model.partitions_seen = true;
        self.site.sql("SELECT pgevents.cleanup()").await
    }

    /// Removes all that the consumers have acknowledged. It does not wait for the live stream.
    pub async fn clean_up_everything(&mut self) -> Result<()> {
        self.expect_live_gap(Gap::Allowed);
        self.clean_up().await?;
        while self.site.holds("pgevents.cleanup('0') > 0").await? {}
        Ok(())
    }

    /// Adds a partition to the logs, and drops the one before the last.
    pub async fn rotate_logs(&mut self) -> Result<()> {
        let from = self.next_logs_partition();
        let (to, expired) = (from + 10, from - 20);
        let rotate = format!(
            "CREATE TABLE public.logs_p{from} PARTITION OF public.logs FOR VALUES FROM ({from}) TO ({to});
             DROP TABLE IF EXISTS public.\"logs_p{expired}\""
        );
        self.site.sql(&rotate).await
    }

    /// Lets pg_partman do the same. The extension is then removed, since only a superuser could
    /// restore a dump that has it.
    pub async fn run_partman(&mut self) -> Result<()> {
        // It makes a partition once the newest has a row.
        self.write().await?;
        let from = self.next_logs_partition();
        let maintain = format!(include_str!("partman.sql"), owner = OWNER, from = from);
        self.site.superuser.execute(&maintain).await
    }

    /// Replaces the last unusual setting with another, for the database or a role.
    pub async fn change_setting(&mut self, setting: &str) -> Result<()> {
        let database = self.site.name();
        let scopes = [
            format!("DATABASE {database}"),
            format!("ROLE {OWNER} IN DATABASE {database}"),
            format!("ROLE {APP} IN DATABASE {database}"),
        ];
        let mut statements = scopes
            .each_ref()
            .map(|scope| format!("ALTER {scope} RESET ALL"))
            .to_vec();
        statements.push(format!(
            "ALTER {} SET {setting}",
            self.pick(&scopes.each_ref())
        ));
        self.site.superuser.execute(&statements.join(";")).await?;
        self.site.disconnect().await
    }

    fn next_logs_partition(&mut self) -> i64 {
        self.model.partitions_seen = false;
        self.model.newest_logs += 10;
        self.model.newest_logs
    }

    /// Runs the statement, if any, that an SQL expression gives for each table `c` of `pg_class`.
    async fn for_each_table(&self, statement: &str) -> Result<()> {
        let list = format!(
            "SELECT {statement} FROM pg_class c
             WHERE relkind = 'r' AND relowner = '{OWNER}'::regrole ORDER BY relname"
        );
        for statement in self
            .site
            .column::<Option<String>>(&list)
            .await?
            .iter()
            .flatten()
        {
            self.site.sql(statement).await?;
        }
        Ok(())
    }

    async fn repack(&self) -> Result<()> {
        let superuser = &self.site.superuser;
        superuser
            .execute("CREATE EXTENSION pg_repack SCHEMA public")
            .await?;
        run(superuser
            .tool("pg_repack")?
            .args(["--no-order", "--no-analyze"]))?;
        superuser.execute("DROP EXTENSION pg_repack").await
    }
}
