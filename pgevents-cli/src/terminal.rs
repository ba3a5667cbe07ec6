//! All output goes through here, so that users' text cannot act as a terminal escape.

use std::fmt::Display;
use std::io::{self, Write};

/// Prints a result to standard output.
pub fn say(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(text))
}

/// Prints a warning to standard error.
pub fn warn(text: impl Display) {
    complain("warning", text);
}

/// Prints the error that ends the command to standard error.
pub fn error(text: impl Display) {
    complain("error", text);
}

fn complain(level: &str, text: impl Display) {
    // There is nowhere left to report a failure to write here.
    let _ = writeln!(io::stderr(), "{level}: {}", printable(text));
}

fn printable(text: impl Display) -> String {
    let mut printable = String::new();
    for character in text.to_string().chars() {
        if character.is_control() && character != '\n' {
            printable.extend(character.escape_default());
        } else {
            printable.push(character);
        }
    }
    printable
}
