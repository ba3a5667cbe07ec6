//! Capture works for any writer, whatever its grants and settings.

use anyhow::Result;
use pgevents::admin;
use pgevents_tests::{assert_refused, soon};

use crate::mirror::{ITEMS, Mirror, Row};

both_ways! {
    items(table = "items") { id: i64, value: i64 }
    a_writer_needs_no_grant_beyond_its_table,
    a_column_that_the_struct_omits_stays_in_the_table,
    origin_and_muting_last_for_one_transaction,
}

both_ways! {
    filtered(table = "items", when = "value <> 7", update_of(value)) { id: i64, value: i64 }
    names_on_the_writers_search_path_are_never_used,
}

async fn a_writer_needs_no_grant_beyond_its_table<T: Row>() -> Result<()> {
    let mut m = Mirror::<T>::new(ITEMS).await?;
    let writer = m.db.role().await?;
    m.sql(&format!(
        "GRANT INSERT, TRUNCATE ON items TO {}",
        writer.user()
    ))
    .await?;
    writer
        .execute(
            "CREATE TEMP TABLE outbox (); CREATE TEMP TABLE streams (); SET search_path = '';
             TRUNCATE public.items; INSERT INTO public.items VALUES (1)",
        )
        .await?;
    assert_refused(
        writer.execute("TABLE pgevents.outbox").await,
        "permission denied",
    );
    m.expect(&[("", "TI")]).await?;

    let replica = "SET session_replication_role = replica; INSERT INTO items VALUES (2)";
    m.db.superuser().execute(replica).await?;
    m.expect(&[("", "I")]).await
}

async fn names_on_the_writers_search_path_are_never_used<T: Row>() -> Result<()> {
    let mut m = Mirror::<T>::new(ITEMS).await?;
    m.sql(include_str!("shadows.sql")).await?;
    m.db.execute(
        "CREATE TEMP TABLE text (); CREATE TEMP TABLE int8 (); CREATE TEMP TABLE \"char\" ();
         CREATE TEMP TABLE bool (); CREATE TEMP TABLE pg_class (); CREATE TEMP TABLE refcursor ();
         SET search_path = shadows, pg_catalog; SET pgevents.mute = 'none';
         INSERT INTO public.items VALUES (1); UPDATE public.items SET value = 1; DELETE FROM public.items;
         TRUNCATE public.items",
    )
    .await?;
    m.expect(&[("", "IUDT")]).await?;
    assert!(
        !m.scalar::<bool>("SELECT is_called FROM shadows.calls")
            .await?
    );
    Ok(())
}

async fn a_column_that_the_struct_omits_stays_in_the_table<T: Row>() -> Result<()> {
    let mut m = Mirror::<T>::new(&format!("{ITEMS}; ALTER TABLE items ADD secret text")).await?;
    let mut consumer = T::consumer(&m.listener, "reader").await?;
    let writes = "INSERT INTO items VALUES (1, NULL, 'hunter2'), (2, 2, 'hunter2');
                  UPDATE items SET secret = 'hunter3'";
    assert_eq!(m.events(writes).await?, "EI");
    soon(consumer.receive()).await??.1.commit().await?;

    let letters = admin::dead_letters(&m.pool, "reader", 0, 10).await?;
    assert_eq!(letters.len(), 1);
    let stored: String = m
        .scalar("SELECT concat(ARRAY(SELECT o FROM pgevents.outbox o), ARRAY(SELECT d FROM pgevents.dead d))")
        .await?;
    let seen = format!("{stored} {letters:?} {:?}", m.items);
    assert!(seen.contains("(2,2)") && !seen.contains("hunter"), "{seen}");
    Ok(())
}

async fn origin_and_muting_last_for_one_transaction<T: Row>() -> Result<()> {
    let mut m = Mirror::<T>::new(ITEMS).await?;
    let writer = m.db.role().await?;
    m.sql(&format!("GRANT ALL ON items TO {}", writer.user()))
        .await?;
    let mut session = writer.connect().await?;
    assert!(T::mute(&mut session).await.is_err());
    writer
        .execute("SET pgevents.mute = '<1>'; INSERT INTO items VALUES (0)")
        .await?;
    m.sql(&format!(
        "SELECT pgevents.grant('mute', 'public.items', '{}')",
        writer.user()
    ))
    .await?;

    sqlx::raw_sql("BEGIN").execute(&mut session).await?;
    pgevents::set_origin(&mut session, "import 'é'").await?;
    sqlx::raw_sql("INSERT INTO items VALUES (1)")
        .execute(&mut session)
        .await?;
    T::mute(&mut session).await?;
    // After the commit both settings are '', not unset.
    let rest = "TRUNCATE items; INSERT INTO items VALUES (2); UPDATE items SET value = 1; DELETE FROM items;
                COMMIT; INSERT INTO items VALUES (3)";
    sqlx::raw_sql(rest).execute(&mut session).await?;

    assert_eq!(m.events("").await?, "III");
    let origins: Vec<_> = m
        .items
        .iter()
        .flatten()
        .map(|event| event.meta().origin.as_deref())
        .collect();
    assert_eq!(origins, [None, Some("import 'é'"), None]);
    Ok(())
}
