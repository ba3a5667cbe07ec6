//! A schema change is refused or leaves writes working, and readers hear of what they miss.

use anyhow::Result;
use pgevents::{Error, PgEvent};
use pgevents_tests::{Fixture, Item, assert_refused, next, setup_error, take};

use crate::mirror::{ITEMS, Mirror, Row, drain, letters};
use crate::values::Wire;

both_ways! {
    items(table = "items") { id: i64, value: i64 }
    changes_that_break_nothing_go_unnoticed,
    changes_that_would_break_writes_are_refused_or_a_gap,
    alter_table_gives_a_gap_only_if_values_change,
}

both_ways! {
    keyed(table = "items", key(code), update_of(value)) { id: i64, value: i64 }
    alter_table_follows_renamed_columns,
}

async fn changes_that_break_nothing_go_unnoticed<T: Row>() -> Result<()> {
    let mut m = Mirror::<T>::new(&format!("{ITEMS}; INSERT INTO items VALUES (1)")).await?;
    // One session makes every write, so that its cached plans meet each change.
    let mut writer = m.db.connect().await?;
    m.query = "SELECT * FROM as_first_named".to_owned();
    m.sql("CREATE VIEW as_first_named AS SELECT id, value FROM items")
        .await?;
    for change in [
        "",
        "ALTER TABLE items ADD extra float8 DEFAULT random()",
        "ALTER TABLE items ALTER extra TYPE text",
        "ALTER TABLE items DROP extra",
        "ALTER TABLE items RENAME value TO amount",
        "VACUUM FULL items",
        "ALTER TABLE items RENAME TO things",
        "CREATE SCHEMA other; ALTER TABLE things SET SCHEMA other",
    ] {
        if let Err(refusal) = m.sql(change).await {
            // Some servers will not rewrite a table whose row type a function takes, as packed's does.
            assert_refused(Err(refusal), "uses its row type");
            let action = change.trim_start_matches("ALTER TABLE items ");
            let alter = format!("SELECT pgevents.alter_table('items', '{action}')");
            m.sql(&alter).await?;
        }
        sqlx::raw_sql("UPDATE as_first_named SET value = value + 1")
            .execute(&mut writer)
            .await?;
        assert_eq!(m.replay("").await?, "U", "{change}");
    }
    Ok(())
}

async fn changes_that_would_break_writes_are_refused_or_a_gap<T: Row>() -> Result<()> {
    let mut m = Mirror::<T>::new(ITEMS).await?;
    for change in [
        "DROP value",
        "ALTER value TYPE text",
        "ALTER value TYPE bigint USING 1",
    ] {
        assert!(
            m.sql(&format!("ALTER TABLE items {change}")).await.is_err(),
            "{change}"
        );
    }
    m.expect(&[("INSERT INTO items VALUES (1)", "I")]).await?;

    m.sql("ALTER TABLE items DROP value CASCADE").await?;
    let writes = "INSERT INTO items VALUES (2); UPDATE items SET id = id + 2; DELETE FROM items";
    assert_eq!(m.events(writes).await?, "G");
    assert_refused(
        m.sql("SELECT pgevents.alter_table('items', 'ADD value bigint')")
            .await,
        "is missing",
    );
    m.expect(&[
        (
            &format!(
                "ALTER TABLE items ADD value bigint DEFAULT 0; {}",
                T::TRIGGER_SQL
            ),
            "G",
        ),
        ("INSERT INTO items VALUES (1)", "I"),
    ])
    .await?;

    assert_eq!(m.events("DROP TABLE items CASCADE").await?, "G");
    m.expect(&[
        (&format!("{ITEMS}; {}", T::TRIGGER_SQL), "G"),
        ("INSERT INTO items VALUES (1)", "I"),
    ])
    .await
}

async fn alter_table_gives_a_gap_only_if_values_change<T: Row>() -> Result<()> {
    let mut m = Mirror::<T>::new(ITEMS).await?;
    m.query = "SELECT id, value::bigint FROM items".to_owned();
    let alter = |action: &str| format!("SELECT pgevents.alter_table('items', '{action}');");
    m.expect(&[
        (
            &format!(
                "INSERT INTO items VALUES (1, 1); {} UPDATE items SET value = 2",
                alter("ALTER value TYPE integer")
            ),
            "IU",
        ),
        (&alter("ALTER value TYPE bigint USING value"), ""),
        (&alter("ALTER value TYPE bigint USING value * 100"), "G"),
        ("UPDATE items SET value = 3", "U"),
    ])
    .await?;
    let hidden = format!(
        "ALTER TABLE items ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; {}
         ALTER TABLE items DISABLE ROW LEVEL SECURITY",
        alter("ALTER value TYPE bigint USING 4")
    );
    m.expect(&[(&hidden, "G")]).await?;

    assert_eq!(m.events(&alter("DROP value")).await?, "G");
    assert_eq!(m.events("INSERT INTO items VALUES (2)").await?, "E");
    Ok(())
}

const SWAP: &str = "ALTER TABLE items RENAME id TO spare; ALTER TABLE items RENAME value TO id;
                    ALTER TABLE items RENAME spare TO value";

async fn alter_table_follows_renamed_columns<T: Row>() -> Result<()> {
    let mut m = Mirror::<T>::new(&format!("{ITEMS}; ALTER TABLE items ADD code text")).await?;
    m.query = "SELECT value AS id, amount::bigint AS value FROM items".to_owned();
    m.sql(&format!(
        "INSERT INTO items VALUES (1, 2); {SWAP}; ALTER TABLE items RENAME code TO sku"
    ))
    .await?;
    m.expect(&[
        (
            "SELECT pgevents.alter_table('items', 'RENAME id TO amount')",
            "I",
        ),
        (
            "SELECT pgevents.alter_table('items', 'ALTER amount TYPE integer')",
            "",
        ),
        ("UPDATE items SET amount = 3", "U"),
    ])
    .await?;
    assert_eq!(m.events("UPDATE items SET value = 4").await?, "");
    Ok(())
}

#[tokio::test]
async fn after_names_are_swapped_each_value_stays_with_its_column() -> Result<()> {
    let mut m = Mirror::<Item>::new(ITEMS).await?;
    m.sql("INSERT INTO items VALUES (0, 0)").await?;
    let start = take(&mut m.stream, 1).await?[0].position();
    m.events(&format!(
        "INSERT INTO items VALUES (1, 2); {SWAP}; INSERT INTO items VALUES (3, 4)"
    ))
    .await?;
    assert_eq!(
        m.rows(),
        [Item { id: 1, value: 2 }, Item { id: 3, value: 4 }]
    );

    m.stream = Item::events(&m.listener).after(start).await?;
    let rows = take(&mut m.stream, 2).await?;
    assert_eq!(rows[0].row(), Some(&Item { id: 2, value: 1 }));
    assert_eq!(rows[1].row(), Some(&Item { id: 4, value: 3 }));
    Ok(())
}

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, PgEvent)]
struct Moods {
    mood: Wire,
}

#[tokio::test]
async fn a_stream_outlives_the_renaming_and_replacing_of_a_type() -> Result<()> {
    let mut m =
        Mirror::<Moods>::new("CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE moods (mood mood)")
            .await?;
    let replace = "ALTER TYPE mood RENAME TO former; CREATE TYPE mood AS ENUM ('calm', 'glad');
                   SELECT pgevents.alter_table('moods', 'ALTER mood TYPE mood USING mood::text::mood'); DROP TYPE former";
    for (change, label) in [
        ("", "calm"),
        (replace, "glad"),
        ("ALTER TYPE mood RENAME TO temper", "calm"),
        (
            "CREATE SCHEMA other; ALTER TYPE temper SET SCHEMA other",
            "glad",
        ),
    ] {
        m.db.execute(&format!("{change}; INSERT INTO moods VALUES ('{label}')"))
            .await?;
        assert_eq!(m.events("").await?, "I", "{change}: {:?}", m.items);
        assert_eq!(m.rows()[0].mood.0, label.as_bytes());
    }
    Ok(())
}

#[tokio::test]
async fn the_heartbeat_finds_a_trigger_that_was_off_for_a_moment() -> Result<()> {
    let mut m = Mirror::<Item>::new(ITEMS).await?;
    m.sql("ALTER TABLE items DISABLE TRIGGER USER; INSERT INTO items VALUES (1); ALTER TABLE items ENABLE TRIGGER USER")
        .await?;
    assert!(matches!(next(&mut m.stream).await?, Err(Error::Gap { .. })));
    assert_eq!(m.events("INSERT INTO items VALUES (2)").await?, "I");
    Ok(())
}

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, PgEvent)]
#[pg_event(table = "items")]
struct Lenient {
    #[sqlx(default)]
    stock: i64,
    value: i64,
    id: i64,
}

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, PgEvent)]
#[pg_event(table = "items")]
struct Demanding {
    stock: i64,
    id: i64,
}

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, PgEvent)]
#[pg_event(table = "items")]
struct Renamed {
    id: i64,
    amount: i64,
}

#[tokio::test]
async fn old_and_new_programs_read_old_and_new_events() -> Result<()> {
    let fixture = Fixture::items().await?;
    let mut old = Item::events(&fixture.listener).await?;
    fixture
        .sql("INSERT INTO items VALUES (0, 0), (1, 2)")
        .await?;
    let start = take(&mut old, 2).await?[0].position();
    fixture
        .watch::<Lenient>("ALTER TABLE items ADD stock bigint")
        .await?;
    let mut restarted = Item::events(&fixture.listener).await?;
    fixture.sql("INSERT INTO items VALUES (3, 4, 5)").await?;
    for stream in [&mut old, &mut restarted] {
        assert_eq!(
            take(stream, 1).await?[0].row(),
            Some(&Item { id: 3, value: 4 })
        );
    }

    let mut lenient = Lenient::events(&fixture.listener)
        .after(start.clone())
        .await?;
    let events = take(&mut lenient, 2).await?;
    assert_eq!(
        events[0].row(),
        Some(&Lenient {
            stock: 0,
            value: 2,
            id: 1
        })
    );
    assert_eq!(
        events[1].row(),
        Some(&Lenient {
            stock: 5,
            value: 4,
            id: 3
        })
    );
    let mut demanding = Demanding::events(&fixture.listener)
        .after(start.clone())
        .await?;
    assert_eq!(
        letters(&drain(&fixture, Item::STREAM, &mut demanding).await?),
        "EI"
    );

    fixture
        .watch::<Renamed>("ALTER TABLE items RENAME value TO amount")
        .await?;
    let mut renamed = Renamed::events(&fixture.listener).after(start).await?;
    assert_eq!(
        take(&mut renamed, 1).await?[0].row(),
        Some(&Renamed { id: 1, amount: 2 })
    );
    let (cause, _) = setup_error(Item::events(&fixture.listener).await)?;
    assert!(cause.contains("no column value"), "{cause}");
    Ok(())
}

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, PgEvent)]
#[pg_event(table = "things", name = "public.items")]
struct Things {
    id: i64,
}

#[tokio::test]
async fn a_renamed_table_keeps_its_stream_under_the_old_name() -> Result<()> {
    let mut m = Mirror::<Item>::new(ITEMS).await?;
    let rename = format!(
        "INSERT INTO items VALUES (1); ALTER TABLE items RENAME TO things; {}",
        Things::TRIGGER_SQL
    );
    m.sql(&rename).await?;
    let start = take(&mut m.stream, 1).await?[0].position();
    m.sql("INSERT INTO things VALUES (2)").await?;
    let mut things = Things::events(&m.listener).after(start).await?;
    assert_eq!(
        take(&mut things, 1).await?[0].row(),
        Some(&Things { id: 2 })
    );
    Ok(())
}

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, PgEvent)]
#[pg_event(table = "items", when = "value > 0")]
struct Positive {
    id: i64,
    value: i64,
}

#[tokio::test]
async fn a_new_condition_is_a_gap_and_holds_for_old_programs_too() -> Result<()> {
    let mut m = Mirror::<Item>::new(ITEMS).await?;
    assert_eq!(m.events(Positive::TRIGGER_SQL).await?, "G");
    m.stream = Item::events(&m.listener).await?;
    for action in ["DROP value", "RENAME value TO amount"] {
        let alter = format!("SELECT pgevents.alter_table('items', '{action}')");
        assert_refused(m.sql(&alter).await, "column \"value\" does not exist");
    }
    assert_eq!(
        m.events("INSERT INTO items VALUES (1, 0), (2, 1)").await?,
        "I"
    );
    Ok(())
}
