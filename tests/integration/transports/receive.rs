//! `plantpost receive` and its file, fed by hand and by an agent without receipts.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use uuid::Uuid;

use super::line::{Line, receive, subscribed, wait_for_lines};
use crate::support::agent::Ran;
use crate::support::{Mosquitto, Process, ScriptedBroker, wait_until};

struct Desk {
    broker: Mosquitto,
    output: PathBuf,
}

fn envelope(seq: u64) -> Value {
    json!({ "uuid": Uuid::from_u128(seq.into()), "stream": "s", "seq": seq })
}

impl Desk {
    fn new() -> Self {
        let broker = Mosquitto::start();
        Self { output: broker.path("out.jsonl"), broker }
    }

    fn command(&self) -> Command {
        receive(&self.broker.url(), "in/#", &self.output)
    }

    fn start(&self) -> Process {
        subscribed(&mut self.command())
    }

    fn send(&self, seqs: &[u64]) {
        seqs.iter().for_each(|&seq| self.broker.publish("in/a", &envelope(seq).to_string(), &["-q", "2"]));
    }

    fn send_with_receipts(&self, seqs: &[u64]) {
        for &seq in seqs {
            let mut message = envelope(seq);
            (message["reply_to"], message["settled"]) = (json!("in/receipts"), json!(0));
            self.broker.publish("in/a", &message.to_string(), &[]);
        }
    }

    #[track_caller]
    fn assert_holds(&self, seqs: &[u64]) {
        let lines = wait_for_lines(&self.output, seqs.len() as u64);
        assert_eq!(Vec::from_iter(lines.iter().map(|line| line["seq"].as_u64().unwrap())), seqs);
    }

    #[track_caller]
    fn assert_refuses(&self, cause: &str) {
        let mut process = Process::start(&mut self.command());
        assert!(!process.wait().success() && process.log().contains(cause), "{}", process.log());
    }
}

#[test]
fn without_receipts_repeats_are_dropped_and_gaps_reported_across_a_kill() {
    for options in [&["--qos", "1"][..], &["--qos", "2"], &["--qos", "2", "--protocol", "3.1.1"]] {
        let desk = Desk::new();
        let receiver = subscribed(desk.command().args(options));
        desk.send(&[1, 2, 1, 5]);
        receiver.wait_for_log("gap: seq 3 to 4 did not come");
        drop(receiver);
        desk.send(&[2, 5, 6]);
        let _receiver = subscribed(desk.command().args(options));
        desk.assert_holds(&[1, 2, 5, 6]);
    }
}

#[test]
fn what_is_not_an_envelope_is_left_out_and_its_own_receipts_pass_unremarked() {
    let desk = Desk::new();
    let receipts = desk.broker.subscribe("in/receipts");
    let receiver = subscribed(desk.command().args(["--protocol", "3.1.1"]));
    desk.send_with_receipts(&[1]);
    assert_eq!(receipts.wait_for(1), [envelope(1)]);
    for payload in ["online", "[1]", r#"{"uuid":7}"#] {
        desk.broker.publish("in/other", payload, &[]);
    }
    desk.send_with_receipts(&[2]);
    desk.assert_holds(&[1, 2]);
    receiver.wait_for_log("a message on in/other is left out: it is not an envelope");
    assert!(!receiver.log().contains("in/receipts"), "{}", receiver.log());
}

#[test]
fn a_receipt_names_the_last_uuid_also_after_a_restart_with_the_file_gone() {
    let desk = Desk::new();
    let receipts = desk.broker.subscribe("in/receipts");
    let mut receiver = desk.start();
    desk.send_with_receipts(&[2]);
    assert_eq!(receipts.wait_for(1), [json!({ "stream": "s", "seq": 0 })]);
    desk.send_with_receipts(&[1]);
    let expected = json!({ "stream": "s", "seq": 1, "uuid": Uuid::from_u128(1) });
    assert_eq!(receipts.wait_for(2)[1], expected);
    receiver.terminate();
    fs::remove_file(&desk.output).unwrap();
    let _receiver = desk.start();
    desk.send_with_receipts(&[3]);
    assert_eq!(receipts.wait_for(3)[2], expected);
}

#[test]
fn data_and_template_payloads_are_stored_as_envelopes() {
    let broker = Mosquitto::start();
    let template = "{ content_type = 'text/plain', template = \"part\\n{{ part }}\" }";
    let line = Line::new(&broker.url(), "", "");
    line.agent.edit("s1 = {", "s1 = { payload = 'data',");
    line.agent.edit("s2 = {", &format!("s2 = {{ payload = {template},"));
    let (_receiver, _agent) = (line.receive(&["--qos", "2"]), line.agent.start());
    line.make(1);
    let stored = wait_for_lines(&line.output(), 4);
    for (seq, data) in [(2, json!({ "part": 1, "triple": 3 })), (3, json!("part\n1"))] {
        let mut expected = stored[0].clone();
        (expected["uuid"], expected["seq"], expected["data"]) = (stored[seq - 1]["uuid"].clone(), json!(seq), data);
        assert_eq!(stored[seq - 1], expected);
    }
}

#[test]
fn a_torn_last_line_is_cut_off_and_a_whole_one_without_its_line_break_is_kept() {
    let second = envelope(2).to_string();
    for (tail, sent) in [(&second[..4], &[2, 3][..]), (&second[..30], &[2, 3]), ("\0\0\0", &[2, 3]), (&second, &[3])] {
        let desk = Desk::new();
        fs::write(&desk.output, format!("{}\r\n\n{tail}", envelope(1))).unwrap();
        let _receiver = desk.start();
        desk.send_with_receipts(sent);
        let text = || fs::read_to_string(&desk.output).unwrap();
        wait_until("the last line", || text().contains(r#""seq":3"#));
        let seq = |line| serde_json::from_str::<Value>(line).unwrap()["seq"].take();
        assert_eq!(Vec::from_iter(text().split_whitespace().map(seq)), [1, 2, 3]);
    }
}

#[test]
fn a_foreign_file_is_refused_and_left_alone() {
    let desk = Desk::new();
    for text in ["part;torque\n1;2.5\n", "notes", r#"{"port":1883}"#] {
        fs::write(&desk.output, text).unwrap();
        desk.assert_refuses("the line at byte 0 is not an envelope");
        assert_eq!(fs::read_to_string(&desk.output).unwrap(), text);
    }
    fs::remove_file(&desk.output).unwrap();
    fs::create_dir(&desk.output).unwrap();
    desk.assert_refuses("must be a regular file");
}

#[test]
fn a_second_receiver_on_one_file_is_refused() {
    let desk = Desk::new();
    let _first = desk.start();
    desk.assert_refuses("another `plantpost receive` is writing to it");
    desk.send(&[1]);
    desk.assert_holds(&[1]);
}

#[test]
fn a_file_that_is_renamed_or_emptied_is_begun_again_and_nothing_is_repeated() {
    let desk = Desk::new();
    let rename = |to| fs::rename(&desk.output, desk.broker.path(to)).unwrap();
    let receiver = desk.start();
    desk.send_with_receipts(&[1, 2]);
    desk.assert_holds(&[1, 2]);
    rename("out.jsonl.1");
    receiver.signal(Signal::HUP);
    desk.send_with_receipts(&[2, 3]);
    desk.assert_holds(&[3]);

    drop(receiver);
    rename("out.jsonl.2");
    let _receiver = desk.start();
    desk.send_with_receipts(&[3]);
    desk.send(&[3]);
    desk.send_with_receipts(&[4]);
    desk.assert_holds(&[4]);

    fs::write(&desk.output, "").unwrap();
    desk.send_with_receipts(&[4, 5]);
    desk.assert_holds(&[5]);
}

#[test]
fn a_shared_subscription_is_stored() {
    let desk = Desk::new();
    let _receiver = subscribed(&mut receive(&desk.broker.url(), "$share/g/in/#", &desk.output));
    desk.send(&[1, 2]);
    desk.assert_holds(&[1, 2]);
}

#[test]
fn what_the_broker_takes_to_match_a_filter_is_stored() {
    for filter in ["$queue/in/#", "in.a"] {
        let (broker, folder) = (ScriptedBroker::start(), tempfile::tempdir().unwrap());
        let output = folder.path().join("out.jsonl");
        let _receiver = Process::start(receive(&broker.url(), filter, &output).args(["--qos", "2"]));
        let mut client = broker.accept(false, &[]);
        client.grant();
        client.publish(1, false, "in/a", &envelope(1).to_string());
        assert_eq!(fs::read_to_string(&output).unwrap(), format!("{}\n", envelope(1)));
    }
}

#[test]
fn the_filter_of_an_earlier_run_is_unsubscribed_and_what_it_had_collected_is_stored() {
    let desk = Desk::new();
    drop(desk.start());
    desk.send(&[1]);
    let _receiver = subscribed(&mut receive(&desk.broker.url(), "other", &desk.output));
    desk.send(&[2]);
    desk.broker.publish("other", &envelope(3).to_string(), &[]);
    desk.assert_holds(&[1, 3]);
}

#[test]
fn a_session_expires_after_30_days_by_default() {
    let (broker, folder) = (ScriptedBroker::start(), tempfile::tempdir().unwrap());
    let _receiver = Process::start(&mut receive(&broker.url(), "in", &folder.path().join("out.jsonl")));
    assert_eq!(broker.accept(false, &[]).connect[11..16], [&[0x11], &2_592_000_u32.to_be_bytes()[..]].concat());
}

#[test]
fn a_session_that_has_expired_is_a_gap() {
    let mut desk = Desk::new();
    let mut receiver = subscribed(desk.command().args(["--session-expiry", "1s"]));
    receiver.terminate();
    assert!(!receiver.log().contains("gap"), "{}", receiver.log());
    desk.broker.process().wait_for_log("Expiring client receive");
    desk.start().wait_for_log("gap: the broker no longer has the session");
}

#[test]
fn wrong_options_are_named() {
    let folder = tempfile::tempdir().unwrap();
    for (url, options, cause) in [
        ("mqtt://user:hunter2@127.0.0.1:1", "", "set --username and the password"),
        ("mqtt://127.0.0.1:1", "--ca-file ca.pem", "mqtts://"),
        ("mqtts://127.0.0.1:1", "--ca-file missing.pem", "cannot read --ca-file missing.pem"),
        ("mqtt://127.0.0.1:1", "--protocol 3.1.1", "needs --username"),
        ("mqtt://127.0.0.1:1", "--protocol 3.1.1 --username u --session-expiry 1h", "needs MQTT 5"),
    ] {
        let mut command = receive(url, "in", &folder.path().join("out.jsonl"));
        let ran = Ran::of(command.args(options.split_whitespace()).env("PLANTPOST_PASSWORD", "hunter2"));
        assert!(ran.status == 78 && ran.err.contains(cause) && !ran.err.contains("hunter2"), "{ran:?}");
    }
}
