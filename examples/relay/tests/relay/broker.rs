//! A private RabbitMQ on loopback.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use lapin::{Connection, ConnectionProperties};

/// Debian's `rabbitmq-server` is a wrapper around this, which would use the system's folders.
pub const PROGRAM: &str = "/usr/lib/rabbitmq/bin/rabbitmq-server";

/// Erlang would start a port mapper that stays behind, and listen on every interface.
const ERLANG_FLAGS: &str =
    "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none";

pub struct Broker {
    pub address: String,
    folder: tempfile::TempDir,
    script: Child,
}

impl Broker {
    pub fn start(program: &Path) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let file = |name| folder.path().join(name);
        let [amqp, cluster, mapper] = free_ports()?;
        std::fs::write(file("plugins"), "[].")?;
        let script = Command::new("bash")
            .args(["-c", include_str!("broker.sh"), "broker"])
            .args([program, folder.path()])
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("LANG", "C.UTF-8")
            .env("HOME", folder.path())
            .env("ERL_AFLAGS", ERLANG_FLAGS)
            .env("ERL_EPMD_PORT", mapper)
            .env("RABBITMQ_NODENAME", "relay@localhost")
            .env("RABBITMQ_NODE_IP_ADDRESS", "127.0.0.1")
            .env("RABBITMQ_NODE_PORT", &amqp)
            .env("RABBITMQ_DIST_PORT", cluster)
            .env("RABBITMQ_CONF_ENV_FILE", file("env"))
            .env("RABBITMQ_CONFIG_FILE", file("rabbitmq"))
            .env("RABBITMQ_ADVANCED_CONFIG_FILE", file("advanced.config"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", file("plugins"))
            .env("RABBITMQ_MNESIA_BASE", file("data"))
            .env("RABBITMQ_LOG_BASE", file("logs"))
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()?;
        let address = format!("127.0.0.1:{amqp}");
        Ok(Self {
            address,
            folder,
            script,
        })
    }

    /// Waits until the broker has started.
    pub async fn connect(&self) -> Result<Connection> {
        let url = format!("amqp://{}", self.address);
        loop {
            if let Ok(connection) = Connection::connect(&url, ConnectionProperties::default()).await
            {
                return Ok(connection);
            }
            let stopped = self.folder.path().join("stopped");
            ensure!(
                !stopped.exists(),
                "RabbitMQ stopped:\n{}",
                std::fs::read_to_string(stopped)?
            );
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // Waiting closes the script's input first.
        let _ = self.script.wait();
    }
}

fn free_ports() -> Result<[String; 3]> {
    let bind = || TcpListener::bind("127.0.0.1:0");
    let [a, b, c] = [bind()?, bind()?, bind()?].map(|socket| socket.local_addr());
    Ok([a?, b?, c?].map(|address| address.port().to_string()))
}
