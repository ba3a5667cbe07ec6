//! Bytes that are not text in the client's encoding spoil their own event at most.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};
use pgevents::{Error, PgEvent, admin};
use pgevents_testdb::{Database, Login, tool};
use pgevents_tests::{Fixture, consume, next, receive_all, summaries};

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, PgEvent)]
struct Texts {
    id: i64,
    body: Option<String>,
    letter: Option<i8>,
}

/// A way to write the row with the id 2.
#[derive(Clone, Copy)]
enum Bad {
    /// 0x81 is allowed in a WIN1252 database, and has no equivalent in UTF-8.
    UnmappedByte,
    /// PostgreSQL does not check the encoding of start-up options.
    Latin1Origin,
    /// PostgreSQL 14 prints it as a lone byte.
    NegativeChar,
}

impl Bad {
    async fn fixture(self) -> Result<Fixture> {
        let db = Database::fresh().await?;
        if let Self::UnmappedByte = self {
            let (elsewhere, name) = (Database::fresh().await?, db.database_name());
            elsewhere.execute(&format!("DROP DATABASE {name}")).await?;
            let create =
                format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING WIN1252 LOCALE 'C'");
            elsewhere.execute(&create).await?;
        }
        let fixture = Fixture::on(db).await?;
        let table = r#"CREATE TABLE texts (id bigint PRIMARY KEY, body text, letter "char")"#;
        fixture.watch::<Texts>(table).await?;
        Ok(fixture)
    }

    /// Writes the bad row between two good ones.
    async fn write(self, db: &Login) -> Result<()> {
        let (values, options): (_, &[u8]) = match self {
            Self::UnmappedByte => ("2, chr(129)", b""),
            Self::Latin1Origin => ("2", b"-c pgevents.origin=Zo\xeb"),
            Self::NegativeChar => (r#"2, NULL, (-23)::"char""#, b""),
        };
        db.execute("INSERT INTO texts VALUES (1)").await?;
        let psql = tool("psql")?
            .args([
                "-X",
                "-c",
                &format!("INSERT INTO texts VALUES ({values})"),
                db.url(),
            ])
            .env("PGOPTIONS", OsStr::from_bytes(options))
            .output()?;
        ensure!(psql.status.success(), "the write failed: {psql:?}");
        db.execute("INSERT INTO texts VALUES (3)").await
    }
}

async fn a_stream_goes_on(bad: Bad) -> Result<()> {
    let fixture = bad.fixture().await?;
    let mut stream = Texts::events(&fixture.listener).await?;
    bad.write(&fixture.db).await?;
    for id in 1..=3 {
        match next(&mut stream).await? {
            Err(Error::Decode(_)) if id == 2 => {}
            item => assert_eq!(item?.row().map(|row| row.id), Some(id)),
        }
    }
    Ok(())
}

async fn a_consumer_goes_on(bad: Bad) -> Result<()> {
    let fixture = bad.fixture().await?;
    let mut consumer = Texts::consumer(&fixture.listener, "c").await?;
    bad.write(&fixture.db).await?;
    let mut ids = Vec::new();
    while ids.last() != Some(&3) {
        let events = consume(&mut consumer, 1).await?;
        ids.extend(
            events
                .iter()
                .flat_map(|event| event.row())
                .map(|row| row.id),
        );
    }
    match admin::dead_letters(&fixture.pool, "c", 0, 10).await?.len() {
        0 => assert_eq!(ids, [1, 2, 3]),
        dead => assert_eq!((dead, ids), (1, vec![1, 3])),
    }
    Ok(())
}

async fn receive_goes_on(bad: Bad) -> Result<()> {
    let fixture = bad.fixture().await?;
    fixture
        .sql("SELECT pgevents.subscribe('c', 'public.texts')")
        .await?;
    bad.write(&fixture.db).await?;
    let received = summaries(&receive_all(&fixture.pool, "c").await?);
    let dead = admin::dead_letters(&fixture.pool, "c", 0, 10).await?;
    assert_eq!(received.len() + dead.len(), 3, "{received:?} {dead:?}");
    assert_eq!(
        [&received[0], &received[received.len() - 1]],
        ["insert 1", "insert 3"]
    );
    Ok(())
}

#[tokio::test]
async fn an_update_of_a_negative_char_goes_through_the_queue() -> Result<()> {
    let fixture = Bad::NegativeChar.fixture().await?;
    Bad::NegativeChar.write(&fixture.db).await?;
    let changes = "SELECT pgevents.subscribe('c', 'public.texts', partitions => 2);
                   COMMIT; UPDATE texts SET id = 4 WHERE id = 2; DELETE FROM texts WHERE id = 4";
    fixture.sql(changes).await?;
    let received = receive_all(&fixture.pool, "c").await?;
    let operations: Vec<_> = received.iter().map(|it| &it.event["operation"]).collect();
    assert_eq!(operations, ["update", "delete"]);
    Ok(())
}

macro_rules! each_reader {
    ($module:ident, $bad:expr) => {
        mod $module {
            use super::*;

            #[tokio::test]
            async fn stream() -> Result<()> {
                a_stream_goes_on($bad).await
            }

            #[tokio::test]
            async fn consumer() -> Result<()> {
                a_consumer_goes_on($bad).await
            }

            #[tokio::test]
            async fn sql() -> Result<()> {
                receive_goes_on($bad).await
            }
        }
    };
}

each_reader!(an_unmapped_byte, Bad::UnmappedByte);
each_reader!(a_latin1_origin, Bad::Latin1Origin);
each_reader!(a_negative_char, Bad::NegativeChar);
