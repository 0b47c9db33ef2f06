use std::collections::BTreeSet;
use std::net::TcpListener;
use std::time::Duration;

use plantpost::sink::http::{Problem, Silence};

use super::peers::Server;
use super::*;
use crate::support::free_port;

#[tokio::test]
async fn a_record_is_stored_once_through_a_503_a_lost_answer_and_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let database = format!("--database {}", folder.path().join("records.db").display());
    let server = Server::start(&format!("{database} --script busy,lose --retry-after 7"));
    let sender = Sender::new(settings(&format!("{}/records?code=abc", server.url())));
    let busy = sender.send("PUT /a%2Fb?line=4", 1).await;
    assert!(matches!(busy, Verdict::Transient { retry_after: Some(wait), .. } if wait.as_secs() == 7), "{busy:?}");
    assert_eq!(sender.send("PUT /a%2Fb?line=4", 1).await, Verdict::InDoubt(Silence::Closed));
    assert_eq!(server.records(), ["1"]);

    // The lost answer was on a used connection, where some clients would send again by themselves.
    let requests = server.requests(3);
    assert_eq!(requests.iter().map(|it| &it["method"]).collect::<Vec<_>>(), ["PUT", "PUT", "GET"]);
    assert_eq!([&requests[1]["path"], &requests[1]["query"]], ["/records/a%2Fb", "code=abc&line=4"]);
    assert_eq!(requests[1]["headers"]["idempotency-key"], "\"00000000-0000-0000-0000-000000000001\"");

    drop(server);
    let server = Server::start(&database);
    let sender = Sender::new(settings(&server.url()));
    for number in [1, 2] {
        assert_eq!(sender.send("POST /records", number).await, Verdict::Delivered);
    }
    assert_eq!(server.records(), ["1", "2"]);
}

#[tokio::test]
async fn requests_run_at_once_and_share_their_connections() {
    let server = Server::start("");
    let sender = Sender::new(settings(&server.url()));
    for _ in 0..10 {
        assert_eq!(sender.send_together("POST /together/16", 0..16).await, vec![Verdict::Delivered; 16]);
    }
    let connections: BTreeSet<_> = server.requests(160).iter().map(|it| it["port"].as_u64()).collect();
    assert!((16..=80).contains(&connections.len()), "{} connections", connections.len());
}

#[tokio::test]
async fn a_redirect_is_not_followed_and_an_endless_answer_is_cut_short() {
    let server = Server::start("");
    // No time limit ends these answers.
    let sender = Sender::new(Settings { timeout: 100 * PATIENCE, ..settings(&server.url()) });
    let send = async |target| tokio::time::timeout(PATIENCE, sender.send(target, 1)).await.unwrap();
    let Verdict::Refused(redirect) = send("POST /status/307").await else { panic!("a redirect was followed") };
    assert!(redirect.to_string().starts_with("307 Temporary Redirect (redirects are not followed"), "{redirect}");
    assert_eq!(server.records(), [""; 0]);
    let Verdict::Refused(endless) = send("POST /endless/422").await else { panic!("422 was no refusal") };
    assert_eq!(endless.excerpt, "x".repeat(300) + "…");
    assert_eq!(send("POST /endless/200").await, Verdict::Delivered);
}

#[tokio::test]
async fn a_request_is_in_doubt_only_if_it_may_have_left() {
    assert_unavailable(settings(&format!("http://127.0.0.1:{}", free_port())), "Connection refused").await;

    // The kernel takes connections for a listener that never accepts them.
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, timeout) = (mute.local_addr().unwrap(), Duration::from_secs(2));
    let send = async |settings| Sender::new(Settings { timeout, ..settings }).send("POST .", 1).await;
    assert_eq!(send(settings(&format!("http://{address}"))).await, Verdict::InDoubt(Silence::Timeout(timeout)));
    let proxy = Some(format!("http://{address}").parse().unwrap());
    let no_tunnel = send(Settings { proxy, ..settings(&format!("https://{address}")) }).await;
    assert_eq!(no_tunnel, Verdict::Unavailable(Problem::ConnectTimeout(timeout)));
}
