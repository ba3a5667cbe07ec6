use anyhow::Result;
use pgevents_testdb::{Database, tool};

use crate::select;

#[tokio::test]
async fn a_dropped_database_takes_its_roles_and_sessions_along() -> Result<()> {
    let (kept, dropped) = (Database::fresh().await?, Database::fresh().await?);
    let role = dropped.role().await?;
    let _session = role.connect().await?;
    drop(dropped);
    let remains = "SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1)
                       OR EXISTS (SELECT FROM pg_roles WHERE rolname = $2)";
    let mut connection = kept.connect().await?;
    tokio::time::timeout(std::time::Duration::from_secs(60), async {
        let query = || {
            sqlx::query_scalar(remains)
                .bind(role.database_name())
                .bind(role.user())
        };
        while query().fetch_one(&mut connection).await? {}
        Ok(())
    })
    .await?
}

#[tokio::test]
async fn an_unprivileged_owner_creates_tables_that_other_roles_cannot_read() -> Result<()> {
    let database = Database::fresh().await?.unprivileged().await?;
    assert_eq!(select(&database, "SHOW is_superuser").await?, "off");
    database
        .execute("CREATE SCHEMA own; CREATE TABLE secrets ()")
        .await?;
    let refusal = database
        .role()
        .await?
        .execute("TABLE secrets")
        .await
        .unwrap_err();
    assert!(
        refusal.to_string().contains("permission denied"),
        "{refusal}"
    );
    Ok(())
}

#[tokio::test]
async fn psql_accepts_the_url() -> Result<()> {
    let database = Database::fresh().await?;
    let output = tool("psql")?
        .args(["-XAtc", "SELECT current_database()", database.url()])
        .output()?;
    assert_eq!(
        String::from_utf8(output.stdout)?.trim(),
        database.database_name()
    );
    Ok(())
}
