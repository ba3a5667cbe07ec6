//! A fresh database and its roles.

use std::env;
use std::ops::Deref;
use std::sync::{LazyLock, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use crate::login::token;
use crate::{Login, Server};

/// `DROP DATABASE` waits on every session of the server, and one of them may be waiting on the very
/// thread that is dropping. After this long the removal goes on in the background.
const DROP_PATIENCE: Duration = Duration::from_secs(3);

/// An empty database with a unique name. It dereferences to its owner's [`Login`].
#[derive(Debug)]
pub struct Database {
    owner: Login,
    superuser: Login,
    /// A login to another database of the server, from which this one is created and dropped.
    maintenance: Login,
    roles: Mutex<Vec<String>>,
    on_shared_server: bool,
}

impl Database {
    /// Creates a database on the server that `DATABASE_URL` names or, without it, on a throwaway
    /// server that the whole process shares. The database and its roles are removed on drop.
    pub async fn fresh() -> Result<Self> {
        let maintenance = tokio::task::spawn_blocking(shared_server).await??;
        let mut database = Self::create(maintenance).await?;
        database.on_shared_server = true;
        Ok(database)
    }

    pub(crate) async fn create(maintenance: Login) -> Result<Self> {
        let name = format!("pgevents_{}", token());
        let owner = maintenance.in_database(&name)?;
        maintenance
            .execute(&format!("CREATE DATABASE {name} TEMPLATE template0"))
            .await
            .context("cannot create a scratch database")?;
        Ok(Self {
            superuser: owner.clone(),
            owner,
            maintenance,
            roles: Mutex::default(),
            on_shared_server: false,
        })
    }

    /// Gives the database to a new role with no other privilege, and logs in as that role from now on.
    pub async fn unprivileged(mut self) -> Result<Self> {
        self.owner = self.role().await?;
        let (name, owner) = (self.database_name(), self.user());
        self.maintenance
            .execute(&format!("ALTER DATABASE {name} OWNER TO {owner}"))
            .await?;
        Ok(self)
    }

    /// The login of the role that created the database.
    pub fn superuser(&self) -> &Login {
        &self.superuser
    }

    /// Creates a role with a unique name that can log in and has no grants.
    pub async fn role(&self) -> Result<Login> {
        let (name, password) = (format!("role_{}", token()), token());
        self.maintenance
            .execute(&format!("CREATE ROLE {name} LOGIN PASSWORD '{password}'"))
            .await?;
        let login = self.superuser.as_role(&name, &password);
        self.roles
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(name);
        login
    }
}

impl Deref for Database {
    type Target = Login;

    fn deref(&self) -> &Login {
        &self.owner
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if !self.on_shared_server {
            return;
        }
        let (maintenance, name) = (self.maintenance.clone(), self.database_name().to_owned());
        let roles = std::mem::take(self.roles.get_mut().unwrap_or_else(PoisonError::into_inner));
        let (done, wait) = mpsc::channel();
        thread::spawn(move || done.send(remove(&maintenance, &name, &roles)));
        if let Ok(Err(error)) = wait.recv_timeout(DROP_PATIENCE) {
            eprintln!("cannot drop database {}: {error:#}", self.database_name());
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn remove(maintenance: &Login, database: &str, roles: &[String]) -> Result<()> {
    maintenance
        .execute(&format!("DROP DATABASE {database} WITH (FORCE)"))
        .await?;
    if !roles.is_empty() {
        maintenance
            .execute(&format!("DROP ROLE IF EXISTS {}", roles.join(", ")))
            .await?;
    }
    Ok(())
}

fn shared_server() -> Result<Login> {
    static SERVER: LazyLock<Result<Server>> = LazyLock::new(|| Server::builder().start());

    match env::var("DATABASE_URL") {
        Ok(url) if !url.is_empty() => {
            Login::parse(&url).context("DATABASE_URL is not a PostgreSQL URL")
        }
        _ => match &*SERVER {
            Ok(server) => Ok(server.superuser().clone()),
            Err(error) => Err(anyhow!("{error:#}")),
        },
    }
}
