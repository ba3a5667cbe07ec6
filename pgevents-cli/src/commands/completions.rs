//! `pgevents completions`: a shell's completion script.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use crate::terminal;

const EXAMPLES: &str = "Examples:
  source <(pgevents completions bash)
  pgevents completions fish > ~/.config/fish/completions/pgevents.fish";

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        // Given standard output itself, `generate` would panic on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "pgevents", &mut script);
        Ok(terminal::verbatim(&script)?)
    }
}
