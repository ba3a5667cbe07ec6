//! SQL scripts that are named on the command line.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

#[derive(Debug, clap::Args)]
pub struct Install {
    /// Install pgevents with this script instead of the built-in one
    #[arg(long, value_name = "FILE")]
    install: Option<PathBuf>,
}

impl Install {
    pub fn script(&self) -> Result<String> {
        match &self.install {
            Some(path) => read(path),
            None => Ok(pgevents::INSTALL_SQL.to_owned()),
        }
    }
}

pub fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}
