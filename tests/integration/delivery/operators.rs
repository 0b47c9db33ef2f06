//! The `queue`, `pause`, `resume` and `tap` commands.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use super::{IN_ORDER, Line, PARALLEL, numbers, text};
use crate::support::{Link, Mosquitto, Process, wait_until};

/// Three EOIO messages wait, the first denied. The agent then runs or is stopped.
fn blocked(running: bool) -> (Line, Option<Process>, Mosquitto) {
    let mut broker = Mosquitto::start();
    broker.deny(&["plant/0"]);
    let line =
        Line::new(&broker.url(), &format!("{}retry_interval = '1h'", IN_ORDER.replace("plant/part", "plant/{n}")));
    let mut agent = line.start();
    line.count(2);
    line.wait_for_block("not authorised");
    line.wait_for_queues(&[("main", 3)]);
    assert!(running || agent.terminate().success());
    (line, running.then_some(agent), broker)
}

#[test]
fn skip_unblocks_and_resubmit_sends_the_same_uuid_with_a_new_seq() {
    for running in [true, false] {
        let (line, agent, mut broker) = blocked(running);
        let subscriber = broker.subscribe("plant/#");
        let said = line.agent.ask("queue skip --reason scrap").ok();
        let skipped = line.agent.list("failed").remove(0);
        assert!(said.contains(text(&skipped["uuid"])), "{said}");
        let _agent = agent.unwrap_or_else(|| line.start());
        assert_eq!(numbers(&subscriber.wait_for(2), "/seq"), [2, 3]);

        broker.deny(&[]);
        line.agent.ask(&format!("queue resubmit {}", text(&skipped["uuid"]))).ok();
        let last = subscriber.wait_for(3).remove(2);
        assert_eq!((&last["uuid"], &last["seq"]), (&skipped["uuid"], &4.into()));
        let history = line.agent.ask("queue history --json").json_lines();
        assert_eq!((history.len(), &history[0]["reason"], &history[0]["count"]), (2, &"scrap".into(), &1.into()));
        assert!(text(&history[0]["what"]).contains(text(&skipped["uuid"])) && text(&history[0]["who"]).contains("uid"));
    }
}

#[test]
fn retry_ends_a_wait() {
    let (line, _agent, mut broker) = blocked(true);
    broker.deny(&[]);
    let subscriber = broker.subscribe("plant/#");
    line.agent.ask("queue retry").ok();
    assert_eq!(numbers(&subscriber.wait_for(3), "/seq"), [1, 2, 3]);
}

#[test]
fn a_message_keeps_its_topic_until_it_is_rerouted() {
    let (line, _, broker) = blocked(false);
    line.agent.edit("plant/{n}", "line/{n}");
    assert_eq!(line.agent.list("main")[0]["topic"], "plant/0");
    assert!(line.agent.ask("queue reroute --all").ok().contains("Rerouted 3 messages"));
    let subscriber = broker.subscribe("line/#");
    let _agent = line.start();
    assert_eq!(numbers(&subscriber.wait_for(3), "/seq"), [1, 2, 3]);
    assert_eq!(subscriber.received()[2].topic, "line/2");
}

#[test]
fn a_destination_with_queued_messages_cannot_be_removed_unnoticed() {
    let (line, _, mut broker) = blocked(false);
    line.agent.edit("mes", "erp");
    let refusal = line.agent.ask("run");
    assert!(refusal.status == 78 && refusal.err.contains("holds 3 messages for the destination mes"), "{refusal:?}");
    line.agent.ask("queue reroute --destination mes").ok();
    broker.deny(&[]);
    let subscriber = broker.subscribe("plant/#");
    let _agent = line.start();
    assert_eq!(numbers(&subscriber.wait_for(3), "/data/n"), [0, 1, 2]);
}

#[test]
fn filters_and_pages_select_the_same_whether_the_agent_runs_or_not() {
    let broker = Mosquitto::stopped("");
    let line = Line::new(&broker.url(), &format!("{IN_ORDER}{PARALLEL}"));
    let mut agent = line.start();
    line.count(4);
    line.wait_for_queues(&[("main", 10)]);
    let all = line.agent.list("main");
    for _ in 0..2 {
        let uuids = |options: &str| {
            line.agent
                .ask(&format!("queue list --json {options}"))
                .json_lines()
                .iter()
                .map(|it| it["uuid"].clone())
                .collect::<Vec<_>>()
        };
        let at = |positions: &[usize]| positions.iter().map(|&at| all[at]["uuid"].clone()).collect::<Vec<_>>();
        assert_eq!(uuids("--notification part"), at(&[1, 3, 5, 7, 9]));
        assert_eq!(uuids("--topic +/level --limit 2"), at(&[0, 2]));
        assert_eq!(uuids(&format!("--eoio --after {}", all[5]["position"])), at(&[7, 9]));
        assert_eq!(
            uuids(&format!("--since {} --before {}", text(&all[2]["time"]), text(&all[4]["time"]))),
            at(&[2, 3])
        );
        assert_eq!(uuids("--before 1h --destination mes"), at(&[]));
        assert!(line.agent.ask("queue list --limit 3").err.contains(&format!("--after {}", all[2]["position"])));
        assert!(line.agent.ask(&format!("queue show {}", text(&all[9]["uuid"]))).ok().contains(r#""data":{"n":4}"#));
        assert!(line.agent.ask("queue show 00000000-0000-0000-0000-000000000000").err.contains("no such message"));
        assert!(line.agent.ask("queue delete").err.contains("say which messages"));
        _ = agent.is_running() && agent.terminate().success();
    }
    let export = line.agent.folder().join("export.jsonl");
    line.agent.ask(&format!("queue export --eoio=false --output {}", export.display())).ok();
    assert_eq!(std::fs::read_to_string(&export).unwrap().lines().count(), 5);
    assert!(line.agent.ask("queue delete --eoio=false").ok().contains("Deleted 5 messages"));
    assert_eq!(numbers(&line.agent.list("main"), "/seq"), [1, 2, 3, 4, 5]);
}

#[test]
fn on_a_terminal_a_destructive_act_asks_first() {
    let (line, _, _broker) = blocked(false);
    for (answer, left) in [("", 3), ("y", 0)] {
        let command =
            format!("'{}' queue delete '{}' --all", env!("CARGO_BIN_EXE_plantpost"), line.agent.file().display());
        let mut terminal = Process::start(Command::new("script").args(["--quiet", "--command", &command, "/dev/null"]));
        terminal.wait_for_line("To delete: 3 messages in the main queue");
        terminal.tell(answer);
        terminal.wait();
        assert_eq!(line.agent.list("main").len(), left);
    }
}

#[test]
fn a_message_that_the_broker_may_hold_is_left_alone_unless_forced() {
    let broker = Mosquitto::start();
    let (link, subscriber) = (Link::to(broker.port), broker.subscribe("plant/#"));
    let line = Line::new(
        &format!("mqtt://127.0.0.1:{}", link.port),
        &IN_ORDER.replace("url = 'URL'", "url = 'URL'\nkeep_alive = '600s'"),
    );
    let agent = line.start();
    subscriber.wait_for(1);
    line.agent.wait_until_drained();
    link.silence();
    line.count(2);
    wait_until("both to be committed", || line.agent.list("main").len() == 2);
    drop(agent);

    let first = text(&line.agent.list("main")[0]["uuid"]).to_owned();
    let refusal = line.agent.ask(&format!("queue delete {first}"));
    assert!(refusal.status == 1 && refusal.err.contains("--force"), "{refusal:?}");
    line.agent.ask(&format!("queue delete {first} --force")).ok();
    link.mend();
    let _agent = line.start();
    assert_eq!(numbers(&subscriber.wait_for(2), "/seq"), [1, 3]);
}

#[test]
fn pause_holds_delivery_through_a_restart_and_acquisition_goes_on() {
    let broker = Mosquitto::start();
    let (parts, levels) = (broker.subscribe("plant/part"), broker.subscribe("plant/level"));
    let other = "[notifications.other]\noutputs = ['n']\nsend.mes.topic = 'plant/other'";
    let line = Line::new(&broker.url(), &format!("{IN_ORDER}{PARALLEL}{other}"));
    let mut agent = line.start();
    line.wait_for_queues(&[("main", 0)]);
    assert!(line.agent.ask("pause lvel").err.contains("no notification lvel"));
    line.agent.ask("pause level").ok();
    line.count(2);
    parts.wait_for(3);
    line.wait_for_queues(&[("main", 2)]);
    agent.terminate();

    line.agent.ask("pause").ok();
    let _agent = line.start();
    line.count(1);
    assert_eq!(line.wait_for_queues(&[("main", 5)])["state"], "paused");
    assert_eq!((parts.messages().len(), levels.messages().len()), (3, 1));
    line.agent.ask("resume").ok();
    assert_eq!((parts.wait_for(4).len(), levels.wait_for(4).len()), (4, 4));
}

#[test]
fn commands_change_no_file_of_a_stopped_agent_and_need_no_valid_agent_file() {
    let broker = Mosquitto::stopped("");
    let line = Line::new(&broker.url(), IN_ORDER);
    let state = line.agent.folder().join("line.state");
    assert_eq!((text(&line.agent.status()["state"]), line.agent.list("main").len()), ("stopped", 0));
    assert!(line.agent.ask("pause").err.contains("never run") && !state.exists());

    let agent = line.start();
    wait_until("a commit", || line.agent.list("main").len() == 1);
    drop(agent);
    assert_eq!(state.metadata().unwrap().mode() & 0o077, 0);
    let before = std::fs::read(state.join("queue.redb")).unwrap();
    line.agent.edit("url = 'mqtt", "password = '${NOT_SET_HERE}'\nurl = 'mqtt");
    assert_eq!((line.agent.status()["queues"]["main"].as_u64(), line.agent.list("main").len()), (Some(1), 1));
    assert!(before == std::fs::read(state.join("queue.redb")).unwrap());
    line.agent.ask("queue skip --all").ok();
    assert_eq!(line.agent.list("failed").len(), 1);
}

#[test]
fn tap_shows_values_and_messages() {
    let broker = Mosquitto::stopped("");
    let line = Line::new(&broker.url(), IN_ORDER);
    assert!(line.agent.ask("tap").err.contains("not running"));
    let mut agent = line.start();
    let mut tap = Process::start(&mut line.agent.command("tap"));
    tap.wait_for_line("plc.n = 0");
    line.count(1);
    tap.wait_for_line("plc.n = 1");
    assert!(tap.wait_for_line("part -> mes plant/part").contains(r#""data":{"n":1}"#));
    agent.terminate();
    assert!(tap.wait().success());
}
