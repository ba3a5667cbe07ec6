//! Headless Chromium, driven over its DevTools pipe.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Split};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

/// Chromium ends when its pipe closes, so it never outlives the test.
pub struct Browser {
    requests: ChildStdin,
    replies: Split<BufReader<ChildStdout>>,
    process: Child,
    profile: TempDir,
    calls: u64,
}

pub struct Tab(Value);

impl Browser {
    pub fn start(program: &Path) -> Result<Self> {
        let profile = tempfile::tempdir()?;
        // The pipe is descriptors 3 and 4. Chromium's sandbox does not start under root.
        let mut process = Command::new("sh")
            .args([
                "-c",
                r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#,
            ])
            .arg(program)
            .args([
                "--headless",
                "--remote-debugging-pipe",
                "--no-sandbox",
                "--disable-gpu",
            ])
            .args([
                "--disable-background-networking",
                "--disable-component-update",
                "--no-proxy-server",
            ])
            .args([
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                "--disable-dev-shm-usage",
            ])
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .env("HOME", profile.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        Ok(Self {
            requests: process.stdin.take().context("no pipe")?,
            replies: BufReader::new(process.stdout.take().context("no pipe")?).split(0),
            process,
            profile,
            calls: 0,
        })
    }

    /// Opens the page, and waits until it has loaded.
    pub async fn open(&mut self, url: &str) -> Result<Tab> {
        let target = self
            .call(None, "Target.createTarget", json!({ "url": "about:blank" }))
            .await?;
        let attach = json!({ "targetId": target["targetId"], "flatten": true });
        let tab = Tab(self.call(None, "Target.attachToTarget", attach).await?["sessionId"].take());
        self.call(Some(&tab), "Page.navigate", json!({ "url": url }))
            .await?;
        self.wait(
            &tab,
            "location.protocol == 'http:' && document.readyState == 'complete'",
        )
        .await?;
        Ok(tab)
    }

    pub async fn eval(&mut self, tab: &Tab, script: &str) -> Result<Value> {
        let script = json!({ "expression": script, "awaitPromise": true, "returnByValue": true });
        let mut reply = self.call(Some(tab), "Runtime.evaluate", script).await?;
        ensure!(reply["exceptionDetails"].is_null(), "{reply}");
        Ok(reply["result"]["value"].take())
    }

    pub async fn wait(&mut self, tab: &Tab, condition: &str) -> Result<()> {
        while self.eval(tab, condition).await? != true {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        Ok(())
    }

    pub async fn screenshot(&mut self, tab: &Tab) -> Result<Vec<u8>> {
        let size =
            json!({ "width": 992, "height": 540, "deviceScaleFactor": 1.5, "mobile": false });
        self.call(Some(tab), "Page.bringToFront", json!({})).await?;
        self.call(Some(tab), "Emulation.setDeviceMetricsOverride", size)
            .await?;
        let png = self
            .call(Some(tab), "Page.captureScreenshot", json!({}))
            .await?;
        Ok(BASE64_STANDARD.decode(png["data"].as_str().context("no picture")?)?)
    }

    pub async fn close(mut self) -> Result<()> {
        drop(self.requests);
        self.process.wait().await?;
        drop(self.profile);
        Ok(())
    }

    async fn call(&mut self, tab: Option<&Tab>, method: &str, params: Value) -> Result<Value> {
        self.calls += 1;
        let mut request = json!({ "id": self.calls, "method": method, "params": params });
        if let Some(Tab(session)) = tab {
            request["sessionId"] = session.clone();
        }
        self.requests
            .write_all(format!("{request}\0").as_bytes())
            .await?;
        loop {
            let reply = self
                .replies
                .next_segment()
                .await?
                .context("Chromium stopped")?;
            let mut reply: Value = serde_json::from_slice(&reply)?;
            if reply["id"] == self.calls {
                ensure!(reply["error"].is_null(), "{method}: {reply}");
                return Ok(reply["result"].take());
            }
        }
    }
}
