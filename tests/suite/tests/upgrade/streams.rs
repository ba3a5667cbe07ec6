//! The upgrade renews each stream's triggers, whatever has become of its table.

use anyhow::Result;
use pgevents::admin;

use crate::v1::{TABLES, V1};

#[tokio::test]
async fn columns_that_were_renamed_since_are_followed() -> Result<()> {
    for table in ["picks", "picked_packs"] {
        let v1 = V1::new().await?;
        // The condition's column hands its name to another, which must not be tested instead.
        v1.sql(&format!(
            "ALTER TABLE {table} RENAME value TO amount; ALTER TABLE {table} RENAME code TO sku;
             ALTER TABLE {table} ADD value bigint"
        ))
        .await?;
        v1.upgrade().await?;
        v1.sql(&format!(
            "INSERT INTO {table} VALUES (1, 1), (2, -1);
             UPDATE {table} SET amount = 2 WHERE id = 1;
             UPDATE {table} SET id = 3 WHERE id = 1;
             UPDATE {table} SET amount = -1"
        ))
        .await?;
        let expected = ["insert 1", "update 1", "delete 3"];
        assert_eq!(v1.delivered("c").await?, expected, "{table}");
    }
    Ok(())
}

#[tokio::test]
async fn a_table_that_was_renamed_or_moved_since_is_followed() -> Result<()> {
    let v1 = V1::new().await?;
    v1.sql("CREATE SCHEMA other").await?;
    for table in TABLES {
        v1.sql(&format!(
            "ALTER TABLE {table} SET SCHEMA other; ALTER TABLE other.{table} RENAME TO new_{table}"
        ))
        .await?;
    }
    v1.upgrade().await?;
    for table in TABLES {
        v1.sql(&format!("INSERT INTO other.new_{table} VALUES (1)"))
            .await?;
        assert_eq!(v1.delivered("c").await?, ["insert 1"], "{table}");
    }
    Ok(())
}

#[tokio::test]
async fn a_trigger_that_was_disabled_before_the_upgrade_is_a_gap() -> Result<()> {
    for afterwards in [
        "",
        "ALTER TABLE items ENABLE ALWAYS TRIGGER pgevents_1_insert",
    ] {
        let v1 = V1::new().await?;
        v1.sql(&format!(
            "ALTER TABLE items DISABLE TRIGGER pgevents_1_insert; INSERT INTO items VALUES (1);
             {afterwards}"
        ))
        .await?;
        v1.upgrade().await?;
        let mut delivered = v1.delivered("c").await?;
        v1.sql("INSERT INTO packs VALUES (2)").await?;
        delivered.extend(v1.delivered("c").await?);
        delivered.dedup();
        assert_eq!(delivered, ["gap", "insert 2"], "{afterwards}");
    }
    Ok(())
}

#[tokio::test]
async fn tables_that_were_dropped_or_unwatched_do_not_stop_the_upgrade() -> Result<()> {
    let v1 = V1::new().await?;
    v1.sql(
        "INSERT INTO picks VALUES (1); DROP TABLE picks, packs CASCADE;
         ALTER TABLE picked_packs DROP value CASCADE; SELECT pgevents.unwatch('public.parts')",
    )
    .await?;
    v1.upgrade().await?;
    v1.sql(
        "INSERT INTO items VALUES (2); INSERT INTO parts VALUES (3);
         INSERT INTO picked_packs VALUES (4)",
    )
    .await?;
    let mut delivered = v1.delivered("c").await?;
    delivered.retain(|summary| summary != "gap");
    assert_eq!(delivered, ["insert 1", "insert 2"]);

    let problems = admin::status(&v1.pool).await?;
    for subject in ["stream public.picks", "stream public.packs"] {
        let named = problems.iter().any(|problem| problem.subject == subject);
        assert!(named, "{subject} is not in {problems:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_healthy_database_stays_healthy() -> Result<()> {
    let v1 = V1::new().await?;
    v1.upgrade().await?;
    assert_eq!(admin::status(&v1.pool).await?, []);
    assert!(admin::repair(&v1.pool).await?.is_empty());
    assert_eq!(v1.delivered("c").await?, [""; 0]);
    Ok(())
}
