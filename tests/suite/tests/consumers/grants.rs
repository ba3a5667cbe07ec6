//! What senders, readers and operators may do.

use anyhow::Result;
use pgevents::{Listener, PgMessage, Schedule, admin};
use pgevents_tests::Fixture;

use crate::support::{Shipped, ack, consume, nack, outcome, receive};

/// Each call, and the privileges that allow it.
const CALLS: [(&str, &str); 16] = [
    ("send('orders', 'k', '1')", "send"),
    ("send_batch('orders', 'k', ARRAY['1'::jsonb])", "send"),
    ("unschedule('daily')", "send"),
    ("mute('orders')", "mute"),
    ("create_topic('orders')", "read operate"),
    ("subscribe('new', 'orders')", "read operate"),
    ("receive('c')", "read operate"),
    ("dead_letters('c')", "read operate"),
    ("seek('c', 'oldest')", "operate"),
    ("set_sources('c', '[\"orders\"]')", "operate"),
    ("replay('c')", "operate"),
    ("purge('c', '0')", "operate"),
    ("unsubscribe('c')", "operate"),
    ("send('other', 'k', '1')", ""),
    ("subscribe('new', ARRAY['orders', 'public.items'])", ""),
    ("set_sources('c', '[\"public.items\"]')", ""),
];

#[tokio::test]
async fn each_call_needs_its_privilege_on_its_streams() -> Result<()> {
    let f = Fixture::items().await?;
    Schedule::new("daily", "0 6 1 1 *", &Shipped { order: 1 })?
        .save(&f.pool)
        .await?;
    f.sql("SELECT pgevents.subscribe('c', 'orders')").await?;
    for privilege in ["nothing", "send", "mute", "read", "operate"] {
        let role = f.db.role().await?;
        if privilege != "nothing" {
            f.sql(&format!(
                "SELECT pgevents.grant('{privilege}', 'orders', '{}')",
                role.user()
            ))
            .await?;
        }
        let pool = role.pool().await?;
        for (call, allowing) in CALLS {
            let mut tx = pool.begin().await?;
            let expected = if allowing.contains(privilege) {
                "ok"
            } else {
                "42501"
            };
            assert_eq!(
                outcome(&mut *tx, call).await?,
                expected,
                "{privilege}: {call}"
            );
            tx.rollback().await?;
        }
        let reads = usize::from(matches!(privilege, "read" | "operate"));
        assert_eq!(
            (
                admin::streams(&pool).await?.len(),
                admin::consumers(&pool).await?.len()
            ),
            (reads, reads)
        );
        assert_eq!(
            admin::schedules(&pool).await?.len(),
            usize::from(privilege == "send")
        );
        assert_eq!(admin::status(&pool).await?, []);
    }
    Ok(())
}

#[tokio::test]
async fn a_reader_consumes_in_rust_and_sql_until_its_grant_is_revoked() -> Result<()> {
    let f = Fixture::new().await?;
    let role = f.db.role().await?;
    let pool = role.pool().await?;
    f.sql(&format!(
        "SELECT pgevents.grant('read', 'orders', '{}')",
        role.user()
    ))
    .await?;
    let mut consumer = Shipped::consumer(&Listener::connect(&pool).await?, "c").await?;
    Shipped { order: 1 }.send(&f.pool).await?;
    assert_eq!(consume(&mut consumer, 1).await?[0].order, 1);
    Shipped { order: 2 }.send(&f.pool).await?;
    let batch = receive(&pool, 1).await?;
    nack(&pool, &batch[0], false).await?;
    ack(&pool, &batch).await?;

    f.sql(&format!(
        "SELECT pgevents.revoke('read', 'orders', '{}')",
        role.user()
    ))
    .await?;
    for call in [
        "receive('c')",
        "dead_letters('c')",
        "ack('c', NULL)",
        "nack('c', NULL, NULL)",
    ] {
        assert_eq!(outcome(&pool, call).await?, "42501", "{call}");
    }
    Ok(())
}

#[tokio::test]
async fn a_stream_that_a_consumer_no_longer_reads_leaves_nothing_to_its_other_readers() -> Result<()>
{
    let f = Fixture::items().await?;
    let role = f.db.role().await?;
    f.sql(&format!(
        "SELECT pgevents.grant('read', 'orders', '{}')",
        role.user()
    ))
    .await?;
    f.sql("SELECT pgevents.subscribe('c', ARRAY['orders', 'public.items'], retry_delay => '0'); INSERT INTO items VALUES (1), (2), (3)").await?;
    let batch = receive(&f.pool, 10).await?;
    nack(&f.pool, &batch[0], false).await?;
    nack(&f.pool, &batch[1], true).await?;
    let narrow = r#"set_sources('c', '["orders"]')"#;
    assert_eq!(outcome(&f.pool, narrow).await?, "PE002");
    assert_eq!(admin::purge(&f.pool, "c", Default::default()).await?, 1);
    f.sql(&format!("SELECT pgevents.{narrow}")).await?;
    assert_eq!(
        outcome(&f.pool, &format!("ack('c', '{}')", batch[0].batch)).await?,
        "PE003"
    );

    let pool = role.pool().await?;
    assert!(receive(&pool, 10).await?.is_empty());
    assert!(admin::dead_letters(&pool, "c", 0, 10).await?.is_empty());
    Ok(())
}
