use std::time::Duration;

use plantpost::secret::Secret;
use plantpost::sink::http::{Credentials, CredentialsIn, Login, OAuth2, Problem};

use super::peers::Server;
use super::*;
use crate::support::free_port;

const SECRET: &str = "s3c+r%t/:&=ä";

fn with_token(server: &Server, change: impl FnOnce(&mut OAuth2)) -> Settings {
    let mut oauth2 = OAuth2 {
        token_url: format!("{}/token", server.url()).parse().unwrap(),
        client: Credentials { name: "line".into(), password: Secret::new(SECRET) },
        credentials_in: CredentialsIn::Header,
        scope: Some("records".into()),
    };
    change(&mut oauth2);
    Settings { login: Some(Login::OAuth2(oauth2)), ..settings(&server.url()) }
}

/// How many tokens were asked for, in exactly `total` requests.
#[track_caller]
fn fetches(server: &Server, total: usize) -> usize {
    let requests = server.requests(total);
    assert_eq!(requests.len(), total);
    requests.iter().filter(|request| request["path"] == "/token").count()
}

#[tokio::test]
async fn a_login_and_headers_arrive_and_are_masked_when_the_server_repeats_them() {
    let server = Server::start("");
    let login = Login::Basic(Credentials { name: "line".into(), password: Secret::new("open sesame") });
    let mut settings = Settings { login: Some(login), ..settings(&server.url()) };
    settings.headers.add("X-Api-Key", "hunter2").unwrap();
    let shown = format!("{settings:?}");
    assert!(!shown.contains("hunter2") && !shown.contains("sesame"), "{shown}");

    let verdict = Sender::new(settings).send("POST /status/401", 1).await;
    let Verdict::Unavailable(Problem::Unauthorized(answer)) = verdict else { panic!("{verdict:?}") };
    assert_eq!(answer.excerpt, r#"{"authorization":"<secret>","x-api-key":"<secret>"}"#);
    let headers = &server.requests(1)[0]["headers"];
    assert_eq!([&headers["authorization"], &headers["x-api-key"]], ["Basic bGluZTpvcGVuIHNlc2FtZQ==", "hunter2"]);
}

#[tokio::test]
async fn one_token_is_shared_and_is_renewed_once_after_a_401() {
    let server = Server::start(&format!("--client line:{SECRET}"));
    let sender = Sender::new(with_token(&server, |_| {}));
    assert_eq!(sender.send_together("POST /records", 0..8).await, vec![Verdict::Delivered; 8]);
    assert_eq!(fetches(&server, 1 + 8), 1);

    assert_eq!(sender.send("POST /revoke", 0).await, Verdict::Delivered);
    assert_eq!(sender.send_together("POST /records", 8..16).await, vec![Verdict::Delivered; 8]);
    assert_eq!(fetches(&server, 10 + 8 + 1 + 8), 2);

    let verdict = sender.send("POST /status/401", 0).await;
    let Verdict::Unavailable(Problem::Unauthorized(answer)) = verdict else { panic!("{verdict:?}") };
    assert!(answer.excerpt.contains(r#""authorization":"<secret>""#), "{answer}");
    assert_eq!(fetches(&server, 27 + 3), 3);
    assert_eq!(server.records().len(), 16);
}

#[tokio::test]
async fn a_token_is_renewed_before_it_expires() {
    let server = Server::start(&format!("--client line:{SECRET} --token-life 4"));
    let sender = Sender::new(with_token(&server, |oauth2| oauth2.credentials_in = CredentialsIn::Body));
    // This path takes any token, so no 401 can cause the renewal.
    assert_eq!(sender.send("POST /status/200", 1).await, Verdict::Delivered);
    tokio::time::sleep(Duration::from_millis(2100)).await;
    assert_eq!(sender.send("POST /status/200", 2).await, Verdict::Delivered);
    assert_eq!(fetches(&server, 4), 2);
    let requests = server.requests(4);
    assert_ne!(requests[1]["headers"]["authorization"], requests[3]["headers"]["authorization"]);
}

#[tokio::test]
async fn without_a_token_nothing_is_sent_and_the_cause_is_named() {
    let server = Server::start(&format!("--client line:{SECRET}"));
    let wrong = with_token(&server, |oauth2| oauth2.client.password = Secret::new("wrong"));
    for verdict in Sender::new(wrong).send_together("POST /records", 0..8).await {
        assert!(
            matches!(&verdict, Verdict::Unavailable(it) if it.to_string().contains("invalid_client")),
            "{verdict:?}"
        );
    }
    assert_eq!(fetches(&server, 1), 1);

    let at = |url: String| with_token(&server, |oauth2| oauth2.token_url = url.parse().unwrap());
    assert_unavailable(with_token(&server, |oauth2| oauth2.scope = None), "invalid_scope").await;
    assert_unavailable(at(format!("{}/status/200", server.url())), "holds no bearer token").await;
    assert_unavailable(at(format!("http://127.0.0.1:{}", free_port())), "`token_url`: cannot reach").await;
    assert!(server.requests(3).iter().all(|request| request["path"] != "/records"));
}
