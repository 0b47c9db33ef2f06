//! Small answers that claim to hold a great deal. The binary runs under caps on its memory and its CPU time.

use std::process::Command;

use serde_json::json;

use super::peer::Server;
use super::rig::{OPEN, tags};
use crate::support::Agent;
use crate::support::agent::Ran;

/// The Variant of the variable `odd`.
const VALUE: &str = r"\x0c\x04\x00\x00\x00MARK";

struct Bench {
    server: Server,
    agent: Agent,
}

impl Bench {
    fn new() -> Self {
        let server = Server::start(json!({ "variables": { "odd": ["String", "MARK"], "sound": ["Int32", 7] } }));
        let source = format!("[sources.plc]\ntype = 'opcua'\nurl = '{}'\n{OPEN}\ntimeout = '60s'", server.url());
        let agent = Agent::new(&format!("{source}\nmode = 'poll'\n[sources.plc.tags]\n{}", tags(&["odd", "sound"])));
        Self { server, agent }
    }

    /// Runs the command while the server sends `bytes` in place of what matches `pattern`.
    fn ask(&self, words: &str, pattern: &str, bytes: &[u8]) -> Ran {
        let hexadecimal: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        self.server.order(json!(["rewrite", pattern, hexadecimal]));
        let (command, mut capped) = (self.agent.command(words), Command::new("prlimit"));
        capped.args(["--as=1000000000", "--cpu=20", "--core=0"]).arg(command.get_program()).args(command.get_args());
        Ran::of(&mut capped)
    }
}

fn array(builtin: u8, count: u32) -> Vec<u8> {
    [&[0x80 | builtin][..], &count.to_le_bytes()].concat()
}

#[test]
fn a_value_with_far_more_elements_than_bytes_is_bad_alone() {
    let bench = Bench::new();
    // Each inner array claims as many nulls as there are bytes after it.
    let nulls = (0..12_000).rev().flat_map(|left| array(0, 5 * left));
    let nulls: Vec<u8> = array(24, 12_000).into_iter().chain(nulls).collect();
    // Each byte stands in 47 arrays of one element.
    let dimensions = [48, 500_000].into_iter().chain([1; 47]).flat_map(u32::to_le_bytes);
    let matrix: Vec<u8> = array(0x40 | 3, 500_000).into_iter().chain(vec![1; 500_000]).chain(dimensions).collect();
    for value in [nulls, matrix] {
        let ran = bench.ask("read", VALUE, &value);
        let row = |name| ran.out.lines().find(|line| line.contains(name)).unwrap_or_default();
        assert!(row("odd").contains("BadEncodingLimitsExceeded") && row("sound").contains(" 7 "), "{ran:#?}");
    }
}

#[test]
fn no_other_part_of_an_answer_can_exhaust_the_memory_or_the_stack() {
    let bench = Bench::new();
    let after_status = |service: &str| format!(r"(?<=^\x01\x00{service}.{{16}}).*");
    let (endpoints, browse) = (after_status(r"\xaf\x01"), after_status(r"\x12\x02"));
    // The DataType attribute of `odd`, which is String.
    let attribute = r"\x11(\x00\x0c|\x01\x00\x0c\x00|\x02\x00\x00\x0c\x00\x00\x00)";
    let mut failures = Vec::new();
    for (name, pattern, bytes) in [
        ("diagnostics in a header", &*endpoints, vec![0x40; 60_000]),
        ("diagnostics in a value", VALUE, [vec![25], vec![0x40; 60_000]].concat()),
        ("a binary object of 2 GB", &browse, vec![0, 0, 0, 0, 0, 0, 9, 1, 0xff, 0xff, 0xff, 0x7f]),
        ("an XML object of 2 GB", &browse, vec![0, 0, 0, 0, 0, 0, 9, 2, 0xff, 0xff, 0xff, 0x7f]),
        ("values in values", attribute, [23, 1].repeat(30_000)),
        ("long arrays in long arrays", attribute, [array(23, 1 << 20), vec![1]].concat().repeat(100)),
    ] {
        let ran = bench.ask("browse", pattern, &bytes);
        if ran.status != 1 || !ran.err.contains("not valid OPC UA") {
            failures.push(format!("{name}: {} {}", ran.status, ran.err));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}
