//! `pgevents tail`.

use std::io::{self, Read};
use std::process::Stdio;

use pgevents_testdb::Proxy;
use serde_json::json;

use crate::binary::{Tail, on_terminal, pgevents};
use crate::project::assert_has;
use crate::shop::Shop;

#[tokio::test]
async fn each_change_is_a_line_with_its_changed_columns_marked() {
    let shop = Shop::new().await;
    let tail = shop.tail(&["public.orders", "public.orders"]);
    shop.sql(
        "INSERT INTO orders VALUES (1, NULL); UPDATE orders SET note = 'NULL';
         UPDATE orders SET note = 'two words'; DELETE FROM orders;
         SELECT pgevents.set_origin('import'); TRUNCATE orders",
    )
    .await;
    for expected in [
        "insert id=1 note=NULL",
        "update id=1 note=NULL -> 'NULL'",
        "update id=1 note='NULL' -> 'two words'",
        "delete id=1 note='two words'",
        "truncate (origin import)",
    ] {
        assert_eq!(tail.event(), format!("public.orders {expected}"));
    }
}

#[tokio::test]
async fn with_no_name_it_follows_every_table_and_topic() {
    let shop = Shop::new().await;
    shop.sql("INSERT INTO orders VALUES (1, 'a'); SELECT pgevents.create_topic('jobs')")
        .await;
    let tail = shop.tail(&["--current-rows"]);
    assert_eq!(tail.event(), "public.orders current id=1 note=a");
    assert_eq!(tail.event(), "public.orders ready");
    shop.sql(r#"SELECT pgevents.send('jobs', 'report', '{"day":1}')"#)
        .await;
    assert_eq!(
        tail.event(),
        r#"jobs message kind=report key=NULL payload='{"day":1}'"#
    );
    shop.sql("DELETE FROM orders").await;
    assert_eq!(tail.event(), "public.orders delete id=1 note=a");
}

#[tokio::test]
async fn it_goes_on_after_a_position_from_its_json() {
    let shop = Shop::new().await;
    let tail = shop.tail(&["--json"]);
    shop.sql("INSERT INTO orders VALUES (1), (2)").await;
    let first = tail.json();
    assert_eq!(first["stream"], "public.orders");
    assert_eq!(first["new"], json!({ "id": "1", "note": null }));

    let position = first["meta"]["position"].as_str().unwrap();
    let resumed = shop.tail(&["public.orders", "--after", position]);
    assert_eq!(resumed.event(), "public.orders insert id=2 note=NULL");
    assert_has(
        &shop.fail(&["tail", "a", "b", "--after", position]).stderr,
        "one stream",
    );
}

#[tokio::test]
async fn row_text_cannot_act_on_the_terminal() {
    let shop = Shop::new().await;
    let (readable, json) = (shop.tail(&[]), shop.tail(&["--json"]));
    let note = "\u{1b}[2J\u{9b}\u{7f}\r\n\u{202e}'é";
    let insert = sqlx::query("INSERT INTO orders VALUES (1, $1)").bind(note);
    insert.execute(&shop.pool).await.unwrap();
    assert_eq!(
        readable.event(),
        r"public.orders insert id=1 note='\u{1b}[2J\u{9b}\u{7f}\r\n\u{202e}\'é'"
    );
    let line = json.line();
    assert!(
        line.chars().all(|c| c.is_ascii_graphic() || c == 'é'),
        "{line:?}"
    );
    let event: serde_json::Value = serde_json::from_str(&line).unwrap();
    assert_eq!(event["new"]["note"], note);
}

#[tokio::test]
async fn a_terminal_gets_colour_unless_no_color_is_set() {
    let shop = Shop::new().await;
    shop.sql("INSERT INTO orders VALUES (1)").await;
    for no_color in [false, true] {
        let mut command = shop.command(&["tail", "--current-rows"]);
        command.envs(no_color.then_some(("NO_COLOR", "1")));
        let mut terminal = on_terminal(command);
        terminal.exp_string("following").unwrap();
        let printed = terminal.exp_string("ready").unwrap();
        assert_eq!(printed.contains('\u{1b}'), !no_color, "{printed:?}");
    }
}

#[tokio::test]
async fn it_ends_quietly_when_its_reader_has_had_enough() {
    let shop = Shop::new().await;
    shop.sql("INSERT INTO orders SELECT generate_series(1, 5000)")
        .await;
    let (mut reader, writer) = io::pipe().unwrap();
    let mut command = shop.command(&["tail", "--current-rows"]);
    let child = command
        .stdout(writer)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(command);
    reader.read_exact(&mut [0; 10]).unwrap();
    drop(reader);
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(141));
    assert_eq!(
        String::from_utf8_lossy(&output.stderr),
        "following public.orders\n"
    );
}

#[tokio::test]
async fn it_reports_an_outage_and_misses_nothing() {
    let shop = Shop::new().await;
    let proxy = Proxy::start(&shop.db).unwrap();
    let tail = Tail::start(pgevents(&[
        "tail",
        "-D",
        shop.db.via(proxy.port()).unwrap().url(),
    ]));
    proxy.reset();
    shop.sql("INSERT INTO orders VALUES (1)").await;
    assert_has(&tail.remark(), "lost the database");
    assert_eq!(tail.event(), "public.orders insert id=1 note=NULL");
    assert_eq!(tail.remark(), "connected again");
}

#[tokio::test]
async fn a_stream_that_cannot_be_read_is_an_error() {
    let shop = Shop::new().await;
    assert_has(
        &shop.fail(&["tail", "nothing"]).stderr,
        "no stream named 'nothing'",
    );
    let stranger = shop.db.role().await.unwrap();
    let refusal = shop.fail(&["tail", "public.orders", "-D", stranger.url()]);
    assert_has(&refusal.stderr, "pgevents.grant(");
    assert_has(
        &shop.fail(&["tail", "-D", stranger.url()]).stderr,
        "no stream that this role",
    );
}
