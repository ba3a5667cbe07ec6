//! `pgevents repair` of damaged triggers.

use crate::project::assert_has;
use crate::shop::Shop;

#[tokio::test]
async fn damaged_triggers_come_back_and_readers_get_a_gap() {
    let shop = Shop::new().await;
    shop.ok(&["consumers", "add", "billing", "public.orders"]);
    let damages = [
        "DROP TRIGGER pgevents_1_insert ON orders",
        "ALTER TABLE orders DISABLE TRIGGER USER",
    ];
    for (id, damage) in damages.into_iter().enumerate() {
        shop.sql(&format!("{damage}; INSERT INTO orders VALUES (10 + {id})"))
            .await;
        assert_has(&shop.fail(&["status"]).stdout, "pgevents repair");
        assert_has(&shop.ok(&["repair"]), "repaired stream public.orders");
        assert_eq!(shop.ok(&["repair"]), "nothing to repair\n");
        shop.sql(&format!("INSERT INTO orders VALUES ({id})")).await;
        let mut seen = shop.drain("billing").await;
        seen.dedup();
        assert_eq!(seen, ["gap".to_owned(), format!("insert orders {id}")]);
    }
}

#[tokio::test]
async fn a_stream_beyond_repair_fails_it_and_spares_the_others() {
    let shop = Shop::new().await;
    shop.sql(
        r#"CREATE TABLE gone (id int); CREATE TABLE altered (id int, paid boolean);
           SELECT pgevents.watch('{"stream": "gone", "schema": "public", "table": "gone",
                                   "columns": ["id"], "on": ["insert"]}');
           SELECT pgevents.watch('{"stream": "altered", "schema": "public", "table": "altered",
                                   "columns": ["id"], "on": ["insert"], "when": "paid"}');
           DROP TABLE gone; ALTER TABLE altered DROP paid CASCADE;
           ALTER TABLE orders DISABLE TRIGGER USER"#,
    )
    .await;
    let output = shop.fail(&["repair"]);
    assert_has(&output.stdout, "repaired stream public.orders");
    assert_has(
        &output.stdout,
        "could not repair stream altered: column \"paid\"",
    );
    assert_has(
        &output.stdout,
        "could not repair stream gone: table public.gone",
    );
    assert_has(&output.stderr, "2 stream(s)");

    for line in output.stdout.lines().skip(1) {
        shop.sql(&line[line.find("SELECT").unwrap()..]).await;
    }
    shop.ok(&["status"]);
}

#[tokio::test]
async fn only_the_owner_can_repair_or_uninstall() {
    let shop = Shop::new().await;
    let stranger = shop.db.role().await.unwrap();
    for args in [&["repair"][..], &["uninstall", "--yes"]] {
        let refusal = shop.fail(&[args, &["-D", stranger.url()]].concat());
        assert_has(&refusal.stderr, "connect as the owner");
    }
}
