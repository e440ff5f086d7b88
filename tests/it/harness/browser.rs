//! Headless Chromium, driven through chromedriver.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Program, eventually, free_port, http};

pub struct Browser {
    driver: Program,
    address: String,
    session: String,
    _profile: TempDir,
}

impl Browser {
    pub const TAB: &str = "\u{E004}";
    pub const ENTER: &str = "\u{E007}";

    pub async fn start() -> Self {
        let (port, profile) = (free_port(), tempfile::tempdir().unwrap());
        let mut command = Command::new("chromedriver");
        let mut driver =
            Program::start(command.arg(format!("--port={port}")).env("TMPDIR", profile.path()).process_group(0));
        driver.wait_for_port(port).await;
        let mut browser =
            Self { driver, address: format!("127.0.0.1:{port}"), session: String::new(), _profile: profile };

        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,1000";
        let flags: Vec<_> = flags.split(' ').chain(geteuid().is_root().then_some("--no-sandbox")).collect();
        let path = env::var_os("PATH").unwrap();
        let binary = env::split_paths(&path).map(|folder| folder.join("chromium")).find(|path| path.exists());
        let options = json!({"args": flags, "binary": binary.expect("chromium is on PATH")});
        let wanted = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).await;
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    /// A WebDriver command of this session.
    pub async fn post(&self, path: &str, body: Value) -> Value {
        let target = format!("POST /session{}{path}", self.session);
        let answer = http(&self.address, &target, &[("content-type", "application/json")], &body.to_string()).await;
        assert_eq!(answer.status, 200, "{path} {body}: {}", answer.body);
        answer.json()["value"].take()
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// Waits until the element is visible and holds `text`, and returns all its text with single spaces.
    pub async fn wait_for(&self, selector: &str, text: &str) -> String {
        let read = format!(
            "(found => found?.checkVisibility() ? found.innerText : null)(document.querySelector({selector:?}))"
        );
        eventually(&format!("{selector} showed {text:?}"), async || {
            let shown = self.evaluate(&read).await.as_str()?.split_whitespace().collect::<Vec<_>>().join(" ");
            shown.contains(text).then_some(shown)
        })
        .await
    }

    /// Types wherever the focus is.
    pub async fn press(&self, keys: &[&str]) {
        let strokes = |key: char| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let actions: Vec<_> = keys.concat().chars().flat_map(strokes).collect();
        self.post("/actions", json!({"actions": [{"type": "key", "id": "keys", "actions": actions}]})).await;
    }

    pub async fn click(&self, selector: &str) {
        let found = self.post("/element", json!({"using": "css selector", "value": selector})).await;
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{id}/click"), json!({})).await;
    }
}

impl Drop for Browser {
    /// Chromium would outlive its driver.
    fn drop(&mut self) {
        _ = kill_process_group(self.driver.pid(), Signal::KILL);
    }
}
