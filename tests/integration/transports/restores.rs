//! With receipts, a queue that is put back from a backup loses nothing, whichever consumer confirms it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::broker::copy;
use super::line::{EXAMPLE_CONSUMER, receive, rows, subscribed, wait_for_lines};
use crate::acts::assert_says;
use crate::delivery::{IN_ORDER, Line, numbers, with_destination_keys};
use crate::support::{Mosquitto, Process, python, wait_until};

#[derive(Clone, Copy, PartialEq)]
enum Consumer {
    Receive,
    Example,
    /// `examples/consumer.py` of the first release, unchanged.
    WithoutUuid,
}

/// Each value of `n` makes one message, from 0 on.
struct Plant {
    broker: Mosquitto,
    line: Line,
    consumer: Consumer,
}

impl Plant {
    /// No receipt times out within a test, so whatever arrives was sent at once.
    fn new(consumer: Consumer, destination: &str, notification: &str) -> Self {
        let keys = format!("receipts = 'receipts'\nreceipt_timeout = '10m'\n{destination}");
        let broker = Mosquitto::start();
        let line = Line::new(&broker.url(), &format!("{}{notification}", with_destination_keys(IN_ORDER, &keys)));
        Self { broker, line, consumer }
    }

    fn output(&self) -> PathBuf {
        self.line.agent.folder().join("parts")
    }

    fn consume(&self) -> Process {
        let mut command = match self.consumer {
            Consumer::Receive => return subscribed(&mut receive(&self.broker.url(), "plant/part", &self.output())),
            Consumer::Example => python(EXAMPLE_CONSUMER),
            Consumer::WithoutUuid => python("first_release_consumer.py"),
        };
        // Its complaint about this message is the only sign that it has subscribed.
        self.broker.publish("greeting", "hello", &["-r"]);
        command.arg(self.output()).args(["plant/part", "greeting", "--port", &self.broker.port.to_string()]);
        let process = Process::start(&mut command);
        process.wait_for_log("a message on greeting");
        process
    }

    fn stored(&self) -> Vec<Value> {
        if self.consumer == Consumer::Receive { wait_for_lines(&self.output(), 0) } else { rows(&self.output()) }
    }

    /// Runs the agent until the consumer has stored the values up to `last`, of which `new` are counted now.
    fn deliver(&self, new: u16, last: u64) {
        let mut agent = self.line.start();
        self.line.agent.ask("resume").ok();
        self.line.count(new);
        wait_until("the consumer to store them", || numbers(&self.stored(), "/data/n").contains(&last));
        self.line.agent.wait_until_drained();
        agent.terminate();
    }

    /// Leaves the agent stopped and paused, with `new` more messages in its queue.
    fn queue(&self, new: u16) {
        let mut agent = self.line.start();
        self.line.agent.ask("pause").ok();
        self.line.count(new);
        agent.terminate();
    }

    fn copy(&self, from: &str, to: &str) {
        copy(&self.line.agent.folder().join(from), &self.line.agent.folder().join(to));
    }

    /// The consumer has stored 0 to 3, and the queue is put back to when it had sent 0 to 2.
    fn fall_one_behind(&self) {
        let _consumer = self.consume();
        self.deliver(2, 2);
        self.line.agent.ask("pause").ok();
        self.copy("line.state", "backup");
        self.deliver(1, 3);
        self.copy("backup", "line.state");
        // The next message must not be 3 again, which would hide its loss.
        self.line.plc.set_registers(5, &[100]);
    }

    /// Does what `status` asks for, and then checks which values are stored.
    #[track_caller]
    fn assert_halts_and_then_stores(&self, expected: impl IntoIterator<Item = u64>) {
        let is_halted = |status: &Value| status["blocked"].to_string().contains("the stream is halted");
        let status = self.line.agent.wait_for_status("a halt", |it| is_halted(it) || it["queues"]["main"] == 0);
        self.line.agent.ask("resume --new-stream").ok();
        self.line.agent.wait_until_drained();
        assert_eq!(BTreeSet::from_iter(numbers(&self.stored(), "/data/n")), BTreeSet::from_iter(expected));
        assert!(is_halted(&status), "{status}");
    }
}

fn restore_from_before_the_first_message(consumer: Consumer, notification: &str) {
    let plant = Plant::new(consumer, "", notification);
    let nowhere = Mosquitto::stopped("").url();
    plant.line.agent.edit(&plant.broker.url(), &nowhere);
    plant.queue(0);
    plant.line.agent.edit(&nowhere, &plant.broker.url());
    plant.copy("line.state", "backup");
    let _consumer = plant.consume();
    plant.deliver(5, 5);
    plant.copy("backup", "line.state");
    plant.queue(12);
    let _agent = plant.line.start();
    plant.line.agent.ask("resume").ok();
    plant.assert_halts_and_then_stores(0..=17);
}

#[test]
fn a_backup_from_before_the_first_message_loses_nothing() {
    restore_from_before_the_first_message(Consumer::Receive, "");
}

#[test]
fn a_backup_from_before_the_first_message_loses_nothing_in_bundles_that_are_confirmed_without_uuid() {
    restore_from_before_the_first_message(Consumer::WithoutUuid, "bundle = { max_messages = 50 }");
}

fn restore_from_one_message_behind(consumer: Consumer) {
    let plant = Plant::new(consumer, "", "");
    plant.fall_one_behind();
    plant.queue(3);
    let (_consumer, _agent) = (plant.consume(), plant.line.start());
    plant.line.agent.ask("resume").ok();
    plant.assert_halts_and_then_stores((0..=6).chain([100]));
}

#[test]
fn a_backup_that_is_one_message_behind_loses_nothing() {
    restore_from_one_message_behind(Consumer::Receive);
}

#[test]
fn a_backup_that_is_one_message_behind_loses_nothing_without_uuid() {
    restore_from_one_message_behind(Consumer::WithoutUuid);
}

#[test]
fn the_example_consumer_confirms_with_the_uuid_that_it_has_stored() {
    let plant = Plant::new(Consumer::Example, "", "");
    let (receipts, _consumer) = (plant.broker.subscribe("receipts"), plant.consume());
    plant.deliver(1, 1);
    let receipt = |it: &Value| json!({"stream": it["stream"], "seq": it["seq"], "uuid": it["uuid"]});
    assert_eq!(receipts.wait_for(2), Vec::from_iter(plant.stored().iter().map(receipt)));
}

/// Over MQTT 3.1.1 a subscriber cannot decline retained messages.
#[test]
fn a_retained_or_late_receipt_does_not_hide_a_restore() {
    for consumer in [Consumer::Receive, Consumer::WithoutUuid] {
        let plant = Plant::new(consumer, "protocol = '3.1.1'", "");
        plant.fall_one_behind();
        plant.queue(3);
        let old = &plant.stored()[2];
        let uuid = Some(&old["uuid"]).filter(|_| consumer == Consumer::Receive);
        let receipt = json!({"stream": old["stream"], "seq": old["seq"], "uuid": uuid}).to_string();
        plant.broker.publish("receipts", &receipt, &["-r"]);
        plant.line.agent.edit("'10m'", "'500ms'");
        let (listener, _agent) = (plant.broker.subscribe("plant/part"), plant.line.start());
        plant.line.agent.ask("resume").ok();
        listener.wait_for(1);
        plant.broker.publish("receipts", &receipt, &[]);
        listener.wait_for(listener.received().len() + 2);
        let _consumer = plant.consume();
        plant.assert_halts_and_then_stores((0..=6).chain([100]));
    }
}

#[test]
fn restarts_keep_the_stream_and_store_each_message_once() {
    for consumer in [Consumer::Receive, Consumer::WithoutUuid] {
        let plant = Plant::new(consumer, "", "");
        let _consumer = plant.consume();
        plant.deliver(1, 1);
        plant.queue(2);
        plant.deliver(1, 4);
        plant.deliver(1, 5);
        let stored = plant.stored();
        assert_eq!(numbers(&stored, "/data/n"), [0, 1, 2, 3, 4, 5]);
        assert!(stored.iter().all(|message| message["stream"] == stored[0]["stream"]));
    }
}

#[test]
fn turning_receipts_on_is_not_taken_for_a_restore() {
    let plant = Plant::new(Consumer::Receive, "", "");
    let keys = "receipts = 'receipts'\nreceipt_timeout = '10m'";
    let _consumer = plant.consume();
    plant.line.agent.edit(keys, "# none");
    plant.deliver(2, 2);
    plant.line.agent.edit("# none", keys);
    plant.deliver(2, 4);
    assert_eq!(numbers(&plant.stored(), "/seq"), [1, 2, 3, 4, 5]);
}

#[test]
fn a_new_stream_goes_at_once_after_a_halt() {
    let plant = Plant::new(Consumer::Receive, "", "");
    let (listener, _agent) = (plant.broker.subscribe("plant/part"), plant.line.start());
    plant.line.count(3);
    let receipt = json!({"stream": listener.wait_for(4)[0]["stream"], "seq": 99});
    plant.broker.publish("receipts", &receipt.to_string(), &[]);
    let _consumer = plant.consume();
    plant.assert_halts_and_then_stores(0..=3);
}

#[test]
fn status_names_the_topic_that_the_consumer_does_not_confirm() {
    let extra = "send.extra = { to = 'mes', topic = 'plant/extra' }";
    let plant = Plant::new(Consumer::Receive, "", extra);
    plant.line.agent.edit("'10m'", "'300ms'");
    let (_consumer, agent) = (plant.consume(), plant.line.start());
    let blocked = plant.line.wait_for_block("the consumer answers, but does not confirm the topic plant/extra");
    assert!(blocked["advice"].as_str().unwrap().starts_with("subscribe the consumer"), "{blocked}");
    agent.wait_for_log("does not confirm the topic plant/extra");
}

#[test]
fn a_new_stream_is_announced_and_its_repeats_are_marked_across_a_restart() {
    let plant = Plant::new(Consumer::Receive, "", "");
    let _consumer = plant.consume();
    plant.deliver(1, 1);
    plant.queue(3);
    plant.copy("line.state", "backup");
    plant.deliver(1, 5);
    plant.copy("backup", "line.state");
    let mut agent = plant.line.start();
    plant.line.agent.ask("resume").ok();
    plant.line.wait_for_block("the stream is halted");
    agent.terminate();
    let said = plant.line.agent.ask("resume --new-stream").ok();
    let _agent = plant.line.start();
    plant.line.agent.wait_until_drained();
    let stored = plant.stored();
    assert_eq!(numbers(&stored[6..9], "/data/n"), [2, 3, 4]);
    assert!(!numbers(&stored[6..9], "/redelivery_count").contains(&0), "{stored:?}");
    assert_says(&said, &["started 1 new stream", "may repeat"]);
    assert!(!said.contains("was not paused"), "{said}");
    assert_says(&plant.line.agent.ask("resume --new-stream").ok(), &["no stream was halted"]);
}

#[test]
fn skip_and_delete_tell_of_what_was_already_sent_and_its_repeat_is_marked() {
    let plant = Plant::new(Consumer::Receive, "", "");
    let (listener, _agent) = (plant.broker.subscribe("plant/part"), plant.line.start());
    plant.line.count(2);
    listener.wait_for(3);
    plant.line.agent.ask("pause").ok();
    plant.line.count(2);
    let first = plant.line.agent.list("main")[0]["uuid"].take();
    for (act, sent) in
        [(format!("delete {}", first.as_str().unwrap()), "1 message"), ("skip --all".into(), "2 messages")]
    {
        let said = plant.line.agent.ask(&format!("queue {act}")).ok();
        let warning = format!("Already sent: {sent}, which may still reach the consumer.");
        assert_eq!(said.matches(&warning).count(), 2, "the preview and the report must both warn:\n{said}");
    }
    let _consumer = plant.consume();
    plant.line.agent.ask("queue resubmit --all").ok();
    plant.line.agent.ask("resume").ok();
    plant.line.agent.wait_until_drained();
    assert_eq!(numbers(&plant.stored(), "/data/n"), [1, 2, 3, 4]);
    assert_eq!(numbers(&plant.stored(), "/redelivery_count"), [1, 1, 0, 0]);
}

#[test]
fn the_wait_for_a_receipt_grows_while_none_comes() {
    let plant = Plant::new(Consumer::Receive, "", "");
    plant.line.agent.edit("'10m'", "'200ms'");
    let (listener, start) = (plant.broker.subscribe("plant/part"), Instant::now());
    let _agent = plant.line.start();
    listener.wait_for(5);
    // Load can only lengthen this.
    assert!(start.elapsed() >= Duration::from_millis(200) * (1 + 4 + 8 + 8), "{:?}", start.elapsed());
    let blocked = plant.line.wait_for_block("no receipt has come");
    assert_says(blocked["advice"].as_str().unwrap(), &["`receipt_timeout`"]);
    let _consumer = plant.consume();
    plant.line.agent.wait_until_drained();
}
