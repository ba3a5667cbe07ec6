//! What errors keep of the server's.

use std::error::Error as _;

use anyhow::{Context, Result};
use pgevents::{Error, PgMessage, Start, admin};
use pgevents_testdb::Database;
use pgevents_tests::Fixture;

use crate::support::Shipped;

fn source_code(error: &Error) -> Option<String> {
    let source: &sqlx::Error = error.source()?.downcast_ref()?;
    Some(source.as_database_error()?.code()?.into_owned())
}

#[tokio::test]
async fn an_error_of_the_schemas_keeps_its_sqlstate_and_source() -> Result<()> {
    let f = Fixture::new().await?;
    let missing = admin::seek(&f.pool, "nobody", Start::Now)
        .await
        .err()
        .context("no error")?;
    assert!(matches!(missing, Error::Setup { .. }), "{missing:?}");
    let refused = pgevents::set_origin(&mut *f.pool.begin().await?, "")
        .await
        .err()
        .context("no error")?;
    assert!(matches!(refused, Error::Invalid { .. }), "{refused:?}");
    for (error, code) in [(missing, "PE002"), (refused, "22023")] {
        assert_eq!(
            (error.sqlstate(), source_code(&error).as_deref()),
            (Some(code), Some(code))
        );
    }
    Ok(())
}

#[tokio::test]
async fn only_the_librarys_calls_take_a_missing_schema_for_its_own() -> Result<()> {
    let db = Database::fresh().await?;
    let pool = db.pool().await?;
    for error in [
        admin::status(&pool).await.err(),
        Shipped { order: 1 }.send(&pool).await.err(),
    ] {
        let error = error.context("no error")?;
        assert!(matches!(error, Error::Setup { .. }), "{error:?}");
        assert_eq!(error.sqlstate(), Some("3F000"));
    }
    let users = sqlx::query("SELECT my_pgevents.f()").execute(&pool).await;
    let error = Error::from(users.err().context("no error")?);
    assert!(matches!(error, Error::Database(_)), "{error:?}");
    Ok(())
}
