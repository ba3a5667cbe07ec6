//! `pg_upgrade`, copies of files, and logical replication.

use anyhow::Result;

use crate::shop::{Cluster, Ending, Gap, Method, Name, Site};
use crate::support::{assert_a_new_topic_works, busy_shop, skip, young};

#[tokio::test]
async fn template_copies_that_get_one_home_in_two_clones_go_on_exactly() -> Result<()> {
    let mut shop = busy_shop(young().await?).await?;
    for age in [3000, 1] {
        let clone = Cluster::cloned().await?;
        clone.age(age).await?;
        shop.dump_and_restore(Method::Plain, &clone).await?;
        shop.check_sql_readers().await?;
        shop.copy_template().await?;
        shop.write().await?;
        shop.check_sql_readers().await?;
    }
    shop.check().await
}

#[tokio::test]
async fn pg_upgrade_needs_no_step_and_gives_no_gap() -> Result<()> {
    let mut shop = busy_shop(&Cluster::cloned().await?).await?;
    shop.rename(Name::Column).await?;
    shop.upgrade_cluster().await?;
    shop.write().await?;
    shop.check().await?;
    assert_a_new_topic_works(&shop.site).await
}

#[tokio::test]
async fn pg_upgrade_from_an_older_major_version_does_the_same() -> Result<()> {
    let Some(older) = Cluster::settings().older_version()? else {
        return skip("PGEVENTS_OLDER_PG_BIN is not set");
    };
    let mut shop = busy_shop(&Cluster::with_roles(older.start()?).await?).await?;
    let version = "SELECT current_setting('server_version_num')::integer";
    let before: Vec<i32> = shop.site.column(version).await?;
    shop.upgrade_cluster().await?;
    assert!(shop.site.column::<i32>(version).await? > before);
    shop.write().await?;
    shop.check().await
}

#[tokio::test]
async fn a_copy_of_a_template_goes_on_exactly() -> Result<()> {
    let mut shop = busy_shop(young().await?).await?;
    shop.copy_template().await?;
    shop.write().await?;
    shop.check().await?;
    assert_a_new_topic_works(&shop.site).await
}

#[tokio::test]
async fn a_cluster_of_another_encoding_and_epoch_goes_on_exactly() -> Result<()> {
    let mut server = Cluster::settings().encoding("LATIN1").start()?;
    server.set_transaction_epoch(5)?;
    let mut shop = busy_shop(young().await?).await?;
    for cluster in [&Cluster::with_roles(server).await?, young().await?] {
        shop.dump_and_restore(Method::Custom, cluster).await?;
        shop.fall_behind().await?;
    }
    shop.check().await
}

#[tokio::test]
async fn a_promoted_standby_goes_on_exactly_for_consumers() -> Result<()> {
    let mut shop = busy_shop(&Cluster::cloned().await?).await?;
    let standby = shop.site.cluster.server().standby()?;
    let login = standby.superuser().clone();
    let copy = Site::existing(&Cluster::of(standby), shop.site.name())?;
    assert!(
        !copy.problems().await?.is_empty(),
        "`status` is healthy on a standby"
    );
    login.execute("SELECT pg_promote()").await?;
    shop.move_to(copy).await?;
    shop.expect_live_gap(Gap::Allowed);
    shop.check().await
}

cases! {
    a_switch_over_after_the_subscription_is_dropped => switch_over(Ending::Dropped),
    a_switch_over_after_the_subscription_is_disabled => switch_over(Ending::Disabled),
    a_cold_copy_that_is_put_back_gives_the_live_stream_a_gap => put_back(0),
    a_cold_copy_gives_it_after_the_lost_transaction_ids_are_used_again => put_back(2000),
}

async fn switch_over(ending: Ending) -> Result<()> {
    let mut shop = busy_shop(&Cluster::cloned().await?).await?;
    let subscriber = shop.subscribe_copy(&Cluster::fresh().await?).await?;
    shop.switch_over(subscriber, ending).await?;
    shop.write().await?;
    shop.check().await?;
    assert_a_new_topic_works(&shop.site).await
}

#[tokio::test]
async fn a_switch_over_after_pg_createsubscriber() -> Result<()> {
    let mut shop = busy_shop(&Cluster::cloned().await?).await?;
    if !shop.site.has_pg_createsubscriber().await? {
        return skip("pg_createsubscriber needs PostgreSQL 17");
    }
    let subscriber = shop.convert_standby()?;
    shop.switch_over(subscriber, Ending::Dropped).await?;
    shop.write().await?;
    shop.check().await?;
    assert_a_new_topic_works(&shop.site).await
}

async fn put_back(later_transactions: u32) -> Result<()> {
    let mut shop = busy_shop(&Cluster::cloned().await?).await?;
    shop.go_back_to_cold_copy().await?;
    shop.write().await?;
    shop.site.cluster.age(later_transactions).await?;
    shop.check().await
}

#[tokio::test]
async fn a_cold_copy_that_holds_all_that_was_read_gives_no_gap() -> Result<()> {
    let mut shop = busy_shop(&Cluster::cloned().await?).await?;
    shop.site.disconnect().await?;
    let copy = shop.site.cluster.server().cold_copy()?;
    shop.site
        .superuser
        .execute("INSERT INTO orders VALUES (-1, -1)")
        .await?;
    shop.site.cluster.server().put_back(&copy)?;
    shop.check().await
}
