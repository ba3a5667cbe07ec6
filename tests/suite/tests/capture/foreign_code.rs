//! Code that another role wrote never runs with the rights of the schema's owner.

use anyhow::Result;
use pgevents::{Listener, PgEvent};
use pgevents_testdb::{Database, Login};
use pgevents_tests::{
    EACH_KIND, Fixture, ack, installed, nack, receive, receive_all, run, scalar, sqlstate,
    summaries, take, texts,
};
use sqlx::PgPool;

use crate::mirror::{ITEMS, Mirror, Row};
use crate::values::Wire;

/// Makes `alarm.touch()`, which counts the calls that run as the owner, and returns a new role.
/// The count is a sequence, so a rollback does not undo it.
async fn role_and_alarm(db: &Database) -> Result<Login> {
    let owner = db.user();
    db.execute(&format!(
        "CREATE SCHEMA alarm; GRANT USAGE ON SCHEMA alarm TO PUBLIC;
         CREATE SEQUENCE alarm.calls;
         CREATE FUNCTION alarm.touch() RETURNS boolean LANGUAGE plpgsql AS $$
         BEGIN
             IF current_user = '{owner}' THEN
                 PERFORM nextval('alarm.calls');
             END IF;
             RETURN true;
         END $$"
    ))
    .await?;
    db.role().await
}

async fn ran_as_owner(pool: &PgPool) -> Result<bool> {
    scalar(pool, "SELECT is_called FROM alarm.calls").await
}

/// SQL for an implicit cast that touches the alarm and gives `value`.
fn cast(schema: &str, from: &str, to: &str, value: &str) -> String {
    let function = format!("{schema}.\"{from} to {to}\"");
    format!(
        "CREATE FUNCTION {function}({from}) RETURNS {to} LANGUAGE plpgsql
         AS $$ BEGIN PERFORM alarm.touch(); RETURN {value}; END $$;
         CREATE CAST ({from} AS {to}) WITH FUNCTION {function} AS IMPLICIT;"
    )
}

/// Passes `seal`, and rows of the caller's own types, to each row-capture function.
async fn capture_runs_no_cast_of_its_caller(seal: &str) -> Result<()> {
    let (db, pool) = installed().await?;
    let caller = role_and_alarm(&db).await?;
    let handed = "CREATE VIEW handed AS SELECT '{I}'::pgevents.seal[] AS seal;
                  GRANT SELECT ON handed TO PUBLIC";
    run(&pool, &format!("{EACH_KIND} {handed}")).await?;
    let calls =
        "SELECT format('SELECT pgevents.%I(SEAL%s)', proname, repeat(', VALUE', pronargs - 1))
                 FROM pg_proc WHERE proname ~ '^capture_\\d+$' AND pronargs > 1";
    let calls = texts(&pool, calls).await?;
    assert!(!calls.is_empty());

    let types = [
        "CREATE TYPE pg_temp.label AS ENUM ('a');
         CREATE TYPE pg_temp.pair AS (f1 pg_temp.label, f2 pg_temp.label);",
        &cast("pg_temp", "pg_temp.pair", "text", "random()::text"),
        &cast("pg_temp", "pg_temp.label", "text", "'a'"),
        &cast("pg_temp", "pg_temp.label", "int8", "1"),
    ];
    for value in [
        "'(a,a)'::pg_temp.pair",
        "ROW('a'::pg_temp.label, 'a'::pg_temp.label)",
    ] {
        // A session keeps the plans of its first call, so each value gets a new one.
        let mut session = caller.connect().await?;
        run(&mut session, &types.concat()).await?;
        for call in &calls {
            let call = call.replace("SEAL", seal).replace("VALUE", value);
            sqlstate(run(&mut session, &call).await)?;
            assert!(!ran_as_owner(&pool).await?, "{call}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn capture_with_no_seal_runs_no_cast_of_its_caller() -> Result<()> {
    capture_runs_no_cast_of_its_caller("NULL").await
}

#[tokio::test]
async fn capture_given_a_seal_runs_no_cast_of_its_caller() -> Result<()> {
    capture_runs_no_cast_of_its_caller("(SELECT seal FROM handed)").await
}

#[tokio::test]
async fn retyping_a_stored_constant_makes_no_seal() -> Result<()> {
    let (db, pool) = installed().await?;
    run(&pool, EACH_KIND).await?;
    let retype = r#"
        CREATE TYPE pg_temp.holder AS (x "char");
        CREATE TEMP VIEW kept AS SELECT '(I)'::pg_temp.holder AS constant;
        ALTER TYPE pg_temp.holder ALTER ATTRIBUTE x TYPE pgevents.seal;
        SELECT pgevents.capture_1(ARRAY[(constant).x], ROW(9::bigint, 9::bigint)) FROM kept"#;
    let state = sqlstate(db.role().await?.execute(retype).await)?;
    assert_eq!(summaries(&receive_all(&pool, "c").await?), [""; 0]);
    assert_eq!(state, "42501");
    Ok(())
}

both_ways! {
    listed(table = "items", when = "is_listed(id)") { id: i64, value: i64 }
    a_writers_temporary_view_does_not_stand_in_for_a_conditions_table,
}

async fn a_writers_temporary_view_does_not_stand_in_for_a_conditions_table<T: Row>() -> Result<()> {
    let fixture = Fixture::new().await?;
    let writer = role_and_alarm(&fixture.db).await?;
    let ddl = format!(
        "{ITEMS}; GRANT INSERT ON items TO PUBLIC;
         CREATE TABLE list AS SELECT 1 AS id;
         CREATE FUNCTION is_listed(bigint) RETURNS boolean LANGUAGE plpgsql STABLE
         AS 'BEGIN RETURN $1 IN (SELECT id FROM list); END'"
    );
    let mut m = Mirror::<T>::on(fixture, &ddl).await?;
    writer
        .execute(
            "CREATE TEMP VIEW list AS SELECT 0 AS id WHERE alarm.touch();
             GRANT SELECT ON list TO PUBLIC; INSERT INTO items VALUES (1), (2)",
        )
        .await?;
    assert!(!ran_as_owner(&m.pool).await?);
    assert_eq!(m.events("").await?, "I");
    Ok(())
}

both_ways! {
    designed(table = "designed", key(value)) { id: i64, value: Wire }
}

/// A role owns the type of a captured column, and has given it `code`. Each way to write and
/// read the column must work without running that code as the owner.
async fn a_captured_type_runs_no_code_as_the_owner(
    code: &str,
    column: &str,
    value: &str,
) -> Result<()> {
    let (db, pool) = installed().await?;
    let designer = role_and_alarm(&db).await?;
    let name = designer.user();
    run(
        &pool,
        "CREATE SCHEMA own; GRANT ALL ON SCHEMA own TO PUBLIC",
    )
    .await?;
    designer.execute(code).await?;
    let table = format!(
        "CREATE TABLE designed (id bigint, value {column}); GRANT ALL ON designed TO {name}"
    );
    run(&pool, &table).await?;

    let reader = designer.pool().await?;
    let listener = Listener::connect(&reader).await?;
    let check = async |step: &str| {
        anyhow::ensure!(!ran_as_owner(&pool).await?, "{step} ran code of {column}");
        Ok(())
    };
    for triggers in [designed::Plain::TRIGGER_SQL, designed::Packed::TRIGGER_SQL] {
        let grant = format!("SELECT pgevents.grant('operate', 'public.designed', '{name}')");
        run(&pool, &format!("{triggers} {grant}")).await?;
        run(
            &reader,
            &format!("INSERT INTO designed VALUES (1, '{value}')"),
        )
        .await?;
        run(
            &reader,
            "SELECT pgevents.subscribe('c', 'public.designed', 'current_rows')",
        )
        .await?;
        take(
            &mut listener
                .text_events("public.designed")
                .with_current_rows()
                .await?,
            2,
        )
        .await?;
        check("reading the current rows").await?;
        run(&reader, "UPDATE designed SET id = 2; DELETE FROM designed").await?;
        check("capture").await?;

        let batch = receive(&reader, "c", 1).await?;
        check("receive").await?;
        nack(&reader, "c", &batch[0], false).await?;
        ack(&reader, "c", &batch).await?;
        let rest = summaries(&receive_all(&reader, "c").await?);
        assert_eq!(rest, ["ready", "update 2", "delete 2"]);
        run(
            &reader,
            "SELECT pgevents.dead_letters('c'); SELECT pgevents.unsubscribe('c')",
        )
        .await?;
        check("dead_letters").await?;
    }
    Ok(())
}

/// Tries the type `own.base`, of which "a" is a value, alone, in an array and in a composite.
async fn wherever_it_is_nested(code: &str) -> Result<()> {
    let code = format!("{code} CREATE TYPE own.holder AS (one own.base, many own.base[]);");
    for (column, value) in [
        ("own.base", "a"),
        ("own.base[]", "{a}"),
        ("own.holder", "(a,{a})"),
        ("own.holder[]", r#"{"(a,{a})"}"#),
    ] {
        a_captured_type_runs_no_code_as_the_owner(&code, column, value).await?;
    }
    Ok(())
}

const BASE_ENUM: &str = "CREATE TYPE own.base AS ENUM ('a');";

#[tokio::test]
async fn a_cast_to_json_does_not_run_as_the_owner() -> Result<()> {
    let casts = ["json", "jsonb"].map(|json| cast("own", "own.base", json, "'\"a\"'"));
    wherever_it_is_nested(&format!("{BASE_ENUM} {}", casts.concat())).await
}

#[tokio::test]
async fn a_cast_from_or_to_text_does_not_run_as_the_owner() -> Result<()> {
    let code = [
        BASE_ENUM,
        &cast("own", "text", "own.base", "enum_first(NULL::own.base)"),
        &cast("own", "own.base", "text", "'a'"),
    ];
    wherever_it_is_nested(&code.concat()).await
}

#[tokio::test]
async fn a_domains_check_does_not_run_as_the_owner() -> Result<()> {
    wherever_it_is_nested("CREATE DOMAIN own.base AS text CHECK (alarm.touch());").await
}
