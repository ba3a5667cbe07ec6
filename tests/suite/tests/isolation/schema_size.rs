//! Work that looks at every partition or table is linear in their number, or better.

use anyhow::Result;
use pgevents::PgEvent;
use pgevents_tests::{Item, receive, receive_all, run, scalar};

use crate::growth::Costs;
use crate::site::Site;

/// The SQL that watches another table with the columns of an [`Item`].
fn watch(table: &str) -> String {
    Item::TRIGGER_SQL.replace(Item::TABLE, table)
}

#[tokio::test]
async fn an_empty_receive_is_linear_in_the_partitions() -> Result<()> {
    let site = Site::new().await?;
    let tables = [100, 1500].map(|size| (size, format!("parted_{size}")));
    for (size, table) in &tables {
        let create = format!(
            "CREATE TABLE {table} (LIKE items) PARTITION BY LIST (id);
             DO $$ BEGIN
                 FOR id IN 1..{size} LOOP
                     EXECUTE format('CREATE TABLE {table}_%s PARTITION OF {table} FOR VALUES IN (%1$s)', id);
                 END LOOP;
             END $$;
             {};
             SELECT pgevents.subscribe('{table}', 'public.{table}');
             INSERT INTO {table} VALUES (1, 0)",
            watch(table)
        );
        site.db.execute(&create).await?;
    }
    // Both are measured once the catalog's indexes have their final depth.
    let mut costs = Costs::default();
    for (size, table) in tables {
        assert_eq!(receive_all(&site.pool, &table).await?.len(), 1);
        let buffers = site.usual_buffers(async || {
            assert!(receive(&site.pool, &table, 100).await?.is_empty());
            Ok(())
        });
        costs.record("receive", size, buffers.await?);
    }
    costs.assert_linear();
    Ok(())
}

#[tokio::test]
async fn a_cleanup_round_is_linear_in_the_tables() -> Result<()> {
    let site = Site::new().await?;
    let mut costs = Costs::default();
    for numbers in [1..=10, 11..=60] {
        let size = *numbers.end();
        for table in numbers.map(|number| format!("table_{number}")) {
            let create = format!("CREATE TABLE {table} (LIKE items); {}", watch(&table));
            run(&site.pool, &create).await?;
        }
        let writes: String = (1..=size)
            .map(|number| format!("INSERT INTO table_{number} VALUES (1, 0);"))
            .collect();
        let buffers = site.usual_buffers(async || {
            site.writer().execute(&writes).await?;
            assert_eq!(cleanup_round(&site).await?, size);
            Ok(())
        });
        costs.record("a round", size, buffers.await?);
    }
    costs.assert_linear();
    Ok(())
}

/// Cleans up until nothing is left, and returns how many entries went.
async fn cleanup_round(site: &Site) -> Result<i64> {
    let mut total = 0;
    loop {
        match scalar::<i64>(&site.pool, "SELECT pgevents.cleanup('0')").await? {
            0 => return Ok(total),
            removed => total += removed,
        }
    }
}
