//! TLS and proxies.

use std::process::Command;

use plantpost::tls::Tls;

use super::peers::{Server, Tinyproxy};
use super::*;
use crate::support::{Process, free_port, wait_for_port};
use crate::transports::certificates::Certificates;

pub fn certificates() -> Certificates {
    let files = Certificates::new();
    files.issue("server", "ca", 2, "subjectAltName=IP:127.0.0.1");
    files.issue("agent", "ca", 2, "extendedKeyUsage=clientAuth");
    files.self_sign("stranger", "");
    files
}

pub fn secure_server(files: &Certificates, options: &str) -> Server {
    Server::start(&format!("--cert {} --key {} {options}", files.path("server.crt"), files.path("server.key")))
}

fn secure(port: u16, files: &Certificates, identity: Option<&str>) -> Settings {
    let path = |name: &str, extension: &str| files.path(&format!("{name}.{extension}")).into();
    let identity = identity.map(|name| (path(name, "crt"), path(name, "key")));
    let tls = Tls { ca_file: Some(path("ca", "crt")), identity, alpn: Vec::new() };
    Settings { tls, ..settings(&format!("https://127.0.0.1:{port}")) }
}

#[tokio::test]
async fn the_server_is_verified_and_a_mended_ca_file_needs_no_restart() {
    let files = certificates();
    let server = secure_server(&files, &format!("--client-ca {}", files.path("ca.crt")));
    let good = secure(server.port, &files, Some("agent"));
    let endpoint = format!("https://localhost:{}", server.port).parse().unwrap();
    assert_unavailable(Settings { endpoint, ..good.clone() }, "the server's certificate is for another host").await;

    let ca = std::fs::read(files.path("ca.crt")).unwrap();
    std::fs::copy(files.path("stranger.crt"), files.path("ca.crt")).unwrap();
    let sender = Sender::new(good);
    let verdict = sender.send("POST /records", 1).await;
    assert!(matches!(&verdict, Verdict::Unavailable(it) if it.to_string().contains("set `ca_file`")), "{verdict:?}");
    std::fs::write(files.path("ca.crt"), ca).unwrap();
    assert_eq!(sender.send("POST /records", 2).await, Verdict::Delivered);
    assert_eq!(server.requests(1)[0]["body"], "2");
}

#[tokio::test]
async fn a_refused_client_certificate_leaves_nothing_in_doubt() {
    let files = certificates();
    for version in ["-tls1_3", "-tls1_2"] {
        let port = free_port();
        let options = format!(
            "s_server -accept 127.0.0.1:{port} {version} -www -cert server.crt -key server.key \
             -CAfile ca.crt -Verify 1 -verify_return_error"
        );
        let _server =
            Process::start(Command::new("openssl").args(options.split_whitespace()).current_dir(files.path("")));
        wait_for_port(port);
        assert_unavailable(secure(port, &files, None), "`cert_file`").await;
        assert_unavailable(secure(port, &files, Some("stranger")), "does not trust the CA that issued").await;
    }
}

#[tokio::test]
async fn a_proxy_carries_http_and_https_and_its_password_goes_no_further() {
    let files = certificates();
    let (plain, tls) = (Server::start(""), secure_server(&files, ""));
    let proxy = Tinyproxy::start(&format!("BasicAuth line open-sesame\nConnectPort {}", tls.port));
    let through = |login: &str, port: u16, settings: &Settings| Settings {
        proxy: Some(format!("http://{login}127.0.0.1:{port}").parse().unwrap()),
        ..settings.clone()
    };
    let login = "line:open%2Dsesame@";
    let cases = [
        (&plain, settings(&plain.url()), format!("POST {}/records", plain.url())),
        (&tls, secure(tls.port, &files, None), format!("CONNECT 127.0.0.1:{}", tls.port)),
    ];
    for (server, settings, line) in cases {
        let sender = Sender::new(through(login, proxy.port, &settings));
        for number in [1, 2] {
            assert_eq!(sender.send("POST /records", number).await, Verdict::Delivered);
        }
        proxy.process.wait_for_line(&line);
        assert_unavailable(through("", proxy.port, &settings), "the proxy wants another login").await;
        assert_unavailable(through(login, free_port(), &settings), "cannot reach the proxy").await;
        let requests = server.requests(2);
        assert!(requests.len() == 2 && requests[0]["headers"]["proxy-authorization"].is_null(), "{requests:?}");
    }
    let barred = secure(plain.port, &files, None);
    assert_unavailable(through(login, proxy.port, &barred), "the proxy allows its port").await;
    assert_unavailable(barred, "TLS").await;
}
