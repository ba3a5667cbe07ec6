//! A private PostgreSQL cluster.

use std::ffi::OsString;
use std::fs;

use anyhow::Result;
use nix::sys::signal::Signal;

use crate::login::token;
use crate::port::Port;
use crate::sandbox::Sandbox;
use crate::{Database, Login, tool};

const DEFAULTS: [(&str, &str); 6] = [
    ("listen_addresses", "127.0.0.1"),
    ("unix_socket_directories", ""),
    ("fsync", "off"),
    ("max_connections", "300"),
    // These segments live in the sandbox, so a crash leaves none behind.
    ("dynamic_shared_memory_type", "mmap"),
    ("timezone", "UTC"),
];

/// The settings of a [`Server`] that is yet to start.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ServerBuilder {
    settings: Vec<(String, String)>,
    env: Vec<(OsString, OsString)>,
}

impl ServerBuilder {
    /// Sets a server parameter. Unless set here, `fsync` is off and `max_connections` is 300.
    pub fn setting(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.push((name.to_owned(), value.to_string()));
        self
    }

    /// Sets an environment variable of the server, such as `LD_PRELOAD`.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Creates the cluster and blocks until it accepts connections.
    pub fn start(self) -> Result<Server> {
        let mut initdb = tool("initdb")?;
        let mut sandbox = Sandbox::new()?;
        let password = token();
        sandbox.write("password", &password)?;
        // SCRAM would cost an unoptimised client tens of milliseconds a connection.
        initdb.args([
            "--pgdata=data",
            "--username=postgres",
            "--auth=password",
            "--pwfile=password",
        ]);
        sandbox.run(initdb.args(["--encoding=UTF8", "--locale=C", "--no-sync"]))?;
        let login = Login::parse(&format!(
            "postgres://postgres:{password}@127.0.0.1/postgres"
        ))?;
        self.launch(sandbox, &login)
    }

    fn launch(self, sandbox: Sandbox, login: &Login) -> Result<Server> {
        let port = Port::reserve()?;
        let superuser = login.via(port.number)?;
        let mut server = Server {
            sandbox,
            port,
            superuser,
            config: self,
        };
        server.start()?;
        Ok(server)
    }
}

/// A PostgreSQL cluster of its own, removed on drop. It keeps its port across restarts.
///
/// The methods that start and stop it block the thread until they are done.
#[derive(Debug)]
pub struct Server {
    sandbox: Sandbox,
    port: Port,
    superuser: Login,
    config: ServerBuilder,
}

impl Server {
    /// Begins to describe a server.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// The superuser's login to the `postgres` database.
    pub fn superuser(&self) -> &Login {
        &self.superuser
    }

    /// The loopback port.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// What the server has logged so far.
    pub fn log(&self) -> Result<String> {
        self.sandbox.log()
    }

    /// Creates an empty database, which lasts as long as the server.
    pub async fn database(&self) -> Result<Database> {
        Database::create(self.superuser.clone()).await
    }

    /// Starts a stopped server.
    pub fn start(&mut self) -> Result<()> {
        let mut postgres = tool("postgres")?;
        postgres.args(["-D", "data", "-p", &self.port().to_string()]);
        let chosen = self
            .config
            .settings
            .iter()
            .map(|(name, value)| (&**name, &**value));
        for (name, value) in DEFAULTS.into_iter().chain(chosen) {
            postgres.args(["-c", &format!("{name}={value}")]);
        }
        postgres.envs(self.config.env.iter().cloned());
        self.sandbox.serve(&mut postgres, accepts_connections)
    }

    /// Shuts down cleanly, disconnecting every client.
    pub fn stop(&mut self) -> Result<()> {
        self.sandbox.stop(Signal::SIGINT)
    }

    /// Stops without a checkpoint, so that the next [`start`](Self::start) runs crash recovery.
    pub fn crash(&mut self) -> Result<()> {
        self.sandbox.stop(Signal::SIGQUIT)
    }

    /// Stops cleanly and starts again.
    pub fn restart(&mut self) -> Result<()> {
        self.stop()?;
        self.start()
    }

    /// Starts a streaming standby with the same settings. Reach a database there with
    /// `database.via(standby.port())`.
    pub fn standby(&self) -> Result<Server> {
        self.standby_via(self.port())
    }

    /// Starts a standby that streams through another loopback port. Freezing a
    /// [`Proxy`](crate::Proxy) there makes it lag.
    pub fn standby_via(&self, port: u16) -> Result<Server> {
        let mut sandbox = Sandbox::new()?;
        sandbox.run(
            tool("pg_basebackup")?
                .args([
                    "--pgdata=data",
                    "--write-recovery-conf",
                    "--checkpoint=fast",
                    "--no-sync",
                ])
                .args([
                    "--host=127.0.0.1",
                    "--username=postgres",
                    &format!("--port={port}"),
                ])
                .env("PGPASSWORD", self.superuser.password()?),
        )?;
        self.config.clone().launch(sandbox, &self.superuser)
    }

    /// Turns a standby into a primary, and waits until it takes writes.
    pub async fn promote(&self) -> Result<()> {
        let sql = "DO $$ BEGIN ASSERT pg_promote(), 'promotion timed out'; END $$";
        self.superuser.execute(sql).await
    }
}

/// Reads `postmaster.pid`, whose first line is the process and whose eighth is its state.
fn accepts_connections(sandbox: &Sandbox) -> bool {
    fs::read_to_string(sandbox.folder().join("data/postmaster.pid")).is_ok_and(|file| {
        let mut lines = file.lines().map(str::trim);
        lines.next().and_then(|pid| pid.parse().ok()) == sandbox.pid()
            && lines.nth(6) == Some("ready")
    })
}
