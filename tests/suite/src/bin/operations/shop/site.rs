//! Where the shop is: a cluster, and a database in it.

use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use pgevents_testdb::{Login, Server, ServerBuilder};
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, PgPool, Postgres};
use uuid::Uuid;

/// The role that owns the tables and pgevents. It is no superuser.
pub const OWNER: &str = "shop_owner";
/// A role with nothing but grants to read and to send.
pub const APP: &str = "shop_app";

static PASSWORD: LazyLock<String> = LazyLock::new(|| Uuid::new_v4().simple().to_string());

/// A server that has the shop's roles. It stops when its last clone is dropped.
#[derive(Clone)]
pub struct Cluster(Arc<Mutex<Server>>);

impl Cluster {
    /// Settings that allow logical replication, and make it start without a pause.
    pub fn settings() -> ServerBuilder {
        Server::builder()
            .setting("wal_level", "logical")
            .setting("wal_retrieve_retry_interval", "10ms")
            .setting("max_replication_slots", 40)
    }

    /// A cluster from `initdb`, with a system identifier of its own.
    pub async fn fresh() -> Result<Self> {
        Self::with_roles(Self::settings().start()?).await
    }

    /// A cluster that shares its system identifier with the other clones.
    pub async fn cloned() -> Result<Self> {
        Self::with_roles(Self::settings().start_cloned()?).await
    }

    pub async fn with_roles(server: Server) -> Result<Self> {
        for role in [OWNER, APP] {
            let create = format!("CREATE ROLE {role} LOGIN PASSWORD '{}'", *PASSWORD);
            server.superuser().execute(&create).await?;
        }
        Ok(Self::of(server))
    }

    /// For a server that has the roles already.
    pub fn of(server: Server) -> Self {
        Self(Arc::new(Mutex::new(server)))
    }

    pub fn server(&self) -> MutexGuard<'_, Server> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn superuser(&self) -> Login {
        self.server().superuser().clone()
    }

    /// Uses up transaction ids.
    pub async fn age(&self, transactions: u32) -> Result<()> {
        let spend = format!(
            "DO $$ BEGIN
                 FOR i IN 1..{transactions} LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP;
             END $$"
        );
        self.superuser().execute(&spend).await
    }
}

/// A database, with a pool for each of the shop's roles.
pub struct Site {
    pub cluster: Cluster,
    pub superuser: Login,
    pub owner: PgPool,
    pub app: PgPool,
}

impl Site {
    /// Creates an empty database.
    pub async fn empty(cluster: &Cluster) -> Result<Self> {
        Self::from_template(cluster, "template0").await
    }

    pub async fn from_template(cluster: &Cluster, template: &str) -> Result<Self> {
        let name = format!("shop_{}", Uuid::new_v4().simple());
        let create = format!("CREATE DATABASE {name} OWNER {OWNER} TEMPLATE {template}");
        cluster.superuser().execute(&create).await?;
        Self::existing(cluster, &name)
    }

    /// No connection is opened until one is needed.
    pub fn existing(cluster: &Cluster, name: &str) -> Result<Self> {
        let superuser = cluster.superuser().in_database(name)?;
        let pool = |role| {
            let login = superuser.as_role(role, &PASSWORD)?;
            anyhow::Ok(PgPoolOptions::new().connect_lazy_with(login.options()))
        };
        Ok(Self {
            cluster: cluster.clone(),
            owner: pool(OWNER)?,
            app: pool(APP)?,
            superuser,
        })
    }

    pub fn name(&self) -> &str {
        self.superuser.database_name()
    }

    pub fn owner_login(&self) -> Result<Login> {
        self.superuser.as_role(OWNER, &PASSWORD)
    }

    /// Closes the pools' connections. Later calls open new ones.
    pub async fn disconnect(&mut self) -> Result<()> {
        self.owner.close().await;
        self.app.close().await;
        *self = Self::existing(&self.cluster, self.name())?;
        Ok(())
    }

    pub async fn drop_database(&mut self) -> Result<()> {
        self.disconnect().await?;
        let drop = format!("DROP DATABASE {} WITH (FORCE)", self.name());
        self.cluster.superuser().execute(&drop).await
    }

    /// Runs statements as the owner, in one transaction.
    pub async fn sql(&self, sql: &str) -> Result<()> {
        let outcome = sqlx::raw_sql(AssertSqlSafe(sql)).execute(&self.owner).await;
        outcome
            .map(drop)
            .with_context(|| format!("cannot run: {sql:.300}"))
    }

    /// The first column of a query that the owner runs.
    pub async fn column<T>(&self, sql: &str) -> Result<Vec<T>>
    where
        T: for<'r> sqlx::Decode<'r, Postgres> + sqlx::Type<Postgres> + Send + Unpin,
    {
        let values = sqlx::query_scalar(AssertSqlSafe(sql))
            .fetch_all(&self.owner)
            .await;
        values.with_context(|| format!("cannot run: {sql}"))
    }

    /// Whether an SQL condition is true for the owner.
    pub async fn holds(&self, condition: &str) -> Result<bool> {
        Ok(self
            .column::<bool>(&format!("SELECT ({condition}) IS TRUE"))
            .await?
            == [true])
    }

    pub async fn has_pg_createsubscriber(&self) -> Result<bool> {
        self.holds("current_setting('server_version_num')::integer >= 170000")
            .await
    }

    pub async fn has_extension(&self, name: &str) -> Result<bool> {
        self.holds(&format!(
            "'{name}' IN (SELECT name FROM pg_available_extensions)"
        ))
        .await
    }
}

/// Runs a program, which must succeed.
pub fn run(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{:?} failed: {errors}",
        command.get_program()
    );
    Ok(())
}
