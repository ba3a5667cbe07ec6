//! Any name that PostgreSQL takes can be watched.

use anyhow::{Context, Result};
use pgevents::Event;
use pgevents_migrate::{Definition, Operation, quote_ident};
use pgevents_tests::Fixture;

use crate::mirror::{Mirror, Row, drain, letters};

both_ways! {
    awkward(table = "Odd 'table'", key("a\"b"), when = "\"new\" > 0") {
        #[sqlx(rename = "createdAt")]
        created_at: i32,
        order: i32,
        #[sqlx(rename = "a\"b")]
        quoted: i32,
        #[sqlx(rename = "x$$y")]
        dollars: i32,
        new: i32,
        r#type: i32,
    }
    awkward_column_names_reach_their_fields,
}

async fn awkward_column_names_reach_their_fields<T: Row>() -> Result<()> {
    let mut m = Mirror::<T>::new(
        r#"CREATE TABLE "Odd 'table'" ("createdAt" int, "order" int, "a""b" int, "x$$y" int, "new" int, type int)"#,
    )
    .await?;
    m.expect(&[
        (
            r#"INSERT INTO "Odd 'table'" VALUES (1, 2, 3, 4, 5, 6)"#,
            "I",
        ),
        (r#"UPDATE "Odd 'table'" SET "x$$y" = 7"#, "U"),
    ])
    .await
}

/// Watches a new table with every option that takes a name, and reads its changes as text.
async fn round_trip(
    fixture: &Fixture,
    (schema, table): (&str, &str),
    columns: &[String],
    packed: bool,
) -> Result<()> {
    let quoted: Vec<_> = columns.iter().map(|name| quote_ident(name)).collect();
    let target = format!("{}.{}", quote_ident(schema), quote_ident(table));
    let definition = Definition {
        stream: Definition::default_stream(schema, table),
        schema: schema.to_owned(),
        table: table.to_owned(),
        columns: columns.to_vec(),
        optional: Vec::new(),
        key: columns[..1].to_vec(),
        on: Operation::ALL.into(),
        update_of: columns.to_vec(),
        when: Some(format!("{} IS NOT NULL", quoted[0])),
        packed,
        bypass_row_security: false,
    };
    let create = format!(
        "CREATE SCHEMA IF NOT EXISTS {}; CREATE TABLE {target} ({} text); {}",
        quote_ident(schema),
        quoted.join(" text, "),
        definition.trigger_sql()
    );
    fixture.sql(&create).await.context(create)?;

    let mut stream = fixture
        .listener
        .text_events(&definition.stream)
        .with_current_rows()
        .await?;
    let values: Vec<_> = (0..columns.len()).map(|index| index.to_string()).collect();
    let writes = format!(
        "INSERT INTO {target} VALUES ({}); UPDATE {target} SET {} = 'x'; DELETE FROM {target}; TRUNCATE {target}",
        values.join(", "),
        quoted[0]
    );
    fixture.sql(&writes).await.context(writes)?;
    let items = drain(fixture, &definition.stream, &mut stream).await?;
    assert_eq!(letters(&items), "RIUDT", "{definition:?}");
    let row = items
        .iter()
        .flatten()
        .find_map(Event::row)
        .context("no row")?;
    let expected = columns
        .iter()
        .zip(&values)
        .map(|(name, value)| (&**name, Some(&**value)));
    assert!(row.iter().eq(expected), "{row:?} of {definition:?}");
    Ok(())
}

#[tokio::test]
async fn long_similar_and_wide_tables_keep_apart() -> Result<()> {
    let fixture = Fixture::new().await?;
    let columns: Vec<_> = (0..120).map(|index| format!("c{index}")).collect();
    let long = |last| format!("{}{last}", "é".repeat(31));
    for (schema, packed) in [("a", false), ("b", true)] {
        round_trip(&fixture, (schema, &long('x')), &columns, packed).await?;
        round_trip(&fixture, (schema, &long('y')), &columns[..1], packed).await?;
    }
    for table in [("a_b", "c"), ("a", "b_c"), ("a.b", "c"), ("a", "b.c")] {
        round_trip(&fixture, table, &columns[..2], false).await?;
    }
    Ok(())
}

/// Punctuation that SQL or `format` reads, and words that the generated code uses.
const PIECES: &str = "\"|'|\\|$$|$f$|$json$|$1|%|%s|%I|;|--|/*|.|,|(|)|{|}| |\n|é|🦀|A|NULL|select|\
                      old|new|r|e|data|key|keys|op|seal|watched|old_rows|pgevents|name|i";

fn odd_name(random: &mut fastrand::Rng) -> String {
    let pieces: Vec<_> = PIECES.split('|').collect();
    (0..random.usize(1..4))
        .map(|_| pieces[random.usize(..pieces.len())])
        .collect()
}

#[tokio::test]
async fn any_identifiers_can_be_watched_and_read() -> Result<()> {
    let fixture = Fixture::new().await?;
    let mut random = fastrand::Rng::with_seed(1);
    let mut columns: Vec<_> = PIECES.split('|').map(str::to_owned).collect();
    for case in 0..24 {
        let (schema, table) = (
            format!("{case}{}", odd_name(&mut random)),
            odd_name(&mut random),
        );
        round_trip(&fixture, (&schema, &table), &columns, case % 2 == 1).await?;
        if case % 2 == 1 {
            columns = (0..5).map(|_| odd_name(&mut random)).collect();
            columns.sort();
            columns.dedup();
            random.shuffle(&mut columns);
        }
    }
    Ok(())
}
