//! The requests that the console's page makes.

use serde_json::{Value, json};

use crate::gauge::seconds;
use crate::median;
use crate::support::{Agent, Process, http, plantpost, wait_until};

/// What each part of the page waits for, and how long.
pub fn time(agent: &Agent) -> Vec<(&'static str, String)> {
    let console = Process::start(plantpost().args(["console", "--listen", "127.0.0.1:0"]).arg(agent.file()));
    let link = console.wait_for_line("operator:");
    let (port, token) = link.rsplit_once(':').unwrap().1.split_once("/#token=").unwrap();
    let ask = |name: &str, mut body: Value| {
        body["agent"] = json!(agent.file());
        let (line, bearer) = (format!("POST /api/{name}"), format!("Bearer {token}"));
        http::request(port.parse().unwrap(), &line, &[("authorization", &bearer)], &body.to_string()).unwrap().json()
    };
    wait_until("the console to find the agent", || ask("view", json!({}))["agent"]["queued"].is_u64());
    let messages = |purpose: &str, filter: Value| {
        ask("messages", json!({ "queue": "main", "purpose": purpose, "most": 50, "filter": filter }))
    };
    let timed = |request: &dyn Fn()| format!("{:.0} ms", 1e3 * median(|| seconds(request)));
    let all = || json!({ "uuids": [] });
    let count = |id: &Value| ask("count", json!({ "queue": "main", "verb": "Delete", "filter": all(), "id": id }));
    let count_all = || {
        let mut counted = count(&Value::Null);
        while counted["done"] == false {
            counted = count(&counted["id"]);
        }
    };
    vec![
        ("console, the agent's page", timed(&|| drop(ask("view", json!({}))))),
        ("console, a page of messages", timed(&|| assert!(messages("list", all())["messages"][49].is_object()))),
        ("console, counting them all", timed(&count_all)),
        (
            "console, a step of a search that finds nothing",
            timed(&|| assert!(messages("list", json!({ "uuids": [], "topic": "none" }))["messages"][0].is_null())),
        ),
    ]
}
