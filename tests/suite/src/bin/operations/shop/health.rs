//! What `status` says, and doing as it says.

use anyhow::{Context, Result, ensure};

use super::{Shop, Site};

/// The words with which the SQL in a fix can begin.
const COMMANDS: [&str; 7] = [
    "ALTER ", "CREATE ", "DROP ", "GRANT ", "REINDEX ", "REVOKE ", "SELECT ",
];

#[derive(Debug, sqlx::FromRow)]
pub struct Problem {
    subject: String,
    problem: String,
    fix: String,
}

impl Site {
    /// What `status` tells the owner, but for dead letters, which the ledgers account for.
    pub async fn problems(&self) -> Result<Vec<Problem>> {
        let status = "SELECT subject, problem, fix FROM pgevents.status('1 day')
                      WHERE problem NOT LIKE '%dead letter%'";
        sqlx::query_as(status)
            .fetch_all(&self.owner)
            .await
            .context("`status` failed")
    }

    /// Runs `repair`, and returns the number of things that it did.
    pub async fn repair(&self) -> Result<usize> {
        Ok(self
            .column::<i32>("SELECT 1 FROM pgevents.repair()")
            .await?
            .len())
    }

    /// Does what a fix says. SQL is run by the superuser, since it may concern a subscription.
    async fn follow(&self, fix: &str) -> Result<()> {
        if fix.contains("pgevents repair") {
            return self.repair().await.map(drop);
        }
        if fix.contains("install script") {
            return self.sql(pgevents::INSTALL_SQL).await;
        }
        let start = COMMANDS
            .iter()
            .filter_map(|command| fix.find(command))
            .min();
        let sql = &fix
            [start.context("it names neither `pgevents repair`, the install script nor SQL")?..];
        let end = sql
            .rfind(';')
            .context("its SQL does not end with a semicolon")?;
        self.superuser.execute(&sql[..end]).await
    }
}

impl Shop {
    pub async fn ensure_healthy(&self) -> Result<()> {
        let problems = self.site.problems().await?;
        ensure!(problems.is_empty(), "`status` is not healthy: {problems:?}");
        Ok(())
    }

    /// Checks that `status` finds a problem, follows each fix that it names, and checks that it is
    /// then healthy.
    pub async fn mend(&self) -> Result<()> {
        let mut problems = self.site.problems().await?;
        ensure!(
            !problems.is_empty(),
            "`status` is healthy, although the database is damaged"
        );
        problems.sort_by(|one, other| one.fix.cmp(&other.fix));
        problems.dedup_by(|one, other| one.fix == other.fix);
        for Problem {
            subject,
            problem,
            fix,
        } in problems
        {
            let outcome = self.site.follow(&fix).await;
            outcome.with_context(|| {
                format!("cannot follow the fix for {subject} ({problem}): {fix}")
            })?;
        }
        self.ensure_healthy()
            .await
            .context("the fixes did not mend it")
    }

    /// Runs `repair` when nothing is wrong.
    pub async fn repair_needlessly(&self) -> Result<()> {
        let done = self.site.repair().await?;
        ensure!(
            done == 0,
            "`repair` did {done} things, although nothing was wrong"
        );
        Ok(())
    }
}
