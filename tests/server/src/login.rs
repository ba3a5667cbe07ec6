//! The address and credentials of one role in one database.

use std::process::Command;

use anyhow::{Context, Result, anyhow};
use sqlx::postgres::{PgConnectOptions, PgConnection, PgPool};
use sqlx::{AssertSqlSafe, Connection};
use url::Url;
use uuid::Uuid;

/// One role's way into one database.
#[derive(Clone)]
pub struct Login {
    url: Url,
    options: PgConnectOptions,
}

impl Login {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        Ok(Self {
            url: url.parse()?,
            options: url.parse()?,
        })
    }

    /// The connection URL, fit for `DATABASE_URL`, `psql` and `pg_dump`.
    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    /// The same, as sqlx options.
    pub fn options(&self) -> PgConnectOptions {
        self.options.clone()
    }

    /// The role's name. Generated names need no quoting in SQL.
    pub fn user(&self) -> &str {
        self.options.get_username()
    }

    /// The database's name. Generated names need no quoting in SQL.
    pub fn database_name(&self) -> &str {
        self.options.get_database().unwrap_or(self.user())
    }

    /// Opens a new pool with sqlx's defaults.
    pub async fn pool(&self) -> Result<PgPool> {
        Ok(PgPool::connect_with(self.options()).await?)
    }

    /// Opens one connection.
    pub async fn connect(&self) -> Result<PgConnection> {
        let (host, port) = self.address();
        PgConnection::connect_with(&self.options)
            .await
            .with_context(|| format!("cannot connect to {host}:{port} as {}", self.user()))
    }

    /// Runs a script on a connection of its own.
    pub async fn execute(&self, sql: &str) -> Result<()> {
        let mut connection = self.connect().await?;
        sqlx::Executor::execute(&mut connection, AssertSqlSafe(sql)).await?;
        Ok(connection.close().await?)
    }

    /// The same role and database behind another loopback port, such as a standby's.
    pub fn via(&self, port: u16) -> Result<Self> {
        self.edited(&["host", "hostaddr", "port"], |url| {
            url.set_host(Some("127.0.0.1")).map_err(drop)?;
            url.set_port(Some(port))
        })
    }

    /// A command for one of PostgreSQL's client programs, which connects with this login.
    pub fn tool(&self, name: &str) -> Result<Command> {
        let (host, port) = self.address();
        let mut command = crate::tool(name)?;
        command
            .env_remove("PGHOSTADDR")
            .env_remove("PGSERVICE")
            .env("PGHOST", host)
            .env("PGPORT", port.to_string())
            .env("PGUSER", self.user())
            .env("PGPASSWORD", self.password()?)
            .env("PGDATABASE", self.database_name());
        Ok(command)
    }

    /// The same role in another database of the server.
    pub fn in_database(&self, name: &str) -> Result<Self> {
        self.edited(&["dbname"], |url| {
            url.set_path(name);
            Ok(())
        })
    }

    /// The same database as another role.
    pub fn as_role(&self, name: &str, password: &str) -> Result<Self> {
        self.edited(&["user", "password"], |url| {
            // A URL holds credentials only beside a host; a `host` parameter still wins.
            if url.host_str().is_none_or(str::is_empty) {
                url.set_host(Some("localhost")).map_err(drop)?;
            }
            url.set_username(name)?;
            url.set_password(Some(password))
        })
    }

    pub(crate) fn address(&self) -> (String, u16) {
        (self.options.get_host().to_owned(), self.options.get_port())
    }

    /// The role's password, which is empty if the URL has none.
    pub fn password(&self) -> Result<String> {
        let encoded = self.url.password().unwrap_or_default();
        Ok(percent_encoding::percent_decode_str(encoded)
            .decode_utf8()?
            .into_owned())
    }

    /// Applies `edit`, and removes the query parameters that would override it.
    fn edited(
        &self,
        overriding: &[&str],
        edit: impl FnOnce(&mut Url) -> Result<(), ()>,
    ) -> Result<Self> {
        let mut url = self.url.clone();
        edit(&mut url)
            .map_err(|()| anyhow!("DATABASE_URL must look like postgres://user@host/database"))?;
        let kept: Vec<&str> = (self.url.query().unwrap_or_default().split('&'))
            .filter(|pair| {
                pair.split_once('=')
                    .is_some_and(|(key, _)| !overriding.contains(&key))
            })
            .collect();
        url.set_query((!kept.is_empty()).then(|| kept.join("&")).as_deref());
        Self::parse(url.as_str())
    }
}

impl std::fmt::Debug for Login {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (host, port) = self.address();
        write!(f, "{}@{host}:{port}/{}", self.user(), self.database_name())
    }
}

/// Random hexadecimal text, for names and passwords.
pub(crate) fn token() -> String {
    Uuid::new_v4().simple().to_string()
}
