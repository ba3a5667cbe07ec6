//! Programs of one release against the schema of another.

use anyhow::Result;
use pgevents::{Listener, PgEvent};
use pgevents_migrate::SCHEMA_VERSION;
use pgevents_tests::releases::V1_INSTALL_SQL;
use pgevents_tests::{
    Fixture, Item, assert_refused, assert_same_text, receive_all, scalar, setup_error, sqlstate,
    summaries, take,
};

use crate::v1::{V1, schema_dump};

/// Calls whose results a version 1 reader would take apart in version 1's way.
const V1_READS: [&str; 3] = [
    "read(ARRAY[1], NULL, NULL::pg_snapshot, NULL::pg_snapshot, 0::bigint, 100, 1000)",
    "poll(ARRAY[1], NULL, NULL::pg_snapshot, NULL::pg_snapshot, 0::bigint, 100, 1000,
          ARRAY[1], ARRAY[1], '{}'::bigint[], true, ARRAY[1], true)",
    "checkout('c', gen_random_uuid(), 100, 1000, interval '1 hour', NULL::integer)",
];

/// Its other calls, which may fail or succeed.
const V1_OTHER_CALLS: [&str; 9] = [
    "settle('c', gen_random_uuid(), NULL::bigint, NULL::interval)",
    "reject('c', gen_random_uuid(), 1024::bigint, 'failed', false)",
    "register('old', '[\"public.items\"]'::jsonb, 'now', 5, interval '1 second', 1)",
    "open('public.items', NULL::jsonb)",
    "describe(1)",
    "current_rows(1, 100, 1000)",
    "fire('yearly', now(), now())",
    "cleanup(interval '0')",
    "cleanup(interval '0')",
];

#[tokio::test]
async fn a_version_1_reader_is_stopped_and_harms_nothing() -> Result<()> {
    let v1 = V1::new().await?;
    let call = async |call| {
        sqlstate(
            v1.sql(&format!("BEGIN; SELECT pgevents.{call}; ROLLBACK"))
                .await,
        )
    };
    v1.sql("INSERT INTO items VALUES (1)").await?;
    for read in V1_READS {
        assert_eq!(call(read).await?, "ok", "{read}");
    }

    v1.upgrade().await?;
    v1.sql("INSERT INTO items VALUES (2)").await?;
    let call = async |call| sqlstate(v1.sql(&format!("SELECT pgevents.{call}")).await);
    for read in V1_READS {
        assert_ne!(call(read).await?, "ok", "{read}");
    }
    for other in V1_OTHER_CALLS {
        call(other).await?;
    }
    let events = receive_all(&v1.pool, "c").await?;
    assert_eq!(summaries(&events), ["insert 1", "insert 2"]);
    assert!(events.iter().all(|event| event.attempt == 1));
    Ok(())
}

#[tokio::test]
async fn a_version_1_writer_goes_on_with_its_prepared_statements() -> Result<()> {
    let v1 = V1::new().await?;
    let mut session = v1.db.connect().await?;
    let mut write = async |id: i64| {
        pgevents_tests::run(&mut session, "BEGIN").await?;
        let statements = [
            sqlx::query("SELECT pgevents.set_origin($1)").bind("old"),
            sqlx::query("SELECT pgevents.mute($1)").bind("public.items"),
            sqlx::query("INSERT INTO items VALUES ($1)").bind(id),
            sqlx::query("SELECT pgevents.send_batch($1, $2, $3, $4, make_interval(secs => $5))")
                .bind("notes")
                .bind("note")
                .bind(vec![format!(r#"{{"id": {id}}}"#)])
                .bind(vec![None::<String>])
                .bind(0.0),
        ];
        for statement in statements {
            statement.execute(&mut session).await?;
        }
        pgevents_tests::run(&mut session, "COMMIT").await
    };
    write(1).await?;
    v1.upgrade().await?;
    write(2).await?;
    let events = receive_all(&v1.pool, "c").await?;
    assert_eq!(summaries(&events), ["message 1", "message 2"]);
    assert_eq!(events[1].event["origin"], "old");
    Ok(())
}

#[tokio::test]
async fn version_1s_script_refuses_the_upgraded_schema() -> Result<()> {
    let v1 = V1::new().await?;
    v1.upgrade().await?;
    let before = schema_dump(&v1.db)?;
    assert_refused(
        v1.db.execute(V1_INSTALL_SQL).await,
        "newer than this script",
    );
    assert_same_text(&before, &schema_dump(&v1.db)?, "It changed the schema.")
}

#[tokio::test]
async fn this_client_asks_for_the_upgrade_or_runs_it_if_it_may() -> Result<()> {
    let v1 = V1::new().await?;
    let (cause, fix) = setup_error(Listener::connect(&v1.pool).await)?;
    assert!(cause.contains("version 1"), "{cause}");
    assert!(fix.contains("sqlx migrate run"), "{fix}");

    let installing = Listener::builder().runtime_install(true);
    let listener = installing.connect(&v1.pool).await?;
    let mut stream = Item::events(&listener).await?;
    v1.sql("INSERT INTO items VALUES (1)").await?;
    assert_eq!(
        take(&mut stream, 1).await?[0].row().map(|row| row.id),
        Some(1)
    );
    Ok(())
}

#[tokio::test]
async fn a_later_schema_serves_this_client_only_if_it_says_so() -> Result<()> {
    let fixture = Fixture::items().await?;
    let oldest: i32 = scalar(&fixture.pool, "SELECT pgevents.oldest_client()").await?;
    assert!(oldest <= SCHEMA_VERSION, "{oldest}");
    let report = async |function, version| {
        let sql = format!(
            "CREATE OR REPLACE FUNCTION pgevents.{function}() RETURNS integer
             LANGUAGE sql RETURN {version}"
        );
        fixture.sql(&sql).await
    };

    report("version", SCHEMA_VERSION + 1).await?;
    report("oldest_client", SCHEMA_VERSION).await?;
    for runtime_install in [false, true] {
        let builder = Listener::builder().runtime_install(runtime_install);
        let mut stream = Item::events(&builder.connect(&fixture.pool).await?).await?;
        fixture.sql("TRUNCATE items").await?;
        assert_eq!(
            take(&mut stream, 1).await?[0].action(),
            pgevents::Action::Truncate
        );
    }

    report("oldest_client", SCHEMA_VERSION + 1).await?;
    let (_, fix) = setup_error(Listener::connect(&fixture.pool).await)?;
    assert!(fix.contains("Upgrade"), "{fix}");
    Ok(())
}
