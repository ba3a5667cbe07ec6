//! A writer's session cannot tell that its writes are captured.

use anyhow::Result;
use pgevents::{Listener, PgEvent};
use pgevents_testdb::Database;
use pgevents_tests::{
    EACH_KIND, Fixture, Item, begin, consume, install, installed, receive_all, run, scalar,
    sqlstate, take,
};

/// Each way to make an event, as the statements of a writer that uses no sequence.
fn writes() -> Vec<String> {
    let changes = |table| {
        [
            format!("INSERT INTO {table} VALUES (1), (2)"),
            format!("UPDATE {table} SET value = 1"),
            format!("DELETE FROM {table} WHERE id = 1"),
            format!("TRUNCATE {table}"),
        ]
    };
    let sends = [
        "SELECT pgevents.send('notes', 'note', '1')",
        "SELECT pgevents.send('notes', 'note', '1', delay => '1 hour')",
        "SELECT pgevents.send_batch('notes', 'note', ARRAY['1', '2'])",
    ];
    let tables = ["items", "packs", "picks", "picked_packs", "parts"];
    (tables.into_iter().flat_map(changes))
        .chain(sends.map(str::to_owned))
        .collect()
}

/// A database with streams of each kind, and a role that may write to them all.
async fn with_writer() -> Result<(Database, pgevents_testdb::Login)> {
    let (db, pool) = installed().await?;
    let writer = db.role().await?;
    let name = writer.user();
    let grants = format!(
        "{EACH_KIND} CREATE SEQUENCE own START 7;
         GRANT ALL ON own, items, packs, picks, picked_packs, parts TO {name};
         SELECT pgevents.grant('send', 'notes', '{name}')"
    );
    run(&pool, &grants).await?;
    Ok((db, writer))
}

#[tokio::test]
async fn lastval_is_the_writers_own() -> Result<()> {
    let (db, writer) = with_writer().await?;
    for login in [&*db, &writer] {
        let mut session = login.connect().await?;
        for write in writes() {
            let own: i64 = scalar(&mut session, "SELECT nextval('own')").await?;
            run(&mut session, &write).await?;
            let last: i64 = scalar(&mut session, "SELECT lastval()").await?;
            assert_eq!(last, own, "{write}");
        }
        let insert = "INSERT INTO items SELECT nextval('own') FROM generate_series(1, 3)";
        run(&mut session, insert).await?;
        assert!(scalar::<bool>(&mut session, "SELECT lastval() = max(id) FROM items").await?);
    }
    Ok(())
}

#[tokio::test]
async fn lastval_stays_undefined() -> Result<()> {
    let (db, writer) = with_writer().await?;
    for login in [&*db, &writer] {
        let mut session = login.connect().await?;
        for write in writes() {
            run(&mut session, &write).await?;
            let state = sqlstate(run(&mut session, "SELECT lastval()").await)?;
            assert_eq!(state, "55000", "{write}");
        }
    }
    Ok(())
}

/// PostgreSQL keeps 8 kB until the commit for each subtransaction that ran `NOTIFY`.
#[tokio::test]
async fn writes_in_subtransactions_take_no_memory_each() -> Result<()> {
    const WRITES: i64 = 2000;
    const MEMORY: &str = "SELECT sum(total_bytes)::bigint FROM pg_backend_memory_contexts";
    let db = Database::fresh().await?;
    install(&db).await?;
    db.execute(EACH_KIND).await?;
    // A transaction that is over a second old rings whether or not a listener sleeps.
    let mut session = begin(&db, "SELECT pg_sleep(1.1)").await?;
    for write in [
        "INSERT INTO items VALUES (i)",
        "INSERT INTO packs VALUES (i)",
        "PERFORM pgevents.send('notes', 'note', '1')",
    ] {
        let before: i64 = scalar(&mut session, MEMORY).await?;
        let repeat = format!(
            "DO $$ BEGIN
                 FOR i IN 1..{WRITES} LOOP
                     BEGIN {write}; EXCEPTION WHEN unique_violation THEN NULL; END;
                 END LOOP;
             END $$"
        );
        run(&mut session, &repeat).await?;
        let each = (scalar::<i64>(&mut session, MEMORY).await? - before) / WRITES;
        assert!(each < 2048, "{write} took {each} bytes each time");
    }
    Ok(())
}

/// The slow writer reads what the quick one then changes, which is harmless by itself. A
/// serializable reader of the outbox between the two would complete a dangerous structure.
#[tokio::test]
async fn readers_make_no_serializable_writer_fail() -> Result<()> {
    let (db, pool) = installed().await?;
    let name = db.database_name();
    let setup = format!(
        "{EACH_KIND} CREATE TABLE prices (cents integer);
         ALTER DATABASE {name} SET default_transaction_isolation = serializable"
    );
    run(&pool, &setup).await?;
    let listener = Listener::connect(&db.pool().await?).await?;
    let mut consumer = Item::consumer(&listener, "reader").await?;
    let mut stream = Item::events(&listener).await?;

    let mut slow = begin(&db, "TABLE prices").await?;
    db.execute("INSERT INTO prices VALUES (1); INSERT INTO items VALUES (1)")
        .await?;
    consume(&mut consumer, 1).await?;
    take(&mut stream, 1).await?;
    run(&mut slow, "INSERT INTO items VALUES (2); COMMIT").await?;
    assert_eq!(
        consume(&mut consumer, 1).await?[0].row(),
        Some(&Item { id: 2, value: 0 })
    );
    Ok(())
}

#[tokio::test]
async fn serializable_writers_do_not_conflict_through_their_events() -> Result<()> {
    let (db, pool) = installed().await?;
    run(&pool, EACH_KIND).await?;
    let write = |id| {
        format!(
            "INSERT INTO items VALUES ({id}); INSERT INTO packs VALUES ({id});
             SELECT pgevents.send('notes', 'note', '1');"
        )
    };
    let serializable = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;";
    let mut first = begin(&db, &(serializable.to_owned() + &write(1))).await?;
    let mut second = begin(&db, &(serializable.to_owned() + &write(2))).await?;
    run(&mut first, &(write(3) + "COMMIT")).await?;
    run(&mut second, &(write(4) + "COMMIT")).await?;
    assert_eq!(receive_all(&pool, "c").await?.len(), 12);
    Ok(())
}

#[tokio::test]
async fn tagging_or_muting_outside_a_transaction_is_an_error() -> Result<()> {
    let fixture = Fixture::items().await?;
    for outcome in [
        pgevents::set_origin(&fixture.pool, "import").await,
        Item::mute(&fixture.pool).await,
    ] {
        pgevents_tests::assert_refused(outcome.map_err(Into::into), "transaction");
    }
    Ok(())
}

#[tokio::test]
async fn tagging_and_muting_work_in_a_transaction_that_has_no_begin() -> Result<()> {
    let (_db, pool) = installed().await?;
    run(&pool, EACH_KIND).await?;
    for sql in [
        "SELECT pgevents.set_origin('import'); INSERT INTO items VALUES (1)",
        "DO $$ BEGIN PERFORM pgevents.set_origin('import'); INSERT INTO items VALUES (2); END $$",
        "SELECT pgevents.mute('public.items'); INSERT INTO items VALUES (3)",
    ] {
        run(&pool, sql).await?;
    }
    let events = receive_all(&pool, "c").await?;
    let origins: Vec<_> = events.iter().map(|event| &event.event["origin"]).collect();
    assert_eq!(origins, ["import", "import"]);
    Ok(())
}
