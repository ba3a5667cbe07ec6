//! The reading process. It is apart from the writers so that its memory can be measured.
//!
//! Its parent sends a [`Spec`], then event counts; it answers each with a [`Delivery`] once that
//! many events have arrived. Every message is one line of JSON.

use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use futures::FutureExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncWrite, AsyncWriteExt, BufReader, stdin, stdout,
};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::ledger::Ledger;
use crate::systems::System;
use crate::tally::Tally;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Options {
    /// Subscribe, but read nothing until the first count is asked for.
    pub backlog: bool,
    /// Record each event's latency.
    pub timed: bool,
    /// For pgevents: how many more streams read the same table.
    pub extra_streams: u64,
    /// For pgevents: retention and cleanup interval, instead of the defaults.
    pub cleanup: Option<(Duration, Duration)>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Spec {
    pub system: System,
    pub url: String,
    pub options: Options,
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Delivery {
    ledger: Ledger,
    /// How long the reader took to reach the count after it was asked.
    pub seconds: f64,
    pub p50_millis: f64,
    pub p99_millis: f64,
    pub peak_megabytes: f64,
}

/// The parent's handle. Dropping it kills the process.
pub struct Reader {
    process: Child,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
    copies: u64,
}

impl Reader {
    /// Returns once the process has subscribed.
    pub async fn spawn(spec: Spec) -> Result<Self> {
        let mut process = Command::new(env::current_exe()?)
            .arg("reader")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let requests = process.stdin.take().context("no pipe to the reader")?;
        let answers = BufReader::new(process.stdout.take().context("no pipe from the reader")?);
        let mut reader = Self {
            process,
            requests,
            answers,
            copies: 1 + spec.options.extra_streams,
        };
        send(&mut reader.requests, &spec).await?;
        reader.answer::<()>().await?;
        Ok(reader)
    }

    /// Waits for everything written so far, and fails unless exactly that arrived on every stream.
    pub async fn catch_up(&mut self, written: Ledger) -> Result<Delivery> {
        let expected = written.times(self.copies);
        send(&mut self.requests, &expected.count).await?;
        let delivery: Delivery = self.answer().await?;
        ensure!(
            delivery.ledger == expected,
            "expected {expected:?}, but read {:?}",
            delivery.ledger
        );
        Ok(delivery)
    }

    pub async fn stop(mut self) -> Result<()> {
        Ok(self.process.kill().await?)
    }

    async fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        receive(&mut self.answers)
            .await?
            .context("the reader failed")
    }
}

/// The child's side. It ends with its standard input.
#[tokio::main]
pub async fn main() -> Result<()> {
    if let Err(error) = serve().await {
        // Returning would wait for the runtime's blocking read of standard input.
        eprintln!("reader: {error:#}");
        std::process::exit(1);
    }
    Ok(())
}

async fn serve() -> Result<()> {
    let mut requests = BufReader::new(stdin());
    let spec: Spec = receive(&mut requests)
        .await?
        .context("the benchmark starts this process itself")?;
    let tally = Arc::new(Tally::new(spec.options.timed)?);
    let reading = spec.system.subscribe(&spec, tally.clone()).await?;
    let (release, released) = tokio::sync::oneshot::channel::<()>();
    // The reading starts when `release` is dropped: at once, unless it is held for a backlog.
    let mut hold = spec.options.backlog.then_some(release);
    let reading = tokio::spawn(released.then(|_| reading));
    send(&mut stdout(), &()).await?;

    let answering = async {
        while let Some(count) = receive(&mut requests).await? {
            drop(hold.take());
            send(&mut stdout(), &deliver(&tally, count).await?).await?;
        }
        Ok(())
    };
    tokio::select! {
        result = answering => result,
        result = reading => { result??; bail!("the events ended") }
    }
}

async fn deliver(tally: &Tally, count: u64) -> Result<Delivery> {
    let start = Instant::now();
    let ledger = tally.reach(count).await?;
    let seconds = start.elapsed().as_secs_f64();
    let [p50_millis, p99_millis] = tally.take_latency();
    Ok(Delivery {
        ledger,
        seconds,
        p50_millis,
        p99_millis,
        peak_megabytes: peak_megabytes()?,
    })
}

/// `getrusage` would not do: its peak includes the parent's from before `exec`.
fn peak_megabytes() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status").context("the benchmark needs Linux")?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .context("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0 / 1e6)
}

async fn send(pipe: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> Result<()> {
    pipe.write_all((serde_json::to_string(message)? + "\n").as_bytes())
        .await?;
    Ok(pipe.flush().await?)
}

async fn receive<T: DeserializeOwned>(pipe: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<T>> {
    let line = pipe.lines().next_line().await?;
    Ok(line.map(|line| serde_json::from_str(&line)).transpose()?)
}
