//! A private PostgreSQL cluster.

mod cold_copy;
mod conversions;

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use nix::sys::signal::Signal;

use crate::login::token;
use crate::port::Port;
use crate::sandbox::Sandbox;
use crate::{Database, Login, binaries};

pub use cold_copy::ColdCopy;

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
    initdb_options: Vec<String>,
    /// The programs of an older major version, to use in place of the usual ones.
    older_programs: Option<PathBuf>,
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

    /// Sets the encoding of the cluster's databases, which is otherwise `UTF8`.
    pub fn encoding(mut self, name: &str) -> Self {
        self.initdb_options.push(format!("--encoding={name}"));
        self
    }

    /// Uses the major version that `PGEVENTS_OLDER_PG_BIN` names, until [`Server::upgrade`].
    /// `None` means that the variable is not set.
    pub fn older_version(mut self) -> Result<Option<Self>> {
        self.older_programs = binaries::named_by("PGEVENTS_OLDER_PG_BIN")?;
        // Both sides of an upgrade must agree on checksums, and the default changed in 18.
        self.initdb_options.push("--data-checksums".to_owned());
        Ok(self.older_programs.is_some().then_some(self))
    }

    /// Creates the cluster and blocks until it accepts connections.
    pub fn start(self) -> Result<Server> {
        let login = new_superuser()?;
        let sandbox = self.initdb(&login)?;
        self.launch(sandbox, &login)
    }

    /// Makes a sandbox with a new cluster in its folder `data`.
    fn initdb(&self, superuser: &Login) -> Result<Sandbox> {
        let mut initdb = self.tool("initdb")?;
        let mut sandbox = Sandbox::new()?;
        sandbox.write("password", &superuser.password()?)?;
        // SCRAM would cost an unoptimised client tens of milliseconds a connection.
        initdb.args([
            "--pgdata=data",
            "--username=postgres",
            "--auth=password",
            "--pwfile=password",
        ]);
        initdb.args(["--encoding=UTF8", "--locale=C", "--no-sync"]);
        sandbox.run(initdb.args(&self.initdb_options))?;
        Ok(sandbox)
    }

    fn programs(&self) -> Result<PathBuf> {
        self.older_programs
            .clone()
            .map_or_else(binaries::folder, Ok)
    }

    fn tool(&self, name: &str) -> Result<Command> {
        Ok(Command::new(self.programs()?.join(name)))
    }

    /// The server's parameters. Of two with one name, the later counts.
    fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        let chosen = self
            .settings
            .iter()
            .map(|(name, value)| (&**name, &**value));
        DEFAULTS.into_iter().chain(chosen)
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
        let mut postgres = self.config.tool("postgres")?;
        postgres.args(["-D", "data", "-p", &self.port().to_string()]);
        for (name, value) in self.config.parameters() {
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
            self.config
                .tool("pg_basebackup")?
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

/// A login with a new password, and no port yet.
fn new_superuser() -> Result<Login> {
    Login::parse(&format!(
        "postgres://postgres:{}@127.0.0.1/postgres",
        token()
    ))
}

/// Reads `postmaster.pid`, whose first line is the process and whose eighth is its state.
fn accepts_connections(sandbox: &Sandbox) -> bool {
    fs::read_to_string(sandbox.folder().join("data/postmaster.pid")).is_ok_and(|file| {
        let mut lines = file.lines().map(str::trim);
        lines.next().and_then(|pid| pid.parse().ok()) == sandbox.pid()
            && lines.nth(6) == Some("ready")
    })
}
