//! Reading what a test logs.

use anyhow::Result;
use tempfile::NamedTempFile;
use tracing::subscriber::DefaultGuard;

/// What this thread logs at `INFO` and above, until it is dropped.
pub struct Log {
    file: NamedTempFile,
    _capturing: DefaultGuard,
}

impl Log {
    /// Starts capturing.
    pub fn capture() -> Result<Self> {
        let file = NamedTempFile::new()?;
        let logger = tracing_subscriber::fmt()
            .with_writer(file.reopen()?)
            .finish();
        Ok(Self {
            _capturing: tracing::subscriber::set_default(logger),
            file,
        })
    }

    /// How often the text has appeared.
    pub fn count(&self, text: &str) -> Result<usize> {
        Ok(std::fs::read_to_string(&self.file)?.matches(text).count())
    }
}
