//! The suspended, waiting and in-doubt queues, on a running agent and on a stopped one.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{SHIFT, TESTED, agent, drop_file, joins, nowhere};
use crate::support::Agent;

/// One output of each message in the main queue.
pub fn queued(agent: &Agent, output: &str) -> Vec<Value> {
    let payload = |listed: Value| serde_json::from_str::<Value>(listed["payload"].as_str().unwrap()).unwrap();
    agent.ask("queue export").json_lines().into_iter().map(|it| payload(it)["data"][output].clone()).collect()
}

#[track_caller]
pub fn wait_for_queues(agent: &Agent, counts: Value) {
    let expected = |name: &str| counts.get(name).cloned().unwrap_or(0.into());
    agent.wait_for_status(&counts.to_string(), |it| {
        it["queues"].as_object().unwrap().iter().all(|(name, n)| *n == expected(name))
    });
}

fn uuid(listed: &Value) -> &str {
    listed["uuid"].as_str().unwrap()
}

#[test]
fn suspended_documents_go_through_todays_pipeline_alone() {
    for is_running in [true, false] {
        let keys = "recoverable = true\ndisassemble = [{ format = 'xml', envelope = 'Shift' }]
            schemas = { Result = 'result.json', Pause = 'any.json' }";
        let agent = agent(&nowhere(), keys, &TESTED.replace("'bench'", "'bench.Result'"));
        drop_file(&agent, "shift.xml", SHIFT);
        let mut process = agent.start();
        wait_for_queues(&agent, json!({"main": 3, "suspended": 2}));
        agent.edit("'bench.Result'", "['bench.Result', 'bench.Pause']");
        if is_running {
            process.signal(Signal::HUP);
            process.wait_for_log("reloaded");
        } else {
            process.terminate();
        }
        let [pause, bad] = &agent.list("suspended")[..] else { panic!() };
        assert_eq!(
            [&bad["origin"], &bad["stage"], &bad["document"], &bad["line"]],
            [&json!("shift.xml"), &json!("disassemble"), &json!(4), &json!(5)]
        );
        assert_eq!(
            agent.ask(&format!("queue export {} --raw", uuid(pause))).ok(),
            "<Pause><minutes>15</minutes></Pause>"
        );
        assert!(agent.ask(&format!("queue show {}", uuid(bad))).ok().contains("\"serial\" is a required property"));

        let ran = agent.ask("queue resubmit --queue suspended --all");
        assert!(ran.err.contains("Failed again: 1 document") && ran.err.starts_with(uuid(bad)), "{ran:?}");
        wait_for_queues(&agent, json!({"main": 4, "suspended": 1}));
        let copy = agent.folder().join("copy.xml");
        std::fs::write(&copy, "<Result serial='009' torque='5'/>").unwrap();
        agent.ask(&format!("queue resubmit {} --file {}", uuid(bad), copy.display())).ok();
        wait_for_queues(&agent, json!({"main": 5}));
        assert_eq!(Value::from(queued(&agent, "serial")), json!(["007", "008", "010", null, "009"]));
        assert!(agent.ask("queue history").ok().contains("--file"));
    }
}

#[test]
fn a_suspended_interchange_keeps_its_bytes_and_stops_nothing() {
    let agent = agent(&nowhere(), "", TESTED);
    let bytes = b"a;who\n1;J\xfcrgen\n";
    drop_file(&agent, "1.csv", bytes);
    drop_file(&agent, "2.csv", "a;who\n2;Bo\n");
    let mut process = agent.start();
    wait_for_queues(&agent, json!({"main": 1, "suspended": 1}));
    process.terminate();
    let listed = agent.list("suspended").remove(0);
    assert_eq!(agent.command(&format!("queue export {} --raw", uuid(&listed))).output().unwrap().stdout, bytes);
    agent.edit("settle", "encoding = 'windows-1252'\nsettle");
    agent.ask(&format!("queue resubmit {}", uuid(&listed))).ok();
    assert_eq!(queued(&agent, "who"), ["Bo", "Jürgen"]);
}

#[test]
fn a_document_in_doubt_is_new_once_an_operator_resubmits_it() {
    let agent = agent(&nowhere(), "exactly_once = { id = 'doc.id', history = '1h' }", TESTED);
    drop_file(&agent, "1.csv", "id,n\n,1\na,2\n,3\n");
    let _process = agent.start();
    wait_for_queues(&agent, json!({"main": 1, "in-doubt": 2}));
    let doubted = agent.list("in-doubt");
    agent.ask(&format!("queue delete {}", uuid(&doubted[0]))).ok();
    agent.ask(&format!("queue resubmit {}", uuid(&doubted[1]))).ok();
    wait_for_queues(&agent, json!({"main": 2}));
    assert_eq!(queued(&agent, "n"), ["2", "3"]);
}

#[test]
fn waiting_parts_outlast_a_kill_and_can_be_deleted_or_corrected() {
    let agent = agent(&nowhere(), joins::TYPED, &joins::parts("join.all = ['a', 'b']"));
    drop_file(&agent, "1", joins::documents(0, "a1 a2 a"));
    let process = agent.start();
    wait_for_queues(&agent, json!({"waiting": 2, "suspended": 1}));
    drop(process);
    let waiting = agent.list("waiting");
    assert_eq!([&waiting[0]["activation"], &waiting[0]["origin"], &waiting[0]["notification"]], ["1", "a", "record"]);
    agent.ask(&format!("queue delete {}", uuid(&waiting[0]))).ok();
    let copy = agent.folder().join("copy.json");
    std::fs::write(&copy, r#"{"activation": "3", "data": {"n": 2, "card": 89440100009876543219}}"#).unwrap();
    agent.ask(&format!("queue resubmit --queue suspended --all --file {}", copy.display())).ok();
    assert!(agent.ask("queue export --queue waiting").ok().contains("89440100009876543219"));
    drop_file(&agent, "2", joins::documents(3, "b1 b2 b3"));
    let _process = agent.start();
    wait_for_queues(&agent, json!({"main": 2, "waiting": 1}));
    assert_eq!(Vec::from_iter(queued(&agent, "a").iter().map(|part| part["n"].clone())), [1, 2]);
}
