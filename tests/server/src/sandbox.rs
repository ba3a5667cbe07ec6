//! A temporary folder and the one process that runs in it, neither of which outlives its owner.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};

const START_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub(crate) struct Sandbox {
    folder: PathBuf,
    /// Set under root, as which PostgreSQL and PgBouncer refuse to run.
    user: Option<User>,
    watchdog: Child,
    process: Option<Child>,
}

impl Sandbox {
    pub(crate) fn new() -> Result<Self> {
        let user = unprivileged_user()?;
        let folder = tempfile::Builder::new()
            .prefix("pgevents-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let watchdog = Command::new("/bin/sh")
            .args(["-c", include_str!("watchdog.sh"), "pgevents-watchdog"])
            .arg(folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start /bin/sh")?;
        let sandbox = Self {
            folder: folder.keep(),
            user,
            watchdog,
            process: None,
        };
        sandbox.hand_over(&sandbox.folder)?;
        Ok(sandbox)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(Child::id)
    }

    /// Everything that the sandbox's processes have printed.
    pub(crate) fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.folder.join("log"))?).into_owned())
    }

    pub(crate) fn write(&self, name: &str, contents: &str) -> Result<()> {
        let path = self.folder.join(name);
        fs::write(&path, contents)?;
        self.hand_over(&path)
    }

    /// Runs a command to its end.
    pub(crate) fn run(&mut self, command: &mut Command) -> Result<()> {
        self.spawn(command)?;
        let status = self.wait()?;
        ensure!(
            status.success(),
            "{:?} failed:\n{}",
            command.get_program(),
            self.log()?
        );
        Ok(())
    }

    /// Starts a command and waits until `ready` holds.
    pub(crate) fn serve(
        &mut self,
        command: &mut Command,
        ready: impl Fn(&Self) -> bool,
    ) -> Result<()> {
        self.spawn(command)?;
        let program = command.get_program();
        let deadline = Instant::now() + START_TIMEOUT;
        while !ready(self) {
            if self.running()?.try_wait()?.is_some() {
                self.wait()?;
                bail!("{program:?} stopped while starting:\n{}", self.log()?);
            }
            ensure!(
                Instant::now() < deadline,
                "{program:?} never became ready:\n{}",
                self.log()?
            );
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// Signals the process and waits for it to end.
    pub(crate) fn stop(&mut self, signal: Signal) -> Result<()> {
        kill(Pid::from_raw(self.running()?.id().try_into()?), signal)?;
        self.wait().map(drop)
    }

    fn spawn(&mut self, command: &mut Command) -> Result<()> {
        ensure!(self.process.is_none(), "the server is already running");
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.folder.join("log"))?;
        command
            .current_dir(&self.folder)
            .env("LC_ALL", "C")
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0);
        let mut advice = "";
        if let Some(user) = &self.user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
            advice = " as `nobody`, who needs access to it and to the temporary folder";
        }
        let process = command
            .spawn()
            .with_context(|| format!("cannot run {:?}{advice}", command.get_program()))?;
        let group = self.process.insert(process).id();
        self.tell_watchdog(&group.to_string())
    }

    fn wait(&mut self) -> Result<ExitStatus> {
        let status = self.running()?.wait()?;
        self.process = None;
        self.tell_watchdog("")?;
        Ok(status)
    }

    fn running(&mut self) -> Result<&mut Child> {
        self.process.as_mut().context("the server is not running")
    }

    fn tell_watchdog(&mut self, group: &str) -> Result<()> {
        let pipe = self
            .watchdog
            .stdin
            .as_mut()
            .context("the watchdog has no pipe")?;
        Ok(writeln!(pipe, "{group}")?)
    }

    fn hand_over(&self, path: &Path) -> Result<()> {
        if let Some(user) = &self.user {
            chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
        }
        Ok(())
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // This fails when nothing is running; anything else is left to the watchdog.
        let _ = self.stop(Signal::SIGQUIT);
        // Waiting closes the pipe first.
        let _ = self.watchdog.wait();
    }
}

fn unprivileged_user() -> Result<Option<User>> {
    if !Uid::effective().is_root() {
        return Ok(None);
    }
    let user = User::from_name("nobody")?
        .context("PostgreSQL cannot run as root, and there is no user `nobody`; add one")?;
    Ok(Some(user))
}
