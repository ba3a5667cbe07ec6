//! Rewrites, partition upkeep, renames and swaps.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use pgevents_tests::soon;

use crate::shop::{Cluster, Name, Rewrite, Shop, Site, UNUSUAL_SETTINGS};
use crate::support::{busy_shop, skip, young};

/// Checks the readers after steps that are taken while they are behind.
async fn after(steps: impl AsyncFnOnce(&mut Shop) -> Result<()>) -> Result<()> {
    check_after(busy_shop(young().await?).await?, steps).await
}

/// The same in a cluster of its own, where no other test's transactions hold an extension up.
async fn with(extension: &str, steps: impl AsyncFnOnce(&mut Shop) -> Result<()>) -> Result<()> {
    let cluster = young().await?;
    if !Site::empty(cluster).await?.has_extension(extension).await? {
        return skip(&format!("this server has no {extension}"));
    }
    check_after(busy_shop(&Cluster::cloned().await?).await?, steps).await
}

async fn check_after(
    mut shop: Shop,
    steps: impl AsyncFnOnce(&mut Shop) -> Result<()>,
) -> Result<()> {
    shop.clean_up().await?;
    steps(&mut shop).await?;
    shop.check().await
}

cases! {
    vacuum_full_gives_no_gap => after(async |shop| shop.rewrite(Rewrite::VacuumFull).await),
    cluster_gives_no_gap => after(async |shop| shop.rewrite(Rewrite::Cluster).await),
    retyping_a_partitions_uncaptured_column_gives_no_gap =>
        after(async |shop| shop.rewrite(Rewrite::RetypeUncapturedColumn).await),
    retyping_a_captured_column_gives_no_gap => after(Shop::retype_captured_column),
    renames_give_no_gap => after(rename_everything),
    rotating_the_partitions_of_inserts_gives_no_gap => after(async |shop| {
        shop.rotate_logs().await?;
        shop.rotate_logs().await
    }),
    rewriting_the_outbox_under_readers_loses_nothing => after(switch_logging_under_readers),
    unusual_settings_change_nothing => after(try_each_setting),

    a_dropped_partition_gives_a_gap => after(Shop::drop_partition),
    a_truncated_partition_gives_a_gap => after(Shop::truncate_partition),
    swapped_names_give_a_gap_and_a_problem_until_repair => after(Shop::swap_tables),
    a_paused_trigger_gives_a_gap => after(Shop::pause_triggers),

    reindexing_and_then_pg_repack_is_no_restore => with("pg_repack", reindex_and_repack),
    pg_repack_under_readers_loses_nothing => with("pg_repack", repack_under_readers),
    pg_partman_gives_no_gap => with("pg_partman", run_partman_thrice),
}

async fn rename_everything(shop: &mut Shop) -> Result<()> {
    for name in [Name::Type, Name::Column, Name::Tables] {
        shop.rename(name).await?;
        shop.fall_behind().await?;
    }
    Ok(())
}

async fn try_each_setting(shop: &mut Shop) -> Result<()> {
    for setting in UNUSUAL_SETTINGS {
        shop.change_setting(setting).await?;
        shop.check_sql_readers().await.context(setting)?;
    }
    Ok(())
}

async fn reindex_and_repack(shop: &mut Shop) -> Result<()> {
    shop.rewrite(Rewrite::ReindexConcurrently).await?;
    shop.fall_behind().await?;
    shop.rewrite(Rewrite::Repack).await?;
    shop.ensure_healthy().await?;
    shop.repair_needlessly().await
}

/// Short transactions only, since a rewrite waits for open ones and makes the rest wait for it.
async fn work(shop: &mut Shop) -> Result<()> {
    shop.write().await?;
    shop.read_some().await?;
    shop.fail_some().await
}

async fn switch_logging_under_readers(shop: &mut Shop) -> Result<()> {
    let site = Site::existing(&shop.site.cluster, shop.site.name())?;
    let switches = tokio::spawn(async move {
        for unlogged in [true, false].repeat(15) {
            site.sql(&format!("SELECT pgevents.set_unlogged({unlogged})"))
                .await?;
        }
        anyhow::Ok(())
    });
    while !switches.is_finished() {
        work(shop).await?;
    }
    switches.await?
}

async fn repack_under_readers(shop: &mut Shop) -> Result<()> {
    shop.site
        .superuser
        .execute("CREATE EXTENSION pg_repack")
        .await?;
    let mut pg_repack = shop.site.superuser.tool("pg_repack")?;
    pg_repack
        .args(["--no-order", "--schema=pgevents"])
        .stderr(Stdio::piped());
    let mut running = tokio::process::Command::from(pg_repack)
        .kill_on_drop(true)
        .spawn()?;
    soon(async {
        while running.try_wait()?.is_none() {
            work(shop).await?;
        }
        anyhow::Ok(())
    })
    .await??;
    let output = running.wait_with_output().await?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}

async fn run_partman_thrice(shop: &mut Shop) -> Result<()> {
    for _ in 0..3 {
        shop.run_partman().await?;
        shop.read_some().await?;
    }
    let partitions = "SELECT inhrelid::regclass::text FROM pg_inherits
                      WHERE inhparent = 'logs'::regclass ORDER BY 1";
    let partitions: Vec<String> = shop.site.column(partitions).await?;
    assert_eq!(partitions, ["logs_p10", "logs_p20", "logs_p30"]);
    Ok(())
}
