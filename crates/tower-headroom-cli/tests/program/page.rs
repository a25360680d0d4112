//! The live page, in a browser.

use std::time::Duration;

use tokio::process::Command;
use tower_headroom_test::{Mock, Reply};

use crate::support::*;

#[tokio::test]
#[ignore = "needs chromium on the PATH"]
async fn the_page_shows_each_state_and_keeps_names_as_text() {
    let mock = Mock::new([Reply::ok(), Reply::ok(), Reply::billing()]);
    let (server, table) = upstream(&mock).await;
    let pool = format!(
        "[[pool]]\nmodel = 'main'\nmember = [{{ name = 'east', url = '{}' }}]",
        server.url()
    );
    let gateway = Program::serve(&(table + &pool)).start().await;
    gateway
        .chat("<img src=x onerror=alert(1)>", &["api-key: a"])
        .await;
    gateway.chat("main", &[]).await;
    gateway.chat("unpaid", &["api-key: b"]).await;
    until(async || gateway.get("/_headroom/history", &[]).await.has("billing")).await;

    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    browser.args([
        "--disable-component-update",
        "--virtual-time-budget=1000",
        "--dump-dom",
    ]);
    browser.args(
        rustix::process::geteuid()
            .is_root()
            .then_some("--no-sandbox"),
    );
    browser.arg(format!(
        "--user-data-dir={}",
        gateway.folder.path().join("browser").display()
    ));
    browser
        .arg(format!("http://{}/_headroom", gateway.address))
        .kill_on_drop(true);
    let output = tokio::time::timeout(Duration::from_secs(120), browser.output()).await;
    let page = String::from_utf8(output.unwrap().unwrap().stdout).unwrap();

    for text in [
        "&lt;img src=x",
        ">main<",
        ">pool<",
        ">east<",
        "needs credit",
        "<polyline",
    ] {
        assert!(page.contains(text), "no {text} in {page}");
    }
    assert!(!page.contains("<img"), "{page}");
}
