//! As much of an HTTP client as these tests need. It reaches loopback only.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::PATIENCE;

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Response {
    #[track_caller]
    pub fn json(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }
}

/// `line` is like `GET /metrics`.
pub fn request(port: u16, line: &str, headers: &[(&str, &str)], body: &str) -> io::Result<Response> {
    let (host, length) = (format!("127.0.0.1:{port}"), body.len().to_string());
    let mut all = BTreeMap::from([("host", &*host), ("content-type", "application/json"), ("content-length", &length)]);
    all.extend(headers.iter().copied());
    let head: String = all.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let mut stream = TcpStream::connect(&host)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(format!("{line} HTTP/1.1\r\n{head}\r\n{body}").as_bytes())?;

    let mut stream = BufReader::new(stream);
    let mut lines = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let status = lines.next().ok_or(io::ErrorKind::UnexpectedEof)?[9..12].parse().unwrap();
    let header = |line: String| line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into()));
    let headers: BTreeMap<String, String> = lines.filter_map(header).collect();
    let body = io::read_to_string(stream.take(headers["content-length"].parse().unwrap()))?;
    Ok(Response { status, headers, body })
}
