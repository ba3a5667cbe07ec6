//! `pg_dump`, with psql and `pg_restore`.

use anyhow::Result;
use pgevents::PgEvent;
use pgevents_tests::Item;

use crate::shop::{Cluster, Gap, Method, Name, Stream};
use crate::support::{assert_a_new_topic_works, busy_shop, old, receive, young};

/// How the transaction ids of the copy's cluster compare with those of the original's.
#[derive(Clone, Copy)]
enum Ids {
    Behind,
    Ahead,
    Same,
}

async fn nothing_is_lost_or_repeated(method: Method, ids: Ids) -> Result<()> {
    let (from, to) = match ids {
        Ids::Behind => (old().await?, young().await?),
        Ids::Ahead => (young().await?, old().await?),
        Ids::Same => (young().await?, young().await?),
    };
    let mut shop = busy_shop(from).await?;
    shop.dump_and_restore(method, to).await?;
    shop.write().await?;
    shop.check().await?;
    assert_a_new_topic_works(&shop.site).await
}

cases! {
    a_script_in_a_younger_cluster => nothing_is_lost_or_repeated(Method::Plain, Ids::Behind),
    a_script_in_the_same_cluster => nothing_is_lost_or_repeated(Method::Plain, Ids::Same),
    the_custom_format => nothing_is_lost_or_repeated(Method::Custom, Ids::Ahead),
    the_directory_format_with_jobs => nothing_is_lost_or_repeated(Method::Directory, Ids::Behind),
    a_single_transaction => nothing_is_lost_or_repeated(Method::SingleTransaction, Ids::Behind),
    clean_into_the_same_database => nothing_is_lost_or_repeated(Method::Clean, Ids::Same),
    create => nothing_is_lost_or_repeated(Method::Create, Ids::Ahead),
    no_owner_loaded_without_a_superuser => nothing_is_lost_or_repeated(Method::NoOwner, Ids::Behind),
    no_acl_and_then_repair => nothing_is_lost_or_repeated(Method::NoAcl, Ids::Ahead),
    inserts => nothing_is_lost_or_repeated(Method::Inserts, Ids::Behind),
    no_unlogged_table_data => nothing_is_lost_or_repeated(Method::NoUnloggedTableData, Ids::Ahead),
    the_schema_and_then_the_data => nothing_is_lost_or_repeated(Method::SchemaThenData, Ids::Behind),
    section_by_section => nothing_is_lost_or_repeated(Method::Sections, Ids::Ahead),

    a_chain_of_restores_with_readers_between => chain_of_restores(true),
    a_chain_of_restores_with_no_reader_between => chain_of_restores(false),
    an_older_dump_gives_only_the_live_stream_a_gap => go_back(Method::Custom),
    an_older_dump_over_the_same_database_does_too => go_back(Method::Clean),
}

/// New clusters hand out the same object ids and transaction ids. Clones also share their system
/// identifier, so that only a reader in each can tell one from the next.
async fn chain_of_restores(with_readers: bool) -> Result<()> {
    let mut shop = busy_shop(young().await?).await?;
    for _ in 0..3 {
        let cluster = match with_readers {
            true => Cluster::cloned().await?,
            false => Cluster::fresh().await?,
        };
        shop.dump_and_restore(Method::Plain, &cluster).await?;
        shop.write().await?;
        if with_readers {
            shop.fall_behind().await?;
        }
    }
    shop.check().await
}

async fn go_back(method: Method) -> Result<()> {
    let mut shop = busy_shop(old().await?).await?;
    shop.go_back_to_dump(method, young().await?).await?;
    shop.check().await
}

#[tokio::test]
async fn there_and_back_again() -> Result<()> {
    let mut shop = busy_shop(young().await?).await?;
    for cluster in [old().await?, young().await?] {
        shop.dump_and_restore(Method::Create, cluster).await?;
        shop.fall_behind().await?;
    }
    shop.check().await
}

#[tokio::test]
async fn tables_columns_and_types_that_were_renamed_before_the_dump() -> Result<()> {
    let mut shop = busy_shop(old().await?).await?;
    for name in [Name::Column, Name::Tables, Name::Type] {
        shop.rename(name).await?;
    }
    shop.dump_and_restore(Method::Custom, young().await?)
        .await?;
    shop.check().await
}

#[tokio::test]
async fn a_truncation_before_the_first_reader_is_delivered() -> Result<()> {
    let mut shop = busy_shop(old().await?).await?;
    shop.dump_and_restore(Method::Plain, young().await?).await?;
    for _ in 0..4 {
        shop.truncate().await?;
    }
    shop.check().await
}

/// When a partition loses its rows.
#[derive(Clone, Copy, PartialEq)]
enum Moment {
    BeforeTheDump,
    InTheCopy,
}

/// No reader runs between the loss and the copy's first one. Without its guard, the partition is
/// one that only SQL readers have seen.
async fn a_partition_loses_its_rows(moment: Moment, is_guarded: bool) -> Result<()> {
    for is_replaced in [true, false] {
        let mut shop = busy_shop(old().await?).await?;
        shop.drop_partition().await?;
        shop.write().await?;
        if is_guarded {
            shop.clean_up().await?;
        }
        shop.check_sql_readers().await?;
        if moment == Moment::InTheCopy {
            shop.dump_and_restore(Method::Plain, young().await?).await?;
        }
        match is_replaced {
            true => shop.drop_partition().await?,
            false => shop.truncate_partition().await?,
        }
        if moment == Moment::BeforeTheDump {
            shop.dump_and_restore(Method::Plain, young().await?).await?;
        }
        shop.check_sql_readers().await?;
        // The loss is told once, and not again in the next copy.
        shop.dump_and_restore(Method::Plain, old().await?).await?;
        shop.check().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_guarded_partition_that_loses_its_rows_around_a_dump_gives_a_gap() -> Result<()> {
    a_partition_loses_its_rows(Moment::BeforeTheDump, true).await?;
    a_partition_loses_its_rows(Moment::InTheCopy, true).await
}

#[tokio::test]
async fn a_counted_partition_that_loses_its_rows_around_a_dump_gives_a_gap() -> Result<()> {
    a_partition_loses_its_rows(Moment::BeforeTheDump, false).await?;
    a_partition_loses_its_rows(Moment::InTheCopy, false).await
}

#[tokio::test]
async fn a_counted_partition_gives_no_gap_in_a_copy_however_its_name_was_quoted() -> Result<()> {
    let mut shop = busy_shop(old().await?).await?;
    shop.drop_partition().await?;
    shop.check_sql_readers().await?;
    shop.change_setting("quote_all_identifiers = on").await?;
    shop.write().await?;
    shop.dump_and_restore(Method::Plain, young().await?).await?;
    shop.check().await
}

#[tokio::test]
async fn cleanup_as_the_first_reader_keeps_what_is_not_acknowledged() -> Result<()> {
    let mut shop = busy_shop(young().await?).await?;
    shop.dump_and_restore(Method::Custom, old().await?).await?;
    shop.write().await?;
    shop.clean_up_everything().await?;
    shop.check().await
}

#[tokio::test]
async fn a_trigger_that_was_disabled_in_the_dump_is_a_problem_and_a_gap() -> Result<()> {
    let mut shop = busy_shop(old().await?).await?;
    shop.site
        .sql("ALTER TABLE orders DISABLE TRIGGER USER")
        .await?;
    shop.write_unseen().await?;
    shop.dump_and_restore(Method::Custom, young().await?)
        .await?;
    shop.mend().await?;
    shop.check().await
}

#[tokio::test]
async fn a_dump_without_the_data_of_an_unlogged_outbox_gives_a_gap() -> Result<()> {
    let mut shop = busy_shop(old().await?).await?;
    shop.site.sql("SELECT pgevents.set_unlogged(true)").await?;
    shop.check().await?;
    shop.check_sql_readers().await?;
    // It is captured, but the dump leaves it out.
    shop.write_unseen().await?;
    for stream in Stream::ALL {
        shop.expect_gap(stream, Gap::Allowed);
    }
    shop.dump_and_restore(Method::NoUnloggedTableData, young().await?)
        .await?;
    shop.check_sql_readers().await
}

#[tokio::test]
async fn a_grant_to_a_missing_role_loads_and_holds_once_the_role_is_made() -> Result<()> {
    let mut shop = busy_shop(old().await?).await?;
    shop.site.superuser.execute("CREATE ROLE auditor").await?;
    shop.site
        .sql("SELECT pgevents.grant('read', 'public.orders', 'auditor')")
        .await?;
    shop.dump_and_restore(Method::Plain, young().await?).await?;
    shop.check().await?;

    shop.site.superuser.execute("CREATE ROLE auditor").await?;
    let subscribe =
        |stream| format!("SET ROLE auditor; SELECT pgevents.subscribe('{stream}', '{stream}')");
    shop.site
        .superuser
        .execute(&subscribe("public.orders"))
        .await?;
    let refusal = shop
        .site
        .superuser
        .execute(&subscribe("jobs"))
        .await
        .unwrap_err();
    assert!(
        refusal.to_string().contains("lacks the read privilege"),
        "{refusal}"
    );
    Ok(())
}

#[tokio::test]
async fn a_schema_only_dump_is_an_empty_installation_that_still_watches() -> Result<()> {
    let shop = busy_shop(old().await?).await?;
    let copy = shop.site.copy_schema(young().await?).await?;

    // No new stream may be taken for one whose triggers came with the schema.
    copy.sql("SELECT pgevents.create_topic('first'); SELECT pgevents.subscribe('first', 'first')")
        .await?;
    copy.sql("CREATE TABLE items (id bigint PRIMARY KEY, value bigint NOT NULL)")
        .await?;
    copy.sql(Item::TRIGGER_SQL).await?;
    copy.sql("SELECT pgevents.subscribe('items', 'public.items')")
        .await?;
    copy.sql("INSERT INTO orders VALUES (1, 1); INSERT INTO lines VALUES (2, 2), (3, 3)")
        .await?;
    copy.sql("INSERT INTO visits VALUES (4, 4); INSERT INTO items VALUES (5, 5)")
        .await?;
    let new_ids = async |consumer| {
        let events = receive(&copy, consumer).await?;
        anyhow::Ok(
            events
                .iter()
                .map(|event| event["new"]["id"].clone())
                .collect::<Vec<_>>(),
        )
    };
    assert_eq!(new_ids("first").await?, [0; 0]);
    assert_eq!(new_ids("items").await?, [5]);

    let watched = "ARRAY['public.orders', 'public.lines', 'public.visits']";
    copy.sql(&format!(
        "SELECT pgevents.subscribe('watched', {watched}, 'oldest')"
    ))
    .await?;
    assert_eq!(new_ids("watched").await?, [1, 2, 4]);
    let consumers: Vec<String> = copy
        .column("SELECT consumer FROM pgevents.consumer_stats() ORDER BY 1")
        .await?;
    assert_eq!(consumers, ["first", "items", "watched"]);
    let problems = copy.problems().await?;
    assert!(problems.is_empty(), "{problems:?}");
    assert_a_new_topic_works(&copy).await
}
