//! Headless Chromium, driven over WebDriver.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::support::http;
use crate::support::{Process, free_port, wait_for, wait_for_port, wait_until};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900";

pub struct Browser {
    driver: Process,
    port: u16,
    session: String,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let (port, profile) = (free_port(), tempfile::tempdir().unwrap());
        let mut command = Command::new("chromedriver");
        let driver =
            Process::start(command.arg(format!("--port={port}")).env("TMPDIR", profile.path()).process_group(0));
        wait_for_port(port);
        let mut flags = Vec::from_iter(FLAGS.split_whitespace());
        // Chromium does not start as root with its sandbox.
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let folders = std::env::var_os("PATH").unwrap();
        let binary = std::env::split_paths(&folders).map(|folder| folder.join("chromium")).find(|file| file.is_file());
        let options = json!({ "binary": binary.expect("no chromium on PATH; use tests/run"), "args": flags });
        let wanted = json!({ "goog:chromeOptions": options, "goog:loggingPrefs": { "browser": "SEVERE" } });

        let mut browser = Self { driver, port, session: String::new(), _profile: profile };
        let session = browser.command("", json!({ "capabilities": { "alwaysMatch": wanted } })).unwrap();
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        browser.go(url);
        browser
    }

    fn command(&self, path: &str, body: Value) -> Result<Value, String> {
        let line = format!("POST /session{}{path}", self.session);
        let response = http::request(self.port, &line, &[], &body.to_string()).unwrap();
        if response.status == 200 { Ok(response.json()["value"].take()) } else { Err(response.body) }
    }

    pub fn go(&self, url: &str) {
        self.command("/url", json!({ "url": url })).unwrap();
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.command("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).unwrap()
    }

    /// Waits until the page shows `words`, and returns all that it shows.
    #[track_caller]
    pub fn wait_for_text(&self, words: &str) -> String {
        let text = || self.evaluate("document.body.innerText").as_str().map(String::from);
        wait_for(words, || text().filter(|text| text.contains(words)))
    }

    #[track_caller]
    fn on_element(&self, xpath: &str, action: &str, body: &Value) {
        wait_until(xpath, || {
            let Ok(found) = self.command("/element", json!({ "using": "xpath", "value": xpath })) else { return false };
            let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
            self.command(&format!("/element/{id}/{action}"), body.clone()).is_ok()
        });
    }

    /// Clicks the first enabled link or button in the element `within` whose text holds `label`.
    #[track_caller]
    pub fn click(&self, within: &str, label: &str) {
        let xpath = format!("//{within}//*[self::a or self::button][not(@disabled)][contains(., '{label}')]");
        self.on_element(&xpath, "click", &json!({}));
    }

    #[track_caller]
    pub fn fill(&self, name: &str, text: &str) {
        self.on_element(&format!("//input[@name='{name}']"), "value", &json!({ "text": text }));
    }

    /// Exceptions, failed requests and breaches of the content security policy, since the last call.
    pub fn errors(&self) -> Value {
        self.command("/se/log", json!({ "type": "browser" })).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = http::request(self.port, &format!("DELETE /session{}", self.session), &[], "");
        _ = rustix::process::kill_process_group(Pid::from_raw(self.driver.id() as i32).unwrap(), Signal::KILL);
    }
}
