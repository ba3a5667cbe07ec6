//! Help and completions.

use std::io;

use crate::binary::{Run, pgevents};
use crate::project::assert_has;

const COMMANDS: &str =
    "generate check status tail consumers dlq schedule repair uninstall completions";

#[test]
fn every_command_has_help_with_examples_and_no_password() {
    for name in COMMANDS.split(' ') {
        let mut command = pgevents(&[name, "--help"]);
        command.env("DATABASE_URL", "postgres://me:hunter2@localhost/shop");
        let help = command.exits(0).stdout;
        assert_has(
            help.split_once("Examples:").unwrap().1,
            &format!("pgevents {name}"),
        );
        assert!(!help.contains("hunter2"), "{help}");
    }
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish", "elvish", "PowerShell"] {
        let script = pgevents(&["completions", shell]).exits(0).stdout;
        for name in COMMANDS.split(' ') {
            assert_has(&script, name);
        }
    }
}

#[test]
fn a_closed_pipe_is_a_quiet_end() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let output = pgevents(&["completions", "bash"]).stdout(writer).exits(141);
    assert_eq!(output.stderr, "");
}

#[test]
fn a_bad_value_is_named_before_any_connection() {
    let cases: [(&[&str], &str); 5] = [
        (&["status", "--max-lag", "5"], "unit"),
        (&["tail", "a", "--after", "yesterday"], "not a position"),
        (&["consumers", "seek", "a", "later"], "now, oldest"),
        (&["dlq", "replay", "a"], "<ID>"),
        (
            &[
                "schedule",
                "add",
                "a",
                "* * * * *",
                "--topic=a",
                "--kind=a",
                "--payload={",
            ],
            "--payload",
        ),
    ];
    for (args, part) in cases {
        assert_has(&pgevents(args).exits(2).stderr, part);
    }
}
