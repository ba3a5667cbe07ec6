//! Recurring messages.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use pgevents::{Error, Listener, PgMessage, Schedule, admin};
use pgevents_tests::{Fixture, Log};

use crate::support::{Shipped, consume};

const MESSAGE: Shipped = Shipped { order: 7 };

#[tokio::test]
async fn several_listeners_fire_each_due_time_once() -> Result<()> {
    let f = Fixture::new().await?;
    let _others = [
        Listener::connect(&f.pool).await?,
        Listener::connect(&f.pool).await?,
    ];
    f.sql(
        "CREATE TABLE fired (due timestamptz);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.fired VALUES (old.next_at); RETURN NULL; END';
         CREATE TRIGGER note AFTER UPDATE ON pgevents.schedules FOR EACH ROW EXECUTE FUNCTION note()",
    )
    .await?;
    let mut consumer = Shipped::consumer(&f.listener, "c").await?;
    Schedule::new("tick", "* * * * * *", &MESSAGE)?
        .save(&f.pool)
        .await?;
    let messages = consume(&mut consumer, 3).await?;
    assert!(admin::remove_schedule(&f.pool, "tick").await?);
    assert!(!admin::remove_schedule(&f.pool, "tick").await?);

    let described = BTreeSet::from_iter(messages.iter().map(|message| {
        (
            message.order,
            message.key(),
            message.meta().origin.as_deref(),
        )
    }));
    assert_eq!(described, [(7, Some("7"), Some("tick"))].into());
    let times: i64 = f.scalar("SELECT count(DISTINCT due) FROM fired").await?;
    assert_eq!(
        admin::streams(&f.pool).await?[0].events,
        times.unsigned_abs()
    );
    Ok(())
}

#[tokio::test]
async fn missed_times_are_made_up_for_by_one_message() -> Result<()> {
    let f = Fixture::new().await?;
    f.listener.close().await;
    let yearly = Schedule::new("yearly", "0 0 1 1 *", &MESSAGE)?;
    yearly.save(&f.pool).await?;
    f.sql("SELECT pgevents.subscribe('c', 'orders', kinds => '{shipped}'); UPDATE pgevents.schedules SET next_at = '2001-01-01 UTC'").await?;
    yearly.save(&f.pool).await?;
    assert_eq!(admin::status(&f.pool).await?[0].subject, "schedule yearly");

    let (one, _two) = tokio::try_join!(Listener::connect(&f.pool), Listener::connect(&f.pool))?;
    consume(&mut Shipped::consumer(&one, "c").await?, 1).await?;
    assert!(admin::schedules(&f.pool).await?[0].next > Some(SystemTime::now()));
    assert_eq!(admin::streams(&f.pool).await?[0].events, 1);
    Ok(())
}

#[tokio::test]
async fn a_schedule_is_read_in_its_time_zone_and_replaced_by_name() -> Result<()> {
    let f = Fixture::new().await?;
    for (zone, minutes) in [("UTC", 6 * 60), ("Asia/Kolkata", 30)] {
        Schedule::new("daily", "0 6 * * *", &MESSAGE)?
            .time_zone(zone)
            .save(&f.pool)
            .await?;
        let stored = admin::schedules(&f.pool).await?;
        let next = stored[0]
            .next
            .context("never due")?
            .duration_since(SystemTime::UNIX_EPOCH)?;
        assert_eq!(
            (stored.len(), Duration::from_secs(next.as_secs() % 86_400)),
            (1, Duration::from_secs(minutes * 60))
        );
    }
    for (name, cron, zone) in [
        ("x", "soon", "UTC"),
        ("x", "", "UTC"),
        ("x", "0 0 30 2 *", "UTC"),
        ("x", "0 6 * * *", "Mars/Base"),
        ("", "0 6 * * *", "UTC"),
    ] {
        let refused = Schedule::new(name, cron, &MESSAGE)?
            .time_zone(zone)
            .save(&f.pool)
            .await;
        assert!(
            matches!(refused, Err(Error::Invalid { .. })),
            "{cron} {zone}: {refused:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_schedule_that_cannot_be_read_is_reported_once_and_holds_up_no_other() -> Result<()> {
    let log = Log::capture()?;
    let f = Fixture::new().await?;
    let mut consumer = Shipped::consumer(&f.listener, "c").await?;
    Schedule::new("lost", "0 0 1 1 *", &MESSAGE)?
        .save(&f.pool)
        .await?;
    f.sql("UPDATE pgevents.schedules SET time_zone = 'Mars/Base', next_at = '2001-01-01 UTC'")
        .await?;
    Schedule::new("tick", "* * * * * *", &MESSAGE)?
        .save(&f.pool)
        .await?;
    consume(&mut consumer, 2).await?;
    assert_eq!(log.count("cannot work out")?, 1);
    assert_eq!(admin::status(&f.pool).await?[0].subject, "schedule lost");
    Ok(())
}
