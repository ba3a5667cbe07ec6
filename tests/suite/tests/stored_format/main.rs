//! A database from each stored format opens whole in this release.

use std::process::Stdio;

use anyhow::{Result, ensure};
use pgevents::{Change, Listener, PgEvent, PgMessage, admin};
use pgevents_testdb::{Database, tool};
use pgevents_tests::{Item, consume};

#[derive(serde::Serialize, serde::Deserialize, PgMessage)]
#[pg_message(topic = "notes")]
struct Note {
    text: String,
}

#[tokio::test]
async fn version_1_keeps_its_events_cursors_retries_dead_letters_and_schedules() -> Result<()> {
    let db = Database::fresh().await?;
    let dump = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored_format/v1.dump");
    let mut psql = tool("psql")?;
    psql.args(["-X", "-v", "ON_ERROR_STOP=1", "-f", dump, db.url()]);
    ensure!(
        psql.stdout(Stdio::null()).status()?.success(),
        "psql failed"
    );
    db.execute(pgevents::INSTALL_SQL).await?;
    let pool = db.pool().await?;
    admin::repair(&pool).await?;
    let listener = Listener::connect(&pool).await?;

    let [letter] = &admin::dead_letters(&pool, "rows", 0, 10).await?[..] else {
        anyhow::bail!("there should be one dead letter");
    };
    assert_eq!((letter.error.as_str(), letter.attempts), ("failed 2", 1));
    assert!(admin::replay(&pool, "rows", letter.id).await?);
    db.execute("INSERT INTO items VALUES (4, 40)").await?;

    let events = consume(&mut Item::consumer(&listener, "rows").await?, 5).await?;
    let item = |id, value| Item { id, value };
    let expected = [
        (Change::Insert(item(3, 0)), 2),
        (
            Change::Update {
                old: item(3, 0),
                new: item(3, 30),
            },
            1,
        ),
        (Change::Delete(item(1, 0)), 1),
        (Change::Insert(item(2, 0)), 1),
        (Change::Insert(item(4, 40)), 1),
    ];
    let found: Vec<_> = events
        .iter()
        .map(|event| (event.change().clone(), event.meta().attempt))
        .collect();
    assert_eq!(found, expected);

    let notes = consume(&mut Note::consumer(&listener, "notes").await?, 3).await?;
    let found: Vec<_> = notes
        .iter()
        .map(|note| (note.text.as_str(), note.key()))
        .collect();
    assert_eq!(
        found,
        [
            ("a \"b\" (é)", Some("k")),
            ("second", None),
            ("delayed", None)
        ]
    );
    assert_eq!(admin::schedules(&pool).await?[0].schedule.cron, "0 0 1 1 *");
    Ok(())
}
