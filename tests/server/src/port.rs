//! Reserves a TCP port for a child process.

use std::net::Ipv4Addr;

use anyhow::Result;
use tokio::net::TcpSocket;

/// A port that the kernel gives to nobody else, even while its server is stopped.
#[derive(Debug)]
pub(crate) struct Port {
    pub(crate) number: u16,
    _claim: TcpSocket,
}

impl Port {
    /// The claim never listens, so it accepts nothing. With `SO_REUSEADDR` on both sides, a server
    /// can bind the loopback address beside it; BSD kernels allow that only beside the wildcard.
    pub(crate) fn reserve() -> Result<Self> {
        let claim = TcpSocket::new_v4()?;
        claim.set_reuseaddr(true)?;
        claim.bind((Ipv4Addr::UNSPECIFIED, 0).into())?;
        Ok(Self {
            number: claim.local_addr()?.port(),
            _claim: claim,
        })
    }
}
