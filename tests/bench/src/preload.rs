//! Libraries that replace a C function within PostgreSQL, through `LD_PRELOAD`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

/// A shared library that the server's user can load. It is removed on drop.
pub struct Preload {
    library: PathBuf,
    _folder: TempDir,
}

impl Preload {
    pub fn compile(name: &str, source: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let file = folder.path().join(name).with_extension("c");
        let library = file.with_extension("so");
        fs::write(&file, source)?;
        let compiled = Command::new("cc")
            .args(["-shared", "-fPIC", "-O2", "-o"])
            .args([&library, &file])
            .status()
            .context("the benchmark needs a C compiler; run: sudo apt-get install -y gcc")?;
        ensure!(compiled.success(), "cannot compile {name}.c");
        for path in [folder.path(), &library] {
            fs::set_permissions(path, Permissions::from_mode(0o755))?;
        }
        Ok(Self {
            library,
            _folder: folder,
        })
    }

    pub fn path(&self) -> &Path {
        &self.library
    }
}
