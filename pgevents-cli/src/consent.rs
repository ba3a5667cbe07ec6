//! Asking before anything is destroyed.

use std::fmt::Display;
use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use dialoguer::Confirm;
use sqlx::PgPool;

use crate::{database, terminal};

#[derive(Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Consent {
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    /// Fails unless the user agrees. `effect` goes on from "this will".
    pub fn ask(&self, pool: &PgPool, effect: impl Display) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        let place = database::address(&pool.connect_options());
        ensure!(
            io::stdin().is_terminal() && io::stderr().is_terminal(),
            "in {place}, this will {effect}; there is no terminal to ask on, so pass `--yes` to go on"
        );
        terminal::note(format_args!("In {place}, this will {effect}."));
        let question = Confirm::new().with_prompt("Go on?").default(false);
        let agreed = question.wait_for_newline(true).interact()?;
        ensure!(agreed, "cancelled; nothing was changed");
        Ok(())
    }
}
