//! Copies of a stopped cluster's files.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Result, anyhow, ensure};

use super::{Server, ServerBuilder, new_superuser};
use crate::Login;
use crate::sandbox::Sandbox;

/// The files of a cluster as they were after a clean shutdown, removed on drop.
#[derive(Debug)]
pub struct ColdCopy {
    sandbox: Sandbox,
}

impl ServerBuilder {
    /// Like [`start`](Self::start), but quicker: it copies a cluster that the process makes once.
    /// So all such servers share a system identifier, as those from one machine image do.
    pub fn start_cloned(self) -> Result<Server> {
        static EMPTY: LazyLock<Result<(Sandbox, Login)>> = LazyLock::new(|| {
            let superuser = new_superuser()?;
            let sandbox = Server::builder().initdb(&superuser)?;
            Ok((sandbox, superuser))
        });

        ensure!(
            self.initdb_options.is_empty(),
            "a clone cannot have another encoding or version; use `start`"
        );
        let (empty, superuser) = EMPTY.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        let mut sandbox = Sandbox::new()?;
        copy_data(empty, &mut sandbox)?;
        self.launch(sandbox, superuser)
    }
}

impl Server {
    /// Stops the server, copies its files and starts it again.
    pub fn cold_copy(&mut self) -> Result<ColdCopy> {
        let mut sandbox = Sandbox::new()?;
        self.stop()?;
        copy_data(&self.sandbox, &mut sandbox)?;
        self.start()?;
        Ok(ColdCopy { sandbox })
    }

    /// Stops the server, replaces its files with an earlier copy of them and starts it again.
    pub fn put_back(&mut self, copy: &ColdCopy) -> Result<()> {
        self.stop()?;
        fs::remove_dir_all(self.sandbox.folder().join("data"))?;
        copy_data(&copy.sandbox, &mut self.sandbox)?;
        self.start()
    }
}

fn copy_data(from: &Sandbox, to: &mut Sandbox) -> Result<()> {
    let data = from.folder().join("data");
    to.run(Command::new("cp").arg("-Rp").arg(data).arg("data"))
}
