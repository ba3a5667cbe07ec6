//! `repair` is safe to run at any time.

use anyhow::Result;

use crate::shop::{Method, Site};
use crate::support::{busy_shop, old, young};

/// The version of each catalog row that a repair could write.
async fn catalog(site: &Site) -> Result<Vec<String>> {
    let rows = "SELECT concat_ws(' ', name, xmin) FROM (
                    SELECT tgname AS name, xmin FROM pg_trigger
                    UNION ALL SELECT proname, xmin FROM pg_proc WHERE oid >= 16384
                    UNION ALL SELECT relname, xmin FROM pg_class WHERE oid >= 16384
                    UNION ALL SELECT typname, xmin FROM pg_type WHERE oid >= 16384
                    UNION ALL SELECT nspname, xmin FROM pg_namespace) catalog
                ORDER BY 1";
    site.column(rows).await
}

async fn assert_repair_changes_nothing(site: &Site) -> Result<()> {
    let before = catalog(site).await?;
    assert_eq!(site.repair().await?, 0);
    assert_eq!(catalog(site).await?, before);
    Ok(())
}

#[tokio::test]
async fn it_changes_nothing_when_nothing_is_wrong() -> Result<()> {
    let mut shop = busy_shop(young().await?).await?;
    assert_repair_changes_nothing(&shop.site).await?;
    shop.check().await
}

#[tokio::test]
async fn it_changes_nothing_the_second_time() -> Result<()> {
    let mut shop = busy_shop(young().await?).await?;
    shop.disable_triggers().await?;
    shop.check().await?;
    assert_repair_changes_nothing(&shop.site).await?;
    shop.check().await
}

#[tokio::test]
async fn it_does_no_harm_as_the_first_call_in_a_copy() -> Result<()> {
    let mut shop = busy_shop(old().await?).await?;
    shop.dump_and_restore(Method::Custom, young().await?)
        .await?;
    shop.write().await?;
    shop.site.repair().await?;
    assert_repair_changes_nothing(&shop.site).await?;
    shop.check().await
}

#[tokio::test]
async fn it_changes_nothing_under_writers_and_readers() -> Result<()> {
    let mut shop = busy_shop(young().await?).await?;
    let site = Site::existing(&shop.site.cluster, shop.site.name())?;
    let repairs = async {
        while site.repair().await? == 0 {}
        anyhow::bail!("`repair` did something, although nothing was wrong")
    };
    let work = async {
        for _ in 0..5 {
            shop.fall_behind().await?;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        outcome = repairs => return outcome,
        outcome = work => outcome?,
    }
    shop.check().await
}
