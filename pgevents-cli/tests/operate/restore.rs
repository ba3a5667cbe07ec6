//! `pg_dump` into another cluster, whose transaction ids mean something else.

use std::sync::LazyLock;

use pgevents::{Listener, PgEvent};
use pgevents_testdb::{Server, tool};

use crate::binary::Run;
use crate::shop::{Delivery, Orders, Shop};

#[derive(sqlx::FromRow, PgEvent)]
#[pg_event(table = "lines", packed)]
struct Lines {
    #[expect(dead_code, reason = "it is read as JSON")]
    id: i64,
}

#[derive(sqlx::FromRow, PgEvent)]
#[pg_event(table = "invoices", when = "due")]
struct Due {
    #[expect(dead_code, reason = "it is read as JSON")]
    id: i64,
}

static YOUNG: LazyLock<Server> = LazyLock::new(|| Server::builder().start().unwrap());
static OLD: LazyLock<Server> = LazyLock::new(|| {
    let server = Server::builder().start().unwrap();
    let age =
        "DO $$ BEGIN FOR i IN 1..20000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$";
    let mut psql = tool("psql").unwrap();
    psql.args(["-X", "-c", age, server.superuser().url()])
        .exits(0);
    server
});

#[derive(Clone, Copy, Debug)]
enum Format {
    Plain,
    Custom,
}

async fn restore(source: &Shop, target: &Server, format: Format) -> Shop {
    let copy = Shop::empty(target.database().await.unwrap()).await;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("dump");
    let (flag, program, options): (_, _, &[_]) = match format {
        Format::Plain => ("-Fp", "psql", &["-X", "--set=ON_ERROR_STOP=1", "--file"]),
        Format::Custom => ("-Fc", "pg_restore", &["--no-owner", "--jobs=2"]),
    };
    let mut dump = tool("pg_dump").unwrap();
    dump.args([flag, "--no-owner", "--dbname", source.db.url(), "--file"]);
    dump.arg(&file).exits(0);
    let mut load = tool(program).unwrap();
    load.args(["--dbname", copy.db.url()]).args(options);
    load.arg(&file).exits(0);
    copy
}

/// Leaves `billing` inside a packed entry, with a batch out and a late commit behind it, and
/// `flaky` with a dead letter and a retry. Returns an early position, and that batch.
async fn fall_behind(shop: &Shop) -> (String, Vec<Delivery>) {
    shop.sql("CREATE TABLE lines (id bigint PRIMARY KEY)").await;
    shop.sql("CREATE TABLE invoices (old int, id bigint PRIMARY KEY, due boolean); ALTER TABLE invoices DROP old").await;
    shop.sql(&[Lines::TRIGGER_SQL, Due::TRIGGER_SQL].concat())
        .await;
    shop.ok(&[
        "consumers",
        "add",
        "billing",
        "public.orders",
        "public.lines",
        "public.invoices",
    ]);
    shop.ok(&[
        "consumers",
        "add",
        "flaky",
        "public.orders",
        "--retry-delay=0s",
    ]);

    let mut late = shop.pool.begin().await.unwrap();
    let insert = sqlx::query("INSERT INTO orders VALUES (4)");
    insert.execute(&mut *late).await.unwrap();
    shop.sql("INSERT INTO orders VALUES (1), (2), (3)").await;
    shop.sql("INSERT INTO lines SELECT generate_series(1, 100)")
        .await;
    let done = shop.receive("billing", 13).await;
    assert_eq!(done[12].summary(), "insert lines 10");
    shop.ack("billing", &done).await;
    let still_out = shop.receive("billing", 5).await;
    assert_eq!(still_out.len(), 5);

    let batch = shop.receive("flaky", 10).await;
    shop.nack("flaky", &batch[0], "declined", false).await;
    shop.nack("flaky", &batch[1], "busy", true).await;
    shop.ack("flaky", &batch).await;
    late.commit().await.unwrap();
    shop.sql("INSERT INTO invoices VALUES (1, true), (2, false)")
        .await;
    let position = done[0].event["position"].as_str().unwrap();
    (position.to_owned(), still_out)
}

async fn assert_billing_goes_on(copy: &Shop) {
    let mut expected: Vec<_> = (16..=100).map(|id| format!("insert lines {id}")).collect();
    let before = ["insert orders 4", "insert invoices 1"];
    let between = ["insert orders 5", "delete lines 1", "insert invoices 2"];
    let after = ["update orders 2", "insert lines 101", "delete invoices 1"];
    expected.extend(
        [&before[..], &between, &after]
            .concat()
            .into_iter()
            .map(String::from),
    );
    assert_eq!(copy.drain("billing").await, expected);
}

async fn assert_flaky_goes_on(copy: &Shop) {
    assert_eq!(copy.json(&["dlq", "list"])[0]["error"], "declined");
    let listener = Listener::connect(&copy.pool).await.unwrap();
    let mut flaky = Orders::consumer(&listener, "flaky").await.unwrap();
    let mut seen = Vec::new();
    while seen.len() < 4 {
        let (events, tx) = flaky.receive().await.unwrap();
        for event in events {
            let Orders { id, note } = event.row().unwrap();
            seen.push(format!("{id} {note:?} attempt {}", event.meta().attempt));
        }
        tx.commit().await.unwrap();
    }
    let expected = [
        "2 None attempt 2",
        "4 None attempt 1",
        "5 None attempt 1",
        "2 Some(\"new\") attempt 1",
    ];
    assert_eq!(seen, expected);
    listener.close().await;
    copy.ok(&["dlq", "replay", "flaky", "--all"]);
    assert_eq!(copy.drain("flaky").await, ["insert orders 1"]);
}

async fn survives(from: &Server, to: &Server, format: Format) {
    let source = Shop::install(from.database().await.unwrap()).await;
    let (position, still_out) = fall_behind(&source).await;
    let copy = restore(&source, to, format).await;
    copy.sql("INSERT INTO orders VALUES (5); DELETE FROM lines WHERE id = 1; UPDATE invoices SET due = true").await;
    assert_eq!(copy.ok(&["repair"]), "nothing to repair\n");
    copy.sql(
        "UPDATE orders SET note = 'new' WHERE id = 2; INSERT INTO lines VALUES (101);
         UPDATE invoices SET due = false WHERE id = 1",
    )
    .await;

    let tail = copy.tail(&["public.orders", "--after", &position]);
    for id in 2..=5 {
        let event = format!("public.orders insert id={id} note=NULL");
        assert_eq!(tail.event(), event);
    }
    drop(tail);
    for _ in 0..2 {
        copy.sql("SELECT pgevents.cleanup('0')").await;
    }
    copy.ack("billing", &still_out).await;
    assert_billing_goes_on(&copy).await;
    assert_flaky_goes_on(&copy).await;
    copy.ok(&["status"]);
}

#[tokio::test]
async fn a_plain_dump_survives_in_a_younger_cluster() {
    survives(&OLD, &YOUNG, Format::Plain).await;
}

#[tokio::test]
async fn a_custom_dump_survives_in_an_older_cluster() {
    survives(&YOUNG, &OLD, Format::Custom).await;
}
