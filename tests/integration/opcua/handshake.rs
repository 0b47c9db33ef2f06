use serde_json::json;

use super::peer::Server;
use super::rig::{OPEN, tags};
use crate::modbus::parts::{Plc, arrive_once_in_order_through_kills};

impl Plc for Server {
    fn make(&self, count: u64) {
        self.order(json!(["make", count]));
    }

    fn echoed(&self) -> u64 {
        self.path("echoed").metadata().map_or(0, |file| file.len())
    }
}

/// The server allows two nodes a call, so a record spans requests. The counter wraps through 0.
fn parts_with(kind: &str) {
    let server = Server::with(&[]);
    server.order(json!(["start_plc", kind]));
    server.order(json!(["limit", 2, true]));
    let tags = tags(&["request", "acknowledge", "part", "triple", "sevenfold"]);
    let source = format!(
        "[sources.plc]\ntype = 'opcua'\nurl = '{}'\n{OPEN}\npoll = '10ms'\ntimeout = '60s'\n[sources.plc.tags]\n{tags}",
        server.url()
    );
    arrive_once_in_order_through_kills(&source, &server);
}

#[test]
fn counted_parts_arrive_once_in_order_through_kills() {
    parts_with("SByte");
}

#[test]
fn flagged_parts_arrive_once_in_order_through_kills() {
    parts_with("Boolean");
}
