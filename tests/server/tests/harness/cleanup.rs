use std::io::{BufRead, BufReader, stdin};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result};
use pgevents_testdb::Server;

use crate::select;

#[tokio::test]
async fn dropping_a_server_removes_it() -> Result<()> {
    let server = Server::builder().start()?;
    let (login, data) = (
        server.superuser().clone(),
        select(server.superuser(), "SHOW data_directory").await?,
    );
    assert!(Path::new(&data).exists());
    drop(server);
    assert!(!Path::new(&data).exists());
    assert!(login.connect().await.is_err());
    Ok(())
}

/// Runs itself again as the owner, which announces its server and waits to be killed.
#[tokio::test]
async fn killing_the_owner_removes_its_server() -> Result<()> {
    if env::var_os("PGEVENTS_TEST_OWNER").is_some() {
        let server = Server::builder().start()?;
        let data = select(server.superuser(), "SHOW data_directory").await?;
        eprintln!("{} {data}", server.port());
        stdin().read_line(&mut String::new())?;
        return Ok(());
    }
    let mut owner = Command::new(env::current_exe()?)
        .args([
            "--exact",
            "cleanup::killing_the_owner_removes_its_server",
            "--nocapture",
        ])
        .env("PGEVENTS_TEST_OWNER", "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut line = String::new();
    BufReader::new(owner.stderr.take().context("no pipe")?).read_line(&mut line)?;
    let (port, data) = line.trim().split_once(' ').context("no announcement")?;
    assert!(Path::new(data).exists(), "{line}");

    owner.kill()?;
    owner.wait()?;
    let deadline = Instant::now() + Duration::from_secs(60);
    while Path::new(data).exists() {
        assert!(Instant::now() < deadline, "{data} is still there");
        thread::sleep(Duration::from_millis(10));
    }
    assert!(TcpStream::connect((Ipv4Addr::LOCALHOST, port.parse()?)).is_err());
    Ok(())
}
