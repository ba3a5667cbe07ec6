//! A TCP proxy that fails on request.

use std::io;
use std::net::Ipv4Addr;
use std::ops::Deref;
use std::thread;

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::Login;

/// Connections are numbered as they are accepted; a fault applies to those below a number.
#[derive(Debug)]
struct Faults {
    target: (String, u16),
    accepted: u64,
    frozen_below: u64,
    reset_below: u64,
    closed: bool,
}

/// A loopback proxy in front of a server, closed on drop. It dereferences to the proxied [`Login`].
///
/// It runs on a thread of its own, so it keeps forwarding while its owner blocks.
#[derive(Debug)]
pub struct Proxy {
    faults: watch::Sender<Faults>,
    login: Login,
}

impl Proxy {
    /// Starts forwarding to `target`'s server.
    pub fn start(target: &Login) -> Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let login = target.via(listener.local_addr()?.port())?;
        let faults = watch::Sender::new(Faults {
            target: target.address(),
            accepted: 0,
            frozen_below: 0,
            reset_below: 0,
            closed: false,
        });
        let shared = faults.clone();
        thread::spawn(move || accept(listener, shared));
        Ok(Self { faults, login })
    }

    /// The loopback port.
    pub fn port(&self) -> u16 {
        self.login.address().1
    }

    /// Holds back all traffic, on open and future connections, and closes none of them.
    pub fn freeze(&self) {
        self.faults
            .send_modify(|faults| faults.frozen_below = u64::MAX);
    }

    /// Freezes only the connections that are open now, as a firewall that forgot them would.
    pub fn freeze_open(&self) {
        self.faults
            .send_modify(|faults| faults.frozen_below = faults.accepted);
    }

    /// Delivers what was held back and forwards again.
    pub fn thaw(&self) {
        self.faults.send_modify(|faults| faults.frozen_below = 0);
    }

    /// Aborts every open connection with a TCP reset to both ends.
    pub fn reset(&self) {
        self.faults
            .send_modify(|faults| faults.reset_below = faults.accepted);
    }

    /// Sends future connections to `target`'s server. Open ones stay where they are.
    pub fn switch(&self, target: &Login) {
        self.faults
            .send_modify(|faults| faults.target = target.address());
    }
}

impl Deref for Proxy {
    type Target = Login;

    fn deref(&self) -> &Login {
        &self.login
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.faults.send_modify(|faults| faults.closed = true);
    }
}

#[tokio::main(flavor = "current_thread")]
async fn accept(listener: std::net::TcpListener, faults: watch::Sender<Faults>) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (client, _) = tokio::select! {
            accepted = listener.accept() => accepted?,
            () = until(&faults, |faults| faults.closed) => return Ok(()),
        };
        let number = faults.borrow().accepted;
        faults.send_modify(|faults| faults.accepted += 1);
        tokio::spawn(relay(client, number, faults.clone()));
    }
}

async fn relay(
    mut client: TcpStream,
    number: u64,
    faults: watch::Sender<Faults>,
) -> io::Result<()> {
    let target = faults.borrow().target.clone();
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    tokio::select! {
        biased;
        () = until(&faults, |faults| number < faults.reset_below) => {}
        result = forward(from_client, to_server, number, &faults) => return result,
        result = forward(from_server, to_client, number, &faults) => return result,
    }
    client.set_zero_linger()?;
    server.set_zero_linger()
}

async fn forward(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    number: u64,
    faults: &watch::Sender<Faults>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let read = from.read(&mut buffer).await;
        // A frozen connection hides its end as well as its data.
        until(faults, |faults| number >= faults.frozen_below).await;
        match read? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length]).await?,
        }
    }
}

async fn until(faults: &watch::Sender<Faults>, holds: impl FnMut(&Faults) -> bool) {
    // The channel cannot close while its sender is borrowed.
    let _ = faults.subscribe().wait_for(holds).await;
}
