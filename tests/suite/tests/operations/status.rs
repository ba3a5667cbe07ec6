//! `status` cannot be healthy by mistake, and the fix that it names mends what it finds.

use anyhow::{Context, Result};

use crate::shop::{Cluster, Gap, Stream};
use crate::support::{busy_shop, young};

/// What a damage means for readers.
#[derive(Clone, Copy)]
enum Effect {
    /// An order that is written meanwhile is not captured.
    StopsCapture,
    /// Nothing is written meanwhile, but something could have been lost.
    MayGiveGaps,
    LosesNothing,
}
use Effect::{LosesNothing, MayGiveGaps, StopsCapture};

/// The superuser does the damage, with the helpers of `damages.sql`.
async fn is_found_and_mended(effect: Effect, damage: &str) -> Result<()> {
    let mut shop = busy_shop(young().await?).await?;
    shop.ensure_healthy().await?;
    let script = [include_str!("damages.sql"), damage].concat();
    shop.site
        .superuser
        .execute(&script)
        .await
        .context("cannot do the damage")?;
    match effect {
        StopsCapture => shop.write_unseen().await?,
        MayGiveGaps => Stream::ALL
            .into_iter()
            .for_each(|stream| shop.expect_gap(stream, Gap::Allowed)),
        LosesNothing => {}
    }
    shop.mend().await?;
    shop.repair_needlessly().await?;
    shop.check().await
}

macro_rules! damages {
    ($($name:ident: $effect:expr, $damage:expr;)*) => {
        cases! { $($name => is_found_and_mended($effect, $damage),)* }
    };
}

damages! {
    a_missing_trigger: StopsCapture, "CALL pg_temp.on_insert_trigger('DROP TRIGGER %I ON orders')";
    a_disabled_trigger: StopsCapture,
        "CALL pg_temp.on_insert_trigger('ALTER TABLE orders DISABLE TRIGGER %I')";
    an_altered_trigger: StopsCapture,
        "CALL pg_temp.on_insert_trigger('
             CREATE OR REPLACE TRIGGER %1$I AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION do_nothing();
             ALTER TABLE orders ENABLE ALWAYS TRIGGER %1$I')";
    a_trigger_only_for_replicas: StopsCapture,
        "CALL pg_temp.on_insert_trigger('ALTER TABLE orders ENABLE REPLICA TRIGGER %I')";
    a_trigger_that_is_not_always: MayGiveGaps, "ALTER TABLE lines ENABLE TRIGGER USER";
    a_disabled_trigger_on_a_partition: MayGiveGaps, "ALTER TABLE visits_odd DISABLE TRIGGER USER";
    a_partitions_trigger_that_is_not_always: MayGiveGaps, "ALTER TABLE visits_odd ENABLE TRIGGER USER";
    a_trigger_on_a_second_table: MayGiveGaps,
        "CREATE TABLE twin (LIKE orders); ALTER TABLE twin OWNER TO shop_owner;
         CALL pg_temp.on_insert_trigger('DO $do$ BEGIN
             EXECUTE replace(%2$L, ''ON public.orders'', ''ON public.twin''); END $do$')";
    a_trigger_with_no_stream: MayGiveGaps,
        "CALL pg_temp.on_insert_trigger('DO $do$ BEGIN
             EXECUTE replace(%2$L, %1$L, regexp_replace(%1$L, ''[0-9]+'', ''999'')); END $do$')";
    a_table_that_was_dropped_and_made_again: StopsCapture,
        "CREATE TABLE kept (LIKE orders INCLUDING ALL); INSERT INTO kept TABLE orders; DROP TABLE orders;
         ALTER TABLE kept RENAME TO orders; ALTER TABLE orders OWNER TO shop_owner";

    no_usage_of_the_schema: LosesNothing, "REVOKE USAGE ON SCHEMA pgevents FROM PUBLIC";
    create_in_the_schema: LosesNothing, "GRANT CREATE ON SCHEMA pgevents TO shop_app";
    create_in_the_internal_schema: LosesNothing, "GRANT CREATE ON SCHEMA pgevents_internal TO PUBLIC";
    access_to_our_tables: LosesNothing, "GRANT SELECT, INSERT ON ALL TABLES IN SCHEMA pgevents TO shop_app";
    access_to_a_column_of_our_tables: LosesNothing, "GRANT SELECT (data) ON pgevents.outbox TO shop_app";
    no_execute_on_a_public_function: LosesNothing, "REVOKE EXECUTE ON FUNCTION pgevents.receive FROM PUBLIC";
    no_execute_on_any_function: LosesNothing,
        "CALL pg_temp.run_each($$SELECT format('REVOKE ALL ON ROUTINE %s FROM PUBLIC', signature)
                                 FROM our_functions$$)";
    execute_on_every_function: LosesNothing,
        "CALL pg_temp.run_each($$SELECT format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', signature)
                                 FROM our_functions$$)";
    usage_of_the_seal: LosesNothing,
        "CALL pg_temp.run_each($$SELECT format('GRANT USAGE ON DOMAIN %s TO PUBLIC', name) FROM our_seal$$)";

    missing_indexes: LosesNothing,
        "CALL pg_temp.run_each($$SELECT format('DROP INDEX %s', indexrelid::regclass)
                                 FROM our_indexes WHERE NOT indisunique$$)";
    a_missing_primary_key: LosesNothing,
        "CALL pg_temp.run_each($$SELECT format('ALTER TABLE pgevents.outbox DROP CONSTRAINT %I', conname)
                                 FROM pg_constraint
                                 WHERE conrelid = 'pgevents.outbox'::regclass AND contype = 'p'$$)";
    invalid_indexes: LosesNothing,
        "UPDATE pg_index SET indisvalid = false WHERE indrelid = 'pgevents.outbox'::regclass";

    a_missing_function: LosesNothing, "DROP FUNCTION pgevents.nack";
    an_altered_function: LosesNothing, "ALTER FUNCTION pgevents.receive SECURITY INVOKER";
    a_function_with_another_body: LosesNothing,
        "UPDATE pg_proc SET prosrc = 'BEGIN END' WHERE oid = 'pgevents.receive'::regproc";

    row_security_on_our_table: MayGiveGaps,
        "ALTER TABLE pgevents.outbox ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY";
    a_trigger_on_our_table: MayGiveGaps,
        "CREATE TRIGGER swallow BEFORE INSERT ON pgevents.outbox FOR EACH ROW EXECUTE FUNCTION do_nothing()";
    a_rule_on_our_table: MayGiveGaps,
        "CREATE RULE swallow AS ON INSERT TO pgevents.outbox DO INSTEAD NOTHING";
}

#[tokio::test]
async fn a_cursor_ahead_of_the_server() -> Result<()> {
    let mut server = Cluster::settings().start_cloned()?;
    server.set_transaction_epoch(1)?;
    let mut shop = busy_shop(&Cluster::with_roles(server).await?).await?;
    shop.check().await?;
    shop.check_sql_readers().await?;
    shop.site.disconnect().await?;
    shop.site.cluster.server().set_transaction_epoch(0)?;
    for stream in Stream::ALL {
        shop.expect_gap(stream, Gap::Allowed);
    }
    shop.mend().await?;
    shop.check().await
}

#[tokio::test]
async fn a_subscription_that_feeds_our_tables() -> Result<()> {
    let mut shop = busy_shop(&Cluster::cloned().await?).await?;
    let subscriber = shop.subscribe_copy(&Cluster::cloned().await?).await?;
    shop.replicate_to(&subscriber).await?;
    let _publisher = std::mem::replace(&mut shop.site, subscriber);
    shop.mend().await?;
    shop.check().await
}

#[tokio::test]
async fn a_read_only_database() -> Result<()> {
    let mut shop = busy_shop(young().await?).await?;
    let (name, cluster) = (shop.site.name().to_owned(), shop.site.cluster.superuser());
    let read_only =
        |value| format!("ALTER DATABASE {name} SET default_transaction_read_only = {value}");
    cluster.execute(&read_only("on")).await?;
    shop.site.disconnect().await?;
    assert!(
        !shop.site.problems().await?.is_empty(),
        "`status` is healthy"
    );
    cluster.execute(&read_only("off")).await?;
    shop.site.disconnect().await?;
    shop.check().await
}
