//! `pgevents schedule`.

use crate::project::assert_has;
use crate::shop::Shop;

fn add<'a>(cron: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [
        &[
            "schedule",
            "add",
            "tick",
            cron,
            "--topic=jobs",
            "--kind=report",
        ],
        more,
    ]
    .concat()
}

#[tokio::test]
async fn a_schedule_is_added_sent_replaced_and_removed() {
    let shop = Shop::new().await;
    let often = add("* * * * * *", &["--payload", r#"{"n":1.10}"#, "--key=k"]);
    shop.ok(&often);
    shop.ok(&often);
    assert_eq!(
        shop.tail(&["jobs"]).event(),
        r#"jobs message kind=report key=k payload='{"n":1.10}' (origin tick)"#
    );

    assert_has(
        &shop.fail(&add("0 0 1 1 *", &[])).stderr,
        "replace schedule",
    );
    shop.ok(&add("0 0 1 1 *", &["--time-zone=Asia/Tokyo", "--yes"]));
    let listed = shop.json(&["schedule", "list"]);
    assert_has(listed[0]["next"].as_str().unwrap(), "-12-31T15:00:00Z");
    assert_has(&shop.ok(&["schedule", "list"]), "Asia/Tokyo");

    assert_has(&shop.fail(&["schedule", "remove", "tick"]).stderr, "--yes");
    shop.ok(&["schedule", "remove", "tick", "--yes"]);
    assert_has(
        &shop.fail(&["schedule", "remove", "tick", "--yes"]).stderr,
        "no schedule",
    );
}

#[tokio::test]
async fn a_schedule_that_cannot_fire_is_refused() {
    let shop = Shop::new().await;
    assert_has(
        &shop.fail(&add("daily", &[])).stderr,
        "not a cron expression",
    );
    assert_has(
        &shop.fail(&add("0 0 30 2 *", &[])).stderr,
        "never comes due",
    );
    assert_has(
        &shop.fail(&add("0 0 * * *", &["--time-zone=Mars"])).stderr,
        "IANA",
    );
    assert_eq!(shop.ok(&["schedule", "list"]), "no schedules\n");
}
