//! PostgreSQL's programs that work on a stopped cluster. Each method stops the server, runs one of
//! them and starts the server again, with the same port and passwords.

use std::fs::File;
use std::io::Write;

use anyhow::Result;

use super::{Server, ServerBuilder};
use crate::Login;
use crate::sandbox::Sandbox;

impl Server {
    /// Runs `pg_upgrade` into a new cluster of the usual version, which may be the server's own.
    pub fn upgrade(&mut self) -> Result<()> {
        let config = ServerBuilder {
            older_programs: None,
            ..self.config.clone()
        };
        let mut sandbox = config.initdb(&self.superuser)?;
        self.stop()?;
        store_parameters(&self.config, &self.sandbox)?;
        store_parameters(&config, &sandbox)?;

        let mut pg_upgrade = config.tool("pg_upgrade")?;
        pg_upgrade
            .args(["--link", "--username=postgres", "--new-datadir=data"])
            .arg("--old-datadir")
            .arg(self.sandbox.folder().join("data"))
            .arg("--old-bindir")
            .arg(self.config.programs()?)
            .arg("--new-bindir")
            .arg(config.programs()?)
            // PostgreSQL 14 has no --no-sync.
            .args(accepts_no_sync(&config)?.then_some("--no-sync"))
            .env("PGPASSWORD", self.superuser.password()?);
        sandbox.run(&mut pg_upgrade)?;
        (self.sandbox, self.config) = (sandbox, config);
        self.start()
    }

    /// Turns a standby into a logical subscriber to one database of its primary, with
    /// `pg_createsubscriber`. It needs PostgreSQL 17, and `wal_level = logical`.
    pub fn become_subscriber(&mut self, publisher: &Login) -> Result<()> {
        self.stop()?;
        store_parameters(&self.config, &self.sandbox)?;
        let mut command = self.config.tool("pg_createsubscriber")?;
        command
            .args(["--pgdata=data", "--subscriber-username=postgres"])
            .args(["--publisher-server", publisher.url()])
            .args(["--database", publisher.database_name()])
            .env("PGPASSWORD", self.superuser.password()?);
        self.sandbox.run(&mut command)?;
        self.start()
    }

    /// Sets the upper half of the transaction ids to come, with `pg_resetwal`. It starts as 0.
    pub fn set_transaction_epoch(&mut self, epoch: u32) -> Result<()> {
        self.stop()?;
        let mut pg_resetwal = self.config.tool("pg_resetwal")?;
        pg_resetwal.args(["--pgdata=data", &format!("--epoch={epoch}")]);
        self.sandbox.run(&mut pg_resetwal)?;
        self.start()
    }
}

fn accepts_no_sync(config: &ServerBuilder) -> Result<bool> {
    let help = config.tool("pg_upgrade")?.arg("--help").output()?;
    Ok(String::from_utf8(help.stdout)?.contains("--no-sync"))
}

/// The programs start the server by themselves, so they find its parameters only in its files.
fn store_parameters(config: &ServerBuilder, sandbox: &Sandbox) -> Result<()> {
    let path = sandbox.folder().join("data/postgresql.conf");
    let mut file = File::options().append(true).open(path)?;
    for (name, value) in config.parameters() {
        writeln!(file, "{name} = '{}'", value.replace('\'', "''"))?;
    }
    Ok(())
}
