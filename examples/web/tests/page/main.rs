//! The orders page, in a real browser. `SCREENSHOT` names a file for a picture of it.

mod browser;

use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result};
use browser::{Browser, Tab};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;

const MARKUP: &str = "<img src=x onerror=document.title='run'>";

/// Starts the example on a throwaway server, which goes away even though the example is killed.
async fn serve() -> Result<(Child, String)> {
    let mut app = Command::new(env!("CARGO_BIN_EXE_pgevents-example-web"))
        .env_remove("DATABASE_URL")
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut lines = BufReader::new(app.stdout.take().context("no pipe")?).lines();
    let url = lines.next_line().await?.context("the example stopped")?;
    Ok((app, url))
}

/// Forwards connections to `url` until the result is dropped, which cuts them all.
fn forward(door: &Arc<TcpListener>, url: &str) -> JoinSet<std::io::Result<()>> {
    let (door, address) = (Arc::clone(door), url.replace("http://", ""));
    JoinSet::from_iter([async move {
        let mut connections = JoinSet::new();
        loop {
            let (mut browser, _) = door.accept().await?;
            let mut app = TcpStream::connect(&address).await?;
            connections.spawn(async move { copy_bidirectional(&mut browser, &mut app).await });
        }
    }])
}

impl Browser {
    /// One value from each element that the selector matches.
    async fn all(&mut self, tab: &Tab, selector: &str, property: &str) -> Result<Value> {
        self.eval(
            tab,
            &format!("[...document.querySelectorAll('{selector}')].map(e => e.{property})"),
        )
        .await
    }

    async fn wait_for_events(&mut self, tab: &Tab, count: usize) -> Result<()> {
        self.wait(
            tab,
            &format!("document.querySelectorAll('li').length >= {count}"),
        )
        .await
    }

    /// Runs a script that changes the table, and waits until the tab hears of it.
    async fn change(&mut self, tab: &Tab, script: &str) -> Result<()> {
        let newest = "document.querySelector('li')";
        self.eval(tab, &format!("window.before = {newest}; {script}"))
            .await?;
        self.wait(tab, &format!("{newest} != before")).await
    }

    async fn place(&mut self, tab: &Tab, item: &str, price: f64) -> Result<()> {
        let fill = format!(
            "form.product.value = {}; form.price.value = {price}",
            json!(item)
        );
        self.change(
            tab,
            &format!("var form = document.forms[0]; {fill}; form.requestSubmit()"),
        )
        .await
    }

    async fn click(&mut self, tab: &Tab, row: usize, button: &str) -> Result<()> {
        self.change(
            tab,
            &format!("document.querySelectorAll('.{button}')[{row}].click()"),
        )
        .await
    }
}

/// Changes the table from a second tab while `page` is cut off.
async fn miss_some_changes(browser: &mut Browser, page: &Tab, url: &str) -> Result<()> {
    browser
        .wait(page, "connection.textContent == 'reconnecting'")
        .await?;
    let other = browser.open(url).await?;
    browser.wait_for_events(&other, 5).await?;
    browser.click(&other, 3, "advance").await?;
    browser.click(&other, 3, "advance").await?;
    browser.click(&other, 2, "remove").await?;
    browser.place(&other, "Cups & <saucers>", 32.0).await?;
    browser.click(&other, 2, "advance").await?;
    browser.place(&other, "Tea strainer", 6.25).await?;
    assert_eq!(
        browser
            .all(page, "li", "tagName")
            .await?
            .as_array()
            .map(Vec::len),
        Some(5)
    );
    Ok(())
}

async fn visit(browser: &mut Browser) -> Result<()> {
    let (_app, url) = serve().await?;
    let door = Arc::new(TcpListener::bind("127.0.0.1:0").await?);
    let link = forward(&door, &url);
    let page = &browser
        .open(&format!("http://{}", door.local_addr()?))
        .await?;
    browser.wait_for_events(page, 4).await?;
    browser.place(page, "Sencha, 100 g", 14.5).await?;

    drop(link);
    miss_some_changes(browser, page, &url).await?;
    let link = forward(&door, &url);
    browser.wait_for_events(page, 11).await?;
    let missed = ["insert", "update", "insert", "delete", "update", "update"];
    let earlier = ["insert", "ready", "current", "current", "current"];
    assert_eq!(
        browser.all(page, "li", "dataset.action").await?,
        json!([&missed[..], &earlier].concat())
    );
    assert_eq!(
        browser
            .all(page, "tbody tr", "innerText.split('\\t', 4).join('|')")
            .await?,
        json!([
            "6|Tea strainer|$6.25|placed",
            "5|Cups & <saucers>|$32.00|placed",
            "4|Sencha, 100 g|$14.50|placed",
            "3|Kettle|$59.00|paid",
            "1|Teapot|$24.00|shipped",
        ])
    );
    if let Some(file) = std::env::var_os("SCREENSHOT") {
        std::fs::write(file, browser.screenshot(page).await?)?;
    }

    browser.place(page, MARKUP, 1.0).await?;
    assert_eq!(
        browser.all(page, "td.item", "textContent").await?[0],
        MARKUP
    );
    assert_eq!(browser.all(page, "img", "src").await?, json!([]));

    let bad_id =
        "fetch('/events', { headers: { 'last-event-id': 'nonsense' } }).then(r => r.status)";
    assert_eq!(browser.eval(page, bad_id).await?, 400);

    // Another database knows nothing of the page's position, so the page starts over.
    let (_other_app, other_url) = serve().await?;
    drop(link);
    let _link = forward(&door, &other_url);
    browser
        .wait(
            page,
            "document.querySelector('li').dataset.action == 'ready'",
        )
        .await?;
    assert_eq!(
        browser.all(page, "td.item", "textContent").await?,
        json!(["Kettle", "Mug", "Teapot"])
    );
    Ok(())
}

#[tokio::test]
async fn the_page_follows_the_table_resumes_and_keeps_text_as_text() -> Result<()> {
    let Some(program) = pgevents_testdb::installed("chromium", which::which("chromium").ok())
    else {
        return Ok(());
    };
    let mut browser = Browser::start(&program)?;
    let outcome =
        tokio::time::timeout(std::time::Duration::from_secs(180), visit(&mut browser)).await;
    browser.close().await?;
    outcome?
}
