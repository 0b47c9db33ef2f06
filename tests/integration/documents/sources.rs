//! Folders and brokers as sources, through kills, full queues and input past the limits.

use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::operators::{queued, wait_for_queues};
use super::{TESTED, agent, drop_file, nowhere, stages};
use crate::support::{Agent, Mosquitto, Process, wait_until};

fn subscribing(broker: &Mosquitto, keys: &str) -> String {
    format!(
        "[sources.line]\ntype = 'mqtt'\nurl = '{}'\ntopics = ['in/+']\n{keys}
        [notifications.heard]\ndocuments = 'line'\noutputs = ['doc.n', 'topic']\neoio = true\nsend.mes.topic = 'heard'\n",
        broker.url()
    )
}

/// Publishes `{"n": N}` for each of `numbers`, at QoS 2.
fn publish(broker: &Mosquitto, numbers: std::ops::Range<u64>) {
    let lines: String = numbers.map(|n| format!("{{\"n\": {n}}}\n")).collect();
    let mut command = Command::new("mosquitto_pub");
    command.args(["-h", "127.0.0.1", "-p", &broker.port.to_string(), "-q", "2", "-t", "in/a", "-l"]);
    let mut child = command.stdin(std::process::Stdio::piped()).spawn().unwrap();
    std::io::Write::write_all(&mut child.stdin.take().unwrap(), lines.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success());
}

fn start_subscribed(agent: &Agent, broker: &mut Mosquitto) -> Process {
    let process = agent.start();
    broker.process().wait_for_log("in/+");
    process
}

fn files_in(agent: &Agent, folder: &str) -> usize {
    let entries = std::fs::read_dir(agent.folder().join(folder)).into_iter().flatten();
    entries.filter(|entry| entry.as_ref().unwrap().path().is_file()).count()
}

#[track_caller]
pub fn assert_counts_up(numbers: impl IntoIterator<Item = Value>, count: u64) {
    let numbers: Vec<u64> = numbers.into_iter().map(|n| n.as_u64().unwrap()).collect();
    let wrong = (0..).zip(&numbers).find(|(expected, n)| expected != *n);
    assert_eq!((wrong, numbers.len() as u64), (None, count));
}

#[test]
fn fifty_kills_lose_repeat_and_reorder_no_file_and_no_message() {
    let mut broker = Mosquitto::with("log_type subscribe");
    let heard = subscribing(&broker, "capacity = 50").replace("eoio = true", "eoio = true\neoio_group = 'heard'");
    let agent = agent(&broker.url(), "", &format!("{TESTED}{heard}"));
    let subscribers = [broker.subscribe("tested"), broker.subscribe("heard")];
    let (mut process, mut random) = (start_subscribed(&agent, &mut broker), fastrand::Rng::with_seed(6));
    for round in 0..50 {
        (round * 20..round * 20 + 20)
            .for_each(|n| drop_file(&agent, &format!("{n}.json"), json!({"n": n}).to_string()));
        publish(&broker, round * 200..round * 200 + 200);
        // Each kill comes when about this much of the round has been put away.
        let done = (round * 20 + random.u64(..20)) as usize;
        wait_until("files to be taken", || files_in(&agent, "in/done") >= done);
        std::thread::sleep(Duration::from_micros(random.u64(..3000)));
        drop(process);
        process = agent.start();
    }
    for (subscriber, count) in subscribers.iter().zip([1000, 10_000]) {
        subscriber.wait_for(count);
    }
    wait_for_queues(&agent, json!({}));
    for (subscriber, count) in subscribers.iter().zip([1000, 10_000]) {
        assert_counts_up(subscriber.messages().iter().map(|message| message["data"]["n"].clone()), count);
    }
    wait_until("every file to be put away", || files_in(&agent, "in/done") == 1000);
}

#[test]
fn a_bench_that_reuses_one_name_loses_nothing() {
    let agent = agent(&nowhere(), "pattern = '*.JSON'", TESTED);
    drop_file(&agent, "notes.txt", "not for the agent");
    let (mut process, path) = (agent.start(), agent.folder().join("in/result.json"));
    for n in 0..12 {
        drop_file(&agent, "result.json", json!({"n": n}).to_string());
        wait_until("the name to be free", || !path.exists());
        if n % 3 == 0 {
            drop(process);
            process = agent.start();
        }
    }
    wait_until("every file to be put away", || files_in(&agent, "in/done") == 12);
    assert_counts_up(queued(&agent, "n"), 12);
    assert_eq!(files_in(&agent, "in"), 1);
}

#[test]
fn a_file_that_is_left_is_taken_once_for_each_version() {
    let agent = agent(&nowhere(), "after = 'leave'", TESTED);
    drop_file(&agent, "a", r#"{"n": 0}"#);
    let process = agent.start();
    wait_for_queues(&agent, json!({"main": 1}));
    drop(process);
    let _process = agent.start();
    drop_file(&agent, "b", r#"{"n": 1}"#);
    wait_for_queues(&agent, json!({"main": 2}));
    drop_file(&agent, "a", r#"{"n":  2}"#);
    wait_for_queues(&agent, json!({"main": 3}));
    assert_counts_up(queued(&agent, "n"), 3);
    assert_eq!(std::fs::read_dir(agent.folder().join("in")).unwrap().count(), 2);
}

#[test]
fn a_missing_folder_is_a_fault_until_it_is_there() {
    let agent = agent(&nowhere(), "", TESTED);
    std::fs::remove_dir(agent.folder().join("in")).unwrap();
    let _process = agent.start();
    let status =
        agent.wait_for_status("the fault", |it| it["sources"][0]["problems"].to_string().contains("cannot be read"));
    assert_eq!(status["sources"][0]["connected"], false);
    std::fs::create_dir(agent.folder().join("in")).unwrap();
    drop_file(&agent, "a", "{}");
    agent.wait_for_status("the file", |it| it["queues"]["main"] == 1 && it["sources"][0]["problems"] == json!([]));
}

#[test]
fn a_full_queue_holds_documents_at_their_sources() {
    let mut broker = Mosquitto::with("log_type subscribe");
    let rest = format!("{TESTED}{}[agent]\nmax_queue_size = '64KiB'", subscribing(&broker, "keep_alive = '1s'"));
    let agent = agent(&broker.url(), "", &rest);
    let subscribers = [broker.subscribe("tested"), broker.subscribe("heard")];
    let _process = start_subscribed(&agent, &mut broker);
    agent.ask("pause").ok();
    publish(&broker, 0..600);
    agent.wait_for_status("a full queue", |status| status["room"] != "enough");
    (0..30).for_each(|n| drop_file(&agent, &n.to_string(), json!({"n": n}).to_string()));
    std::thread::sleep(Duration::from_secs(2));
    let status = agent.status();
    assert!(status["queue_bytes"].as_u64().unwrap() < 64 << 10 && files_in(&agent, "in") >= 20, "{status}");
    agent.ask("resume").ok();
    for (subscriber, count) in subscribers.iter().zip([30, 600]) {
        assert_counts_up(subscriber.wait_for(count).iter().map(|message| message["data"]["n"].clone()), count as u64);
    }
}

#[test]
fn a_subscription_takes_no_retained_message_and_outlasts_a_reload() {
    for protocol in ["5", "3.1.1"] {
        let mut broker = Mosquitto::with("log_type subscribe");
        broker.publish("in/old", r#"{"n": 9}"#, &["-r"]);
        let agent = agent(&nowhere(), "", &subscribing(&broker, &format!("protocol = '{protocol}'")));
        let process = start_subscribed(&agent, &mut broker);
        publish(&broker, 0..1);
        wait_for_queues(&agent, json!({"main": 1}));
        agent.edit("topics", "map.n = 'doc.n - 100'\ntopics");
        process.signal(Signal::HUP);
        process.wait_for_log("reloaded");
        broker.publish("in/b", r#"{"n": 101}"#, &[]);
        wait_for_queues(&agent, json!({"main": 2}));
        assert_counts_up(queued(&agent, "n"), 2);
        assert_eq!(queued(&agent, "topic"), ["in/a", "in/b"]);
        assert_eq!(broker.process().log().matches("in/+").count(), 1);
    }
}

#[test]
fn a_kill_within_a_large_file_leaves_all_of_it_once_and_holds_up_no_other_source() {
    let mut broker = Mosquitto::with("log_type subscribe");
    // The resolver is asked about the last row alone, and so holds the file open until `answer` exists.
    let keys = "exactly_once = { id = 'doc.id', history = '1h', resolver = ['cat', 'answer'] }";
    let tested = TESTED.replace("send.mes", "outputs.n = 'doc.n + 0.5'\neoio_group = 'stuck'\nsend.erp");
    let agent = agent(
        &broker.url(),
        keys,
        &format!("{tested}{}[destinations.erp]\nurl = '{}'", subscribing(&broker, ""), nowhere()),
    );
    let rows = (0..8000).map(|n| json!({"n": n, "id": (n < 7999).then_some(n)}).to_string() + "\n");
    drop_file(&agent, "large", rows.collect::<String>());
    let (heard, process) = (broker.subscribe("heard"), start_subscribed(&agent, &mut broker));
    process.wait_for_log("documents wait");
    publish(&broker, 0..3);
    heard.wait_for(3);
    agent.wait_until_drained();
    assert!(agent.status()["queues"]["waiting"].as_u64() > Some(1));
    drop(process);
    // So a row from before the kill would show.
    agent.edit(" + 0.5", "");
    std::fs::write(agent.folder().join("answer"), r#"{"status": "NEW"}"#).unwrap();
    let process = agent.start();
    agent.wait_for_status("the first rows", |status| status["queues"]["main"] != 0);
    drop(process);
    let _process = agent.start();
    wait_for_queues(&agent, json!({"main": 8000}));
    assert_counts_up(queued(&agent, "n"), 8000);
}

#[test]
fn input_past_a_limit_is_suspended_under_a_memory_cap() {
    let agent = agent(&nowhere(), "decode = ['gzip']", TESTED);
    let megabyte = stages::gzip(&[b' '; 1 << 20]);
    let cases = [
        (megabyte.repeat(4096), "expands to more than the limit of 64"),
        (stages::gzip("[".repeat(50_000).as_bytes()), "not well-formed JSON"),
        (stages::gzip(["[".repeat(50_000), "]".repeat(50_000)].concat().as_bytes()), "nests deeper than the limit"),
        (stages::gzip("<a>".repeat(50_000).as_bytes()), "nests deeper than the limit"),
        (stages::gzip("{}\n".repeat(1000).as_bytes()).repeat(2001), "limit of 2000000 documents"),
        ([stages::gzip(b"{"), megabyte.repeat(5), stages::gzip(b"}")].concat(), "this one document has"),
    ];
    cases.iter().enumerate().for_each(|(n, (bytes, _))| drop_file(&agent, &n.to_string(), bytes));
    std::fs::File::create(agent.folder().join("in/sparse")).unwrap().set_len(50 << 30).unwrap();
    drop_file(&agent, "the sound one", stages::gzip(b"{}"));
    let mut capped = Command::new("prlimit");
    capped.arg("--data=300000000").arg(env!("CARGO_BIN_EXE_plantpost")).arg("run").arg(agent.file());
    let _process = Process::start(&mut capped);
    wait_for_queues(&agent, json!({"main": 1, "suspended": 7}));
    let reasons = cases.iter().map(|(_, reason)| *reason).chain(["50.0 GiB, and the limit is 64"]);
    for (listed, reason) in agent.list("suspended").iter().zip(reasons) {
        assert!(listed["last_error"].as_str().unwrap().contains(reason), "{listed}");
    }
}
