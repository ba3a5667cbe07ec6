//! Finding the database as sqlx does, and connecting to it.

use std::env;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, Connection, PgPool};
use tokio::time::timeout;
use url::Url;

use crate::sqlx_config::SqlxConfig;
use crate::terminal;

const URL_FORM: &str = "write it as postgres://user@host/database, \
                        and percent-encode any of / ? # @ in a password";

const INSUFFICIENT_PRIVILEGE: &str = "42501";

/// The options that name the database.
#[derive(clap::Args)]
#[command(next_help_heading = "Database", about = None, long_about = None)]
pub struct Database {
    /// The database [default: DATABASE_URL, from the environment or .env]
    #[arg(short = 'D', long, value_name = "URL", global = true)]
    database_url: Option<String>,

    /// Do not read .env
    #[arg(long, global = true)]
    no_dotenv: bool,

    /// How long to wait for the server to accept a connection
    #[arg(long, value_name = "SECONDS", default_value_t = 5, global = true)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    connect_timeout: u16,
}

impl Database {
    /// Connects, and runs `work`.
    pub fn run(&self, work: impl AsyncFnOnce(&PgPool) -> Result<()>) -> Result<()> {
        let config = SqlxConfig::load(Path::new(""), None)?;
        let options = self.find(&config)?.with_context(|| {
            format!(
                "there is no database URL; set {} in the environment or in .env, \
                 or pass `--database-url <URL>`",
                config.database_url_var()
            )
        })?;
        self.run_on(options, work)
    }

    /// The database that the user named, if any.
    pub fn find(&self, config: &SqlxConfig) -> Result<Option<PgConnectOptions>> {
        let loaded = if self.no_dotenv { Ok(()) } else { dotenv() };
        let (name, url) = match &self.database_url {
            Some(url) => ("`--database-url`", Some(url.clone())),
            None => {
                let name = config.database_url_var();
                (name, variable(name)?)
            }
        };
        let Some(url) = url else {
            return loaded.map(|()| None);
        };
        loaded.unwrap_or_else(|error| terminal::warn(terminal::explained(&error)));
        let options = parse(&url).with_context(|| format!("cannot use {name}"));
        options.map(Some)
    }

    /// Connects to a database that [`find`](Self::find) gave, and runs `work`.
    #[tokio::main(flavor = "current_thread")]
    pub async fn run_on(
        &self,
        options: PgConnectOptions,
        work: impl AsyncFnOnce(&PgPool) -> Result<()>,
    ) -> Result<()> {
        let limit = Duration::from_secs(self.connect_timeout.into());
        let reached = terminal::progress("connecting", reach(&options, limit)).await;
        reached.with_context(|| format!("cannot connect to {}", address(&options)))?;
        let pool = PgPoolOptions::new().connect_lazy_with(options);
        let outcome = work(&pool).await;
        // Closing only spares the server's log a complaint, so it must not hold up the exit.
        let _ = timeout(Duration::from_secs(1), pool.close()).await;
        outcome
    }
}

/// A pool would retry a refused connection, and then report only that it timed out.
async fn reach(options: &PgConnectOptions, limit: Duration) -> Result<()> {
    const FIX: &str = "check that the server is running, and the URL's host and port";
    match timeout(limit, options.connect()).await {
        Ok(Ok(connection)) => Ok(connection.close().await?),
        Ok(Err(sqlx::Error::Io(error))) if error.kind() != std::io::ErrorKind::InvalidData => {
            bail!("{error}; {FIX}")
        }
        Ok(Err(sqlx::Error::Database(error))) => bail!("{}", error.message()),
        Ok(Err(error)) => Err(error.into()),
        Err(_) => bail!("no answer within {limit:?}; {FIX}, or raise `--connect-timeout`"),
    }
}

/// Adds the fix to the server's refusal of something that only the schema's owner may do.
pub fn owner_only(error: pgevents::Error) -> anyhow::Error {
    if let pgevents::Error::Database(database) = &error
        && let Some(server) = database.as_database_error()
        && error.sqlstate() == Some(INSUFFICIENT_PRIVILEGE)
    {
        return anyhow!(
            "{}; connect as the owner of the pgevents schema",
            server.message()
        );
    }
    error.into()
}

/// The database and its server, for a message.
pub fn address(options: &PgConnectOptions) -> String {
    let name = options.get_database().unwrap_or(options.get_username());
    let host = match options.get_socket() {
        Some(folder) => folder.to_string_lossy(),
        None => options.get_host().into(),
    };
    format!("database {name:?} at {host}:{}", options.get_port())
}

/// Loads the nearest `.env`. Variables that are already set stay.
fn dotenv() -> Result<()> {
    match dotenvy::dotenv() {
        // This error quotes the line, which may hold a password.
        Err(dotenvy::Error::LineParse(..)) => bail!(
            "cannot read .env: a line is not NAME=value; \
             close every quote, and quote any value that holds a space"
        ),
        Err(error) if !error.not_found() => bail!("cannot read .env: {error}"),
        _ => Ok(()),
    }
}

fn variable(name: &str) -> Result<Option<String>> {
    let value = env::var_os(name).filter(|value| !value.is_empty());
    let text = value.map(|value| value.into_string()).transpose();
    text.map_err(|_| anyhow!("{name} is not UTF-8"))
}

/// No error from here quotes the URL.
fn parse(text: &str) -> Result<PgConnectOptions> {
    let url = Url::parse(text).map_err(|error| anyhow!("{error}; {URL_FORM}"))?;
    ensure!(
        matches!(url.scheme(), "postgres" | "postgresql") && url.has_authority(),
        "it is not a PostgreSQL URL; {URL_FORM}"
    );
    // An unencoded password spills into parts that messages show.
    let spilled = url.path().contains('@')
        || url.fragment().is_some_and(|rest| rest.contains('@'))
        || url.query_pairs().any(|(key, _)| key.contains('@'));
    ensure!(!spilled, "it has an @ after its host; {URL_FORM}");
    let options = PgConnectOptions::from_url(&url)?;
    Ok(match options.get_application_name() {
        Some(_) => options,
        None => options.application_name("pgevents"),
    })
}
