//! `pgevents consumers` and `pgevents dlq`.

use serde_json::json;

use crate::binary::Run;
use crate::project::assert_has;
use crate::shop::Shop;

#[tokio::test]
async fn a_consumer_is_added_moved_and_removed() {
    let shop = Shop::new().await;
    assert_eq!(shop.ok(&["consumers", "list"]), "no consumers\n");
    shop.sql("INSERT INTO orders VALUES (1), (2)").await;
    let add = ["consumers", "add", "billing", "public.orders"];
    shop.ok(&[
        &add[..],
        &["--start=oldest", "--max-attempts=2", "--retry-delay=90s"],
    ]
    .concat());
    assert!(
        shop.holds("(max_attempts, retry_delay) = (2, '90s') FROM pgevents.consumers")
            .await
    );
    assert_has(&shop.ok(&add), "keeps its place");
    let first = shop.receive("billing", 1).await.remove(0);
    assert_eq!(first.summary(), "insert orders 1");

    let seek = |start| shop.ok(&["consumers", "seek", "billing", start, "--yes"]);
    seek(first.event["position"].as_str().unwrap());
    assert_eq!(shop.drain("billing").await, ["insert orders 2"]);
    seek("current-rows");
    assert_eq!(
        shop.drain("billing").await,
        ["current orders 1", "current orders 2", "ready orders"]
    );
    seek("oldest");
    assert_eq!(shop.json(&["consumers", "list"])[0]["pending"], 2);
    seek("now");
    assert_eq!(shop.json(&["consumers", "list"])[0]["pending"], 0);

    shop.ok(&["consumers", "remove", "billing", "--yes"]);
    assert_eq!(shop.json(&["consumers", "list"]), json!([]));
    assert_has(
        &shop
            .fail(&["consumers", "remove", "billing", "--yes"])
            .stderr,
        "no consumer",
    );
    assert_has(
        &shop.fail(&["consumers", "add", "a", "nothing"]).stderr,
        "no stream named",
    );
}

#[tokio::test]
async fn a_consumer_can_read_some_kinds_of_a_topic() {
    let shop = Shop::new().await;
    shop.sql("SELECT pgevents.create_topic('jobs')").await;
    shop.ok(&[
        "consumers",
        "add",
        "mail",
        "jobs",
        "--kind=a",
        "--kind=c",
        "--partitions=2",
    ]);
    shop.sql("SELECT pgevents.send('jobs', kind, '{}') FROM unnest('{a,b,c}'::text[]) kind")
        .await;
    let listed = &shop.json(&["consumers", "list"])[0];
    assert_eq!(
        (&listed["pending"], &listed["partitions"]),
        (&json!(2), &json!(2))
    );
}

/// The dead letters 1 to 3 of `billing`.
async fn with_dead_letters() -> Shop {
    let shop = Shop::new().await;
    shop.ok(&["consumers", "add", "billing", "public.orders"]);
    shop.sql("INSERT INTO orders VALUES (1), (2), (9007199254740993)")
        .await;
    shop.give_up("billing", "card\u{1b}[2J\ndeclined").await;
    shop
}

#[tokio::test]
async fn dead_letters_are_listed_in_pages_and_shown() {
    let shop = with_dead_letters().await;
    let list = shop.ok(&["dlq", "list"]);
    assert_eq!(list.lines().count(), 4, "{list}");
    assert_has(&list, r"card\u{1b}[2J\ndeclined");
    let page = shop.command(&["dlq", "list", "--limit=2"]).exits(0);
    assert_has(&page.stderr, "--after 2");
    let rest = shop.json(&["dlq", "list", "billing", "--after=2"]);
    assert_eq!(rest, json!([shop.json(&["dlq", "show", "billing", "3"])]));
    assert_eq!(rest[0]["error"], "card\u{1b}[2J\ndeclined");

    let shown = shop.ok(&["dlq", "show", "billing", "3"]);
    assert_has(&shown, r#"new: {"id": 9007199254740993, "note": null}"#);
    assert!(!shown.contains('\u{1b}'), "{shown:?}");
    assert_has(
        &shop.fail(&["dlq", "show", "billing", "4"]).stderr,
        "no dead letter 4",
    );
    assert_has(&shop.fail(&["dlq", "list", "nobody"]).stderr, "no consumer");
}

#[tokio::test]
async fn dead_letters_are_replayed_and_purged() {
    let shop = with_dead_letters().await;
    shop.ok(&["dlq", "replay", "billing", "2"]);
    assert_eq!(shop.drain("billing").await, ["insert orders 2"]);
    shop.fail(&["dlq", "replay", "billing", "2"]);
    assert_has(
        &shop.ok(&["dlq", "replay", "billing", "--all"]),
        "replayed 2 ",
    );

    shop.give_up("billing", "again").await;
    assert_has(
        &shop.ok(&["dlq", "purge", "billing", "--older-than=1d", "-y"]),
        "purged 0 ",
    );
    assert_has(&shop.ok(&["dlq", "purge", "billing", "-y"]), "purged 2 ");
    assert_eq!(shop.ok(&["dlq", "list"]), "no dead letters\n");
}

#[tokio::test]
async fn nothing_is_destroyed_without_a_terminal_or_yes() {
    let shop = with_dead_letters().await;
    shop.sql("INSERT INTO orders VALUES (4)").await;
    for args in [
        "consumers seek billing now",
        "consumers remove billing",
        "dlq purge billing",
        "uninstall",
    ] {
        let args: Vec<_> = args.split(' ').collect();
        assert_has(&shop.fail(&args).stderr, "pass `--yes`");
    }
    let listed = &shop.json(&["consumers", "list"])[0];
    assert_eq!(
        (&listed["pending"], &listed["dead_letters"]),
        (&json!(1), &json!(3))
    );
}
