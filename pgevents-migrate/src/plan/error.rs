//! What can go wrong with a migrations folder.

use std::io;
use std::path::PathBuf;

use crate::SCHEMA_VERSION;

/// A migrations folder that cannot be read or added to.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The folder or one of its files cannot be read.
    #[error("cannot read {}", path.display())]
    Read {
        /// The folder or file.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// The folder or a new file cannot be created.
    #[error("cannot write {}", path.display())]
    Write {
        /// The folder or file.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// A generated file no longer says what it does.
    #[error(
        "cannot read back the generated migration {}: {cause}; restore it from version control, \
         or upgrade pgevents-cli if a newer release wrote it",
        path.display()
    )]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// A later release installed its schema from this folder.
    #[error(
        "the migrations install version {found} of the pgevents schema, and this release knows \
         only version {SCHEMA_VERSION}; upgrade pgevents-cli"
    )]
    NewerSchema {
        /// The version that the folder installs.
        found: i32,
    },
    /// No version that sqlx accepts follows the last one.
    #[error("no migration can follow version {last}; give the last migration a smaller number")]
    VersionsExhausted {
        /// The last version.
        last: i64,
    },
}
