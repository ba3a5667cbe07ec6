//! `pgevents status`.

use serde_json::{Value, json};

use crate::project::assert_has;
use crate::shop::Shop;

#[tokio::test]
async fn a_healthy_database_shows_its_figures() {
    let shop = Shop::new().await;
    shop.ok(&["consumers", "add", "billing", "public.orders"]);
    shop.sql("INSERT INTO orders VALUES (1), (2)").await;
    let status = shop.json(&["status"]);
    assert_eq!(
        (&status["healthy"], &status["problems"]),
        (&json!(true), &json!([]))
    );
    assert_eq!(status["streams"][0]["events"], 2);
    assert_eq!(status["consumers"][0]["pending"], 2);

    let text = shop.ok(&["status"]);
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(&words, "public.orders table 2 ");
    assert_has(&words, "billing public.orders 1 2 ");
    assert!(text.ends_with("\nhealthy\n"), "{text}");
}

#[tokio::test]
async fn a_problem_fails_it_and_comes_with_its_fix() {
    let shop = Shop::new().await;
    shop.ok(&["consumers", "add", "billing", "public.orders"]);
    shop.sql("INSERT INTO orders VALUES (1)").await;
    let behind = shop.fail(&["status", "--max-lag", "0s"]).stdout;
    assert_has(&behind, "consumer billing: it is stuck");

    shop.give_up("billing", "declined").await;
    let status: Value = serde_json::from_str(&shop.fail(&["status", "--json"]).stdout).unwrap();
    assert_eq!(status["healthy"], false);
    assert_has(
        status["problems"][0]["fix"].as_str().unwrap(),
        "pgevents dlq list",
    );
}
