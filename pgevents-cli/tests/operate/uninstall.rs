//! `pgevents uninstall`, and the question that it asks.

use crate::binary::on_terminal;
use crate::project::assert_has;
use crate::shop::Shop;

#[tokio::test]
async fn only_a_yes_uninstalls_and_the_table_stays() {
    let shop = Shop::new().await;
    shop.sql("INSERT INTO orders VALUES (1)").await;
    for (answer, outcome) in [
        ("", "cancelled"),
        ("n", "cancelled"),
        ("y", "removed the pgevents"),
    ] {
        assert!(shop.holds("to_regnamespace('pgevents') IS NOT NULL").await);
        let mut terminal = on_terminal(shop.command(&["uninstall"]));
        assert_has(
            &terminal.exp_string("[y/N]").unwrap(),
            shop.db.database_name(),
        );
        terminal.send_line(answer).unwrap();
        terminal.exp_string(outcome).unwrap();
    }
    shop.sql("INSERT INTO orders VALUES (2)").await;
    assert!(shop.holds("count(*) = 2 FROM orders").await);
    assert!(shop.holds("count(*) = 0 FROM pg_trigger").await);
    assert_eq!(shop.ok(&["uninstall"]), "pgevents is not installed\n");
}

#[tokio::test]
async fn it_shows_progress_and_gives_way_to_an_open_transaction() {
    let shop = Shop::new().await;
    let mut writer = shop.pool.begin().await.unwrap();
    let insert = sqlx::query("INSERT INTO orders VALUES (1)");
    insert.execute(&mut *writer).await.unwrap();
    let mut terminal = on_terminal(shop.command(&["uninstall", "--yes"]));
    terminal.exp_string("uninstalling (").unwrap();
    terminal.exp_string("nothing was removed").unwrap();
    writer.commit().await.unwrap();
    shop.ok(&["uninstall", "--yes"]);
}
