//! Tokens, roles, and requests from other sites.

use serde_json::json;

use super::{Console, Line, Site, whole};
use crate::support::agent::Ran;
use crate::support::http;
use crate::support::{Agent, Process, free_port, plantpost};

#[test]
fn nothing_is_told_without_a_token_and_nothing_is_changed_by_a_viewer() {
    let mut line = Line::new("");
    let _running = line.blocked(&["scrap"]);
    let mut console = Console::start(&[line.agent.folder()]);
    let count = console.operator.count(&line.agent, "Delete", json!({ "uuids": [] }))["id"].take();
    let body =
        json!({ "verb": "Delete", "count": count, "reason": "why", "purpose": "list", "most": 5, "job": 0, "from": 0 });
    let body = whole(&line.agent, "main", body);
    let (port, token) = (console.operator.port, console.operator.token.clone());

    for name in ["view", "values", "history", "messages", "missed", "count", "act", "pause", "resume"] {
        for wrong in [String::new(), token[1..].into(), format!("{token}x")] {
            assert_eq!(Site { port, token: wrong }.post(name, &body, &[]).status, 401, "{name}");
        }
        assert_eq!(http::request(port, &format!("POST /api/{name}"), &[], "{}").unwrap().status, 401);
        let expected = match name {
            "count" | "act" | "pause" | "resume" => 403,
            "missed" => 409,
            _ => 200,
        };
        assert_eq!(console.viewer.post(name, &body, &[]).status, expected, "{name}");
    }
    let unexplained = whole(&line.agent, "main", json!({ "count": count, "reason": " " }));
    assert_eq!(console.operator.post("act", &unexplained, &[]).status, 400);
    assert_eq!(line.agent.list("main").len(), 1);
    assert_eq!(line.agent.ask("queue history --json").ok(), "");

    assert!(console.process.terminate().success());
    assert!(!console.process.log().contains(&token));
}

#[test]
fn requests_from_other_sites_and_about_other_files_are_refused_even_with_a_token() {
    let (agent, other) = (Agent::new(""), Agent::new(""));
    let console = Console::start(&[agent.folder()]);
    let status = |headers: &[(&str, &str)]| console.operator.post("view", &json!({}), headers).status;

    assert_eq!(status(&[("host", "localhost:8080"), ("origin", "http://localhost:8080")]), 200);
    assert_eq!(status(&[("host", "[::1]:8080")]), 200);
    assert_eq!(status(&[("host", "other.example"), ("origin", "http://other.example")]), 403);
    assert_eq!(status(&[("host", "localhost.other.example")]), 403);
    for origin in ["http://other.example", "http://127.0.0.1:1", "null"] {
        assert_eq!(status(&[("origin", origin)]), 403, "{origin}");
    }
    assert_eq!(console.operator.post("history", &json!({ "agent": other.file() }), &[]).status, 404);

    let headers = http::request(console.viewer.port, "GET /", &[], "").unwrap().headers;
    assert!(headers["content-security-policy"].starts_with("default-src 'none'; script-src 'self';"));
    assert_eq!(headers["referrer-policy"], "no-referrer");
}

#[test]
fn tokens_from_files_are_never_printed_and_weak_ones_are_refused() {
    const TOKEN: &str = "0123456789abcdef0123";
    let (agent, port) = (Agent::new(""), free_port());
    let file = agent.folder().join("token");
    let console = |options: &[&str]| {
        let mut command = plantpost();
        command.arg("console").arg(agent.folder()).args(["--host", "Edge-1", "--listen", &format!("127.0.0.1:{port}")]);
        options.iter().for_each(|option| _ = command.arg(option).arg(&file));
        command
    };

    std::fs::write(&file, "\n").unwrap();
    let ran = Ran::of(&mut console(&["--viewer-token-file"]));
    assert!(ran.status == 78 && ran.err.contains("16 or more"), "{ran:?}");
    std::fs::write(&file, format!("\u{feff}{TOKEN}\r\n")).unwrap();
    let ran = Ran::of(&mut console(&["--viewer-token-file", "--operator-token-file"]));
    assert!(ran.status == 78 && ran.err.contains("each role needs its own") && !ran.err.contains(TOKEN), "{ran:?}");

    let mut process = Process::start(&mut console(&["--viewer-token-file"]));
    process.wait_for_line("The console is at");
    let view = Site { port, token: TOKEN.into() }.post("view", &json!({}), &[("host", "edge-1")]).json();
    assert_eq!(view["role"], "viewer");
    let second = Ran::of(&mut console(&[]));
    assert!(second.status == 1 && second.err.contains("--listen"), "{second:?}");
    process.terminate();
    assert_eq!((process.line_count(), process.log()), (1, String::new()));
}
