//! Running the binary, to its end or in the background.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use rexpect::session::PtySession;
use serde_json::Value;

use crate::project::Output;

/// Only a hang reaches it.
const DEADLINE: Duration = Duration::from_secs(60);

/// The binary, with none of the test's own settings.
pub fn pgevents(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pgevents"));
    for name in ["DATABASE_URL", "NO_COLOR", "CLICOLOR", "CLICOLOR_FORCE"] {
        command.env_remove(name);
    }
    command.args(args).env("TERM", "xterm");
    command
}

pub trait Run {
    /// Runs it with no terminal, and checks its exit status.
    fn exits(&mut self, status: i32) -> Output;
}

impl Run for Command {
    #[track_caller]
    fn exits(&mut self, status: i32) -> Output {
        let output = self.output().unwrap();
        let stdout = String::from_utf8(output.stdout).unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{stdout}{stderr}");
        Output { stdout, stderr }
    }
}

pub fn on_terminal(command: Command) -> PtySession {
    rexpect::session::spawn_command(command, DEADLINE.as_millis().try_into().ok()).unwrap()
}

/// A running `pgevents tail`, which is killed on drop.
pub struct Tail {
    child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
}

impl Tail {
    /// Returns once its streams are open.
    #[track_caller]
    pub fn start(mut command: Command) -> Self {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let tail = Self {
            stdout: lines(child.stdout.take().unwrap()),
            stderr: lines(child.stderr.take().unwrap()),
            child,
        };
        let first = tail.remark();
        assert!(first.starts_with("following "), "{first}");
        tail
    }

    #[track_caller]
    pub fn line(&self) -> String {
        self.stdout.recv_timeout(DEADLINE).unwrap()
    }

    /// The next line, less its time.
    #[track_caller]
    pub fn event(&self) -> String {
        let line = self.line();
        let (time, rest) = line.split_once(' ').unwrap();
        assert!(humantime::parse_rfc3339(time).is_ok(), "{line}");
        rest.to_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }

    /// The next line of standard error.
    #[track_caller]
    pub fn remark(&self) -> String {
        self.stderr.recv_timeout(DEADLINE).unwrap()
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn lines(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    let mut lines = BufReader::new(pipe).lines().map_while(Result::ok);
    thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
    receiver
}
