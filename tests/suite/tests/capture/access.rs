//! Only a role with a stream's grant can read it, and none can invent its events.

use anyhow::Result;
use pgevents::{Error, Listener, PgEvent};
use pgevents_testdb::Database;
use pgevents_tests::{Fixture, Item, assert_refused, next, setup_error, take};

use crate::mirror::{ITEMS, Mirror};
use crate::validation::sql_fix;

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, PgEvent)]
#[pg_event(table = "items", name = "all_items", bypass_row_security, packed)]
struct AllItems {
    id: i64,
}

#[tokio::test]
async fn reading_is_granted_and_revoked_for_one_stream() -> Result<()> {
    let fixture = Fixture::items().await?;
    fixture.sql(AllItems::TRIGGER_SQL).await?;
    let reader = fixture.db.role().await?;
    let listener = Listener::connect(&reader.pool().await?).await?;
    let grant = sql_fix::<Item>(&listener, "lacks the read privilege").await?;
    fixture.sql(&grant).await?;

    let mut stream = Item::events(&listener).await?;
    fixture.sql("INSERT INTO items VALUES (1)").await?;
    assert_eq!(
        take(&mut stream, 1).await?[0].row(),
        Some(&Item { id: 1, value: 0 })
    );
    setup_error(AllItems::events(&listener).await)?;
    setup_error(listener.text_events(AllItems::STREAM).await)?;

    let revoke = grant.replace("pgevents.grant", "pgevents.revoke");
    fixture
        .sql(&format!("{revoke} INSERT INTO items VALUES (2)"))
        .await?;
    assert!(matches!(next(&mut stream).await?, Err(Error::Setup { .. })));
    Ok(())
}

#[tokio::test]
async fn row_security_refuses_a_reader_unless_the_struct_opts_in() -> Result<()> {
    let fixture = Fixture::items().await?;
    let reader = fixture.db.role().await?;
    let grants = format!(
        "SELECT pgevents.grant('read', name, '{}') FROM pgevents.streams",
        reader.user()
    );
    fixture
        .sql(&format!("{} {grants}", AllItems::TRIGGER_SQL))
        .await?;
    let listener = Listener::connect(&reader.pool().await?).await?;
    let mut earlier = Item::events(&listener).await?;

    fixture
        .sql("ALTER TABLE items ENABLE ROW LEVEL SECURITY")
        .await?;
    let (cause, fix) = setup_error(Item::events(&listener).await)?;
    assert!(cause.contains("row security") && fix.contains("bypass_row_security"));
    let mut opted_in = AllItems::events(&listener).await?;
    let mut owners = Item::events(&fixture.listener).await?;
    fixture.sql("INSERT INTO items VALUES (1)").await?;
    assert_eq!(
        take(&mut opted_in, 1).await?[0].row(),
        Some(&AllItems { id: 1 })
    );
    take(&mut owners, 1).await?;
    assert!(matches!(
        next(&mut earlier).await?,
        Err(Error::Setup { .. })
    ));

    fixture
        .sql("ALTER TABLE items FORCE ROW LEVEL SECURITY")
        .await?;
    setup_error(Item::events(&fixture.listener).await)?;
    Ok(())
}

/// Installs under these default privileges, and lets a role with no grant try every way in.
async fn nothing_leaks_under(defaults: &str) -> Result<()> {
    let db = Database::fresh().await?.unprivileged().await?;
    let writer = db.role().await?;
    db.execute(&defaults.replace("WRITER", writer.user()))
        .await?;
    let ddl = format!(
        "{ITEMS}; GRANT INSERT ON items TO {}; {}",
        writer.user(),
        AllItems::TRIGGER_SQL
    );
    let mut m = Mirror::<Item>::on(Fixture::on(db).await?, &ddl).await?;
    writer.execute("INSERT INTO items VALUES (1)").await?;

    let capture = |seal| format!("SELECT pgevents.capture_2({seal}, ROW(9, 9))");
    let own_trigger = |function| {
        format!(
            "CREATE TEMP TABLE t (); CREATE TRIGGER t AFTER TRUNCATE ON t EXECUTE FUNCTION pgevents.{function}"
        )
    };
    for (sql, words) in [
        ("TABLE pgevents.outbox", "permission denied"),
        ("TABLE pgevents.dead", "permission denied"),
        (
            "INSERT INTO pgevents.grants VALUES (2, 'read', current_user::regrole)",
            "permission denied",
        ),
        ("SELECT setval('pgevents.seq', 1024)", "permission denied"),
        ("CREATE TABLE pgevents.mine ()", "permission denied"),
        (
            "SELECT pgevents.grant('read', 'public.items', current_user)",
            "permission denied",
        ),
        (
            "SELECT pgevents.unwatch('public.items')",
            "permission denied",
        ),
        ("SELECT pgevents.load('{}')", "permission denied"),
        (
            "SELECT pgevents.current_rows(2, 10, 1000)",
            "lacks the read",
        ),
        (
            "SELECT pgevents.subscribe('mine', 'public.items')",
            "lacks the read",
        ),
        (
            "SELECT pgevents.send('public.items', 'kind', 'text'::text)",
            "public.items",
        ),
        (&capture("'{I}'"), "seal_check"),
        (
            &capture("ARRAY['I'::\"char\"]::pgevents.seal[]"),
            "seal_check",
        ),
        (&own_trigger("capture_1()"), "permission denied"),
        (&own_trigger("truncated(2)"), "permission denied"),
    ] {
        assert_refused(writer.execute(sql).await, words);
    }
    writer
        .execute(&format!("{}; {}", capture("NULL"), capture("'{}'")))
        .await?;
    let page = "SELECT (page).data FROM pgevents.read('{1,2}',
                    (SELECT epoch FROM pgevents.read('{}', NULL, NULL, NULL, 0, 1, 1)), '1:1:', NULL, 0, 10, 1000)";
    let data: Option<Vec<u8>> = sqlx::query_scalar(page)
        .fetch_one(&mut writer.connect().await?)
        .await?;
    assert_eq!(data, None);
    assert!(m.scalar::<Option<Vec<u8>>>(page).await?.is_some());
    m.expect(&[("", "I")]).await
}

#[tokio::test]
async fn a_role_with_no_grant_can_neither_read_nor_forge() -> Result<()> {
    nothing_leaks_under("").await
}

#[tokio::test]
async fn generous_default_privileges_open_nothing() -> Result<()> {
    let grant = |kind| format!("ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO PUBLIC, WRITER;");
    nothing_leaks_under(
        &["TABLES", "SEQUENCES", "FUNCTIONS", "SCHEMAS"]
            .map(grant)
            .concat(),
    )
    .await
}

#[tokio::test]
async fn strict_default_privileges_stop_no_write() -> Result<()> {
    let revoke = |kind| format!("ALTER DEFAULT PRIVILEGES REVOKE ALL ON {kind} FROM PUBLIC;");
    nothing_leaks_under(&["FUNCTIONS", "TYPES"].map(revoke).concat()).await
}
