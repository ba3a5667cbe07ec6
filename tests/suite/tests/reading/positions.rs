//! Resuming after an event.

use anyhow::Result;
use fastrand::Rng;
use pgevents::{Error, Event, Listener, PgEvent, Position};
use pgevents_tests::{Item, next, take};

use crate::support::*;

/// Resumes after each event of a history, which must give the rest of it.
async fn resumes_everywhere<T: PgEvent>(listener: &Listener, history: &[Event<T>]) -> Result<()> {
    let ids = |events: &[Event<T>]| {
        let mut ids = Vec::from_iter(events.iter().map(|event| event.meta().id));
        // Concurrent transactions interleave differently when they are read in one window.
        ids.sort_unstable();
        ids
    };
    for (index, event) in history.iter().enumerate() {
        let position: Position = event.position().to_string().parse()?;
        assert_eq!(position, event.position());
        let rest = &history[index + 1..];
        let resumed = take(&mut T::events(listener).after(position).await?, rest.len()).await?;
        assert_eq!(ids(&resumed), ids(rest), "after event {index}");
    }
    Ok(())
}

#[tokio::test]
async fn every_position_of_a_mixed_history_resumes_exactly() -> Result<()> {
    let db = database().await?;
    let (listener, mut items) = follow(&db, settings().buffer(4)).await?;
    let mut packs = Pack::events(&listener).await?;
    let late = "INSERT INTO packs VALUES (-1), (-2); INSERT INTO items VALUES (-1)";
    let mut late = begin(&db, late).await?;
    let _never = begin(&db, "INSERT INTO packs VALUES (0)").await?;
    db.execute(
        "INSERT INTO items SELECT generate_series(1, 6); INSERT INTO packs SELECT generate_series(1, 9);
         UPDATE items SET value = 1 WHERE id < 3; DELETE FROM packs WHERE id > 6",
    )
    .await?;
    let mut item_history = take(&mut items, 8).await?;
    let mut pack_history = take(&mut packs, 12).await?;
    run(&mut late, "DELETE FROM items WHERE id = 1; COMMIT").await?;
    db.execute(
        "TRUNCATE items; INSERT INTO items VALUES (1); UPDATE packs SET id = 0 WHERE id = 1",
    )
    .await?;
    item_history.extend(take(&mut items, 4).await?);
    pack_history.extend(take(&mut packs, 3).await?);

    let other = listen(&db, settings()).await?;
    resumes_everywhere(&other, &item_history).await?;
    resumes_everywhere(&other, &pack_history).await
}

#[tokio::test]
async fn a_position_of_another_stream_or_database_is_refused() -> Result<()> {
    let (db, other_db) = (database().await?, database().await?);
    let (listener, mut items) = follow(&db, settings()).await?;
    insert(&db, 1..=1).await?;
    let position = one(&mut items).await?.position();
    let other = listen(&other_db, settings()).await?;
    for outcome in [
        Pack::events(&listener)
            .after(position.clone())
            .await
            .map(drop),
        Item::events(&other).after(position).await.map(drop),
    ] {
        let error = outcome.unwrap_err();
        assert!(
            matches!(&error, Error::Invalid { cause, .. } if cause.contains("another")),
            "{error}"
        );
    }
    Ok(())
}

/// A position's text with a few of its parts or characters changed.
fn damaged(text: &str, rng: &mut Rng) -> String {
    const PARTS: [&str; 16] = [
        "",
        "0",
        "1",
        "2",
        "3",
        "007",
        "1024",
        "4294967296",
        "4294967297",
        "99999999999999999",
        "999999999999999999",
        "9999999999999999999",
        "rows",
        "fF",
        "-1",
        "é\0'",
    ];
    let is_mark = |c| "._:,".contains(c);
    let mut parts = Vec::from_iter(text.split_inclusive(is_mark).map(str::to_owned));
    for _ in 0..rng.usize(1..4) {
        let index = rng.usize(..parts.len());
        let part = &mut parts[index];
        match rng.u8(..8) {
            0 => part.clear(),
            1 => part.push(rng.char(..)),
            _ => {
                let end = part.trim_end_matches(is_mark).len();
                part.replace_range(..end, PARTS[rng.usize(..PARTS.len())]);
            }
        }
    }
    parts.concat()
}

#[tokio::test]
async fn any_text_is_refused_cleanly_or_gives_a_working_stream() -> Result<()> {
    let db = database().await?;
    let (listener, mut items) = follow(&db, settings()).await?;
    let _open = begin(&db, "SELECT pg_current_xact_id()").await?;
    insert(&db, 1..=2).await?;
    let real = take(&mut items, 2).await?;

    let mut rng = Rng::with_seed(1);
    let (mut streams, mut refused) = (Vec::new(), 0);
    for round in 0..20_000 {
        let text = damaged(&real[round % 2].position().to_string(), &mut rng);
        let Ok(position) = text.parse::<Position>() else {
            continue;
        };
        assert_eq!(position.to_string().parse::<Position>()?, position);
        if streams.len() + refused < 200 {
            match Item::events(&listener).after(position).await {
                Ok(items) => streams.push((text, items)),
                Err(Error::Invalid { .. }) => refused += 1,
                Err(error) => panic!("{text}: {error}"),
            }
        }
    }
    assert!(streams.len() > 20 && refused > 20);

    insert(&db, 3..=3).await?;
    for (text, mut items) in streams {
        loop {
            match next(&mut items).await? {
                Ok(event) if event.row().is_some_and(|row| row.id == 3) => break,
                Ok(_) | Err(Error::Gap { .. }) => {}
                Err(error) => panic!("{text}: {error}"),
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_position_survives_json_and_a_line_ending() -> Result<()> {
    let db = database().await?;
    let (_listener, mut items) = follow(&db, settings()).await?;
    insert(&db, 1..=1).await?;
    let position = one(&mut items).await?.position();
    assert_eq!(
        serde_json::from_value::<Position>(serde_json::to_value(&position)?)?,
        position
    );
    assert_eq!(format!("{position}\r\n").parse::<Position>()?, position);
    assert!(matches!("".parse::<Position>(), Err(Error::Invalid { .. })));
    Ok(())
}
