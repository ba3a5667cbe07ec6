//! Checking the installed schema, and installing at run time.

use std::time::Duration;

use pgevents_migrate::{INSTALL_SQL, SCHEMA_VERSION};
use sqlx::{Connection, PgPool, Row};

use crate::db::{BEGIN, Db, Link, UNHURRIED};
use crate::error::MIGRATE;
use crate::{Error, Result};

pub(super) async fn check_schema(pool: &PgPool, install: bool) -> Result<()> {
    let mut link = Db::unknown(pool).link(UNHURRIED);
    let mut version = installed_version(&mut link).await?;
    if version < SCHEMA_VERSION && install {
        tracing::info!("installing the pgevents schema");
        run_ddl(&mut link, INSTALL_SQL).await?;
        version = installed_version(&mut link).await?;
    }
    let mismatch = format!(
        "the pgevents schema is version {version}, and this program needs {SCHEMA_VERSION}"
    );
    match version {
        0 => Err(Error::setup(
            "the pgevents schema is not installed",
            MIGRATE,
        )),
        ..SCHEMA_VERSION => Err(Error::setup(mismatch, MIGRATE)),
        // A read of no streams fails on a standby, and on a restored database.
        SCHEMA_VERSION => link
            .one(sqlx::query(
                "SELECT FROM pgevents.read('{}', NULL, NULL, NULL, 0, 1, 1)",
            ))
            .await
            .map(drop),
        _ => Err(Error::setup(mismatch, "Upgrade the pgevents crate.")),
    }
}

async fn installed_version(link: &mut Link) -> Result<i32> {
    let present = "SELECT FROM pg_catalog.pg_tables WHERE (schemaname, tablename) = ('pgevents', 'installation')";
    if link.all(sqlx::query(present)).await?.is_empty() {
        return Ok(0);
    }
    Ok(link
        .one(sqlx::query("SELECT pgevents.version()"))
        .await?
        .try_get(0)?)
}

/// Runs DDL that takes its turn among instances. Writers queue behind a waiting DDL statement,
/// so it waits for a table only briefly, and lets them through between tries.
pub(crate) async fn run_ddl(link: &mut Link, sql: &'static str) -> Result<()> {
    const TRIES: u32 = 8;
    for _ in 0..TRIES {
        let mut tx = link.connection().await?.begin_with(BEGIN).await?;
        let result = async {
            sqlx::raw_sql("SET LOCAL lock_timeout = '500ms'")
                .execute(&mut *tx)
                .await?;
            sqlx::raw_sql(sql).execute(&mut *tx).await
        };
        match result.await.map_err(Error::from) {
            Ok(_) => return Ok(tx.commit().await?),
            Err(error) if error.code() == Some("55P03") => tx.rollback().await?,
            Err(error) => return Err(error),
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Err(Error::setup(
        "the install hit its lock timeout: an open transaction holds the table",
        "End that transaction (see pg_stat_activity) and start again.",
    ))
}
