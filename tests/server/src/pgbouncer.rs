//! PgBouncer in transaction mode.

use std::net::{Ipv4Addr, TcpStream};
use std::ops::Deref;
use std::process::Command;

use anyhow::Result;
use nix::sys::signal::Signal;

use crate::Login;
use crate::port::Port;
use crate::sandbox::Sandbox;

/// A pooler in transaction mode, stopped on drop. It dereferences to the pooled [`Login`].
#[derive(Debug)]
pub struct PgBouncer {
    sandbox: Sandbox,
    login: Login,
    _port: Port,
}

impl PgBouncer {
    /// Starts a pooler for one role, and blocks until it accepts connections.
    ///
    /// It hands out its server connections in turn, so that reliance on session state shows.
    /// `None` means that it is not [installed](crate::installed).
    pub fn start(target: &Login) -> Result<Option<Self>> {
        let program = which::which("pgbouncer").or_else(|_| which::which("/usr/sbin/pgbouncer"));
        let Some(program) = crate::installed("pgbouncer", program.ok()) else {
            return Ok(None);
        };
        let (mut sandbox, port) = (Sandbox::new()?, Port::reserve()?);
        let [user, password] =
            [target.user(), &target.password()?].map(|text| text.replace('"', "\"\""));
        sandbox.write("users", &format!("\"{user}\" \"{password}\"\n"))?;
        sandbox.write("pgbouncer.ini", &configuration(target, port.number))?;
        sandbox.serve(Command::new(program).arg("pgbouncer.ini"), |_| {
            TcpStream::connect((Ipv4Addr::LOCALHOST, port.number)).is_ok()
        })?;
        Ok(Some(Self {
            sandbox,
            login: target.via(port.number)?,
            _port: port,
        }))
    }

    /// What the pooler has logged so far.
    pub fn log(&self) -> Result<String> {
        self.sandbox.log()
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        // It sets no handler for the sandbox's SIGQUIT, which a shell's background jobs ignore.
        let _ = self.sandbox.stop(Signal::SIGKILL);
    }
}

impl Deref for PgBouncer {
    type Target = Login;

    fn deref(&self) -> &Login {
        &self.login
    }
}

fn configuration(target: &Login, listen_port: u16) -> String {
    let (host, port) = target.address();
    format!(
        include_str!("pgbouncer.ini"),
        host = host,
        port = port,
        listen_port = listen_port
    )
}
