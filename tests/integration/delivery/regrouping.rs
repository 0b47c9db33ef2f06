//! A notification's new messages wait for its old ones, when the agent file gives it another order.

use rustix::process::Signal;

use super::{IN_ORDER, Line, numbers};
use crate::support::{Mosquitto, Process};

const BACKLOG: u64 = 300;

/// Each poll makes a message, and `n` tells which agent file made it.
fn line(broker: &Mosquitto, order: &str) -> Line {
    Line::new(&broker.url(), &IN_ORDER.replace("eoio = true", &format!("trigger = 'each_poll'\n{order}")))
}

fn queue_more(line: &Line, more: u64) {
    let queued = line.agent.status()["queues"]["main"].as_u64().unwrap();
    line.agent.wait_for_status("a backlog", |status| status["queues"]["main"].as_u64() >= Some(queued + more));
}

fn reload(line: &Line, agent: &Process, old: &str, new: &str) {
    line.agent.edit(old, new);
    agent.signal(Signal::HUP);
    agent.wait_for_log("the agent file is reloaded");
}

/// The messages that are queued now must arrive in the order of the queue, or those that are EOIO must.
#[track_caller]
fn assert_arrive_in_order(line: &Line, broker: &mut Mosquitto) {
    line.agent.ask("pause").ok();
    let queued = line.agent.list("main");
    broker.restart();
    let subscriber = broker.subscribe("plant/#");
    line.agent.ask("resume").ok();
    let arrived = subscriber.wait_for(queued.len());
    let unordered = queued.iter().take_while(|message| message["eoio"] == false).count();
    let uuids = |messages: &[serde_json::Value]| -> Vec<String> {
        let mut uuids: Vec<_> = messages[..queued.len()].iter().map(|message| message["uuid"].to_string()).collect();
        uuids[..unordered].sort();
        uuids
    };
    assert!(uuids(&arrived) == uuids(&queued), "{:?}", numbers(&arrived, "/data/n"));
}

#[test]
fn after_a_reload_new_messages_wait_for_old_ones() {
    let grouped = "eoio = true\neoio_group = 'a'";
    for (old, new) in [("eoio = true", grouped), ("eoio = false", "eoio = true")] {
        let mut broker = Mosquitto::stopped("");
        let line = line(&broker, old);
        let agent = line.start();
        queue_more(&line, BACKLOG);
        reload(&line, &agent, old, new);
        line.count(1);
        queue_more(&line, 20);
        assert_arrive_in_order(&line, &mut broker);
    }
}

#[test]
fn through_restarts_that_change_and_remove_the_group_new_messages_wait_for_old_ones() {
    let mut broker = Mosquitto::stopped("");
    let line = line(&broker, "eoio = true\neoio_group = 'a'");
    let mut agent = line.start();
    queue_more(&line, BACKLOG);
    for (old, new) in [("'a'", "'b'"), ("eoio_group = 'b'", "# none"), ("# none", "eoio_group = 'a'"), ("'a'", "'a'")] {
        drop(agent);
        line.agent.edit(old, new);
        agent = line.start();
        line.count(1);
        queue_more(&line, 20);
    }
    assert_arrive_in_order(&line, &mut broker);
}

#[test]
fn a_regrouped_notification_waits_for_an_old_message_that_blocks_and_one_that_has_none_does_not() {
    let mut broker = Mosquitto::start();
    broker.deny(&["plant/part"]);
    let (subscriber, new) = (broker.subscribe("plant/other"), broker.subscribe("plant/new"));
    let other = "[notifications.other]\noutputs = ['n']\neoio = true\nsend.mes.topic = 'plant/other'";
    let line = Line::new(&broker.url(), &format!("{IN_ORDER}{other}"));
    let agent = line.start();
    line.wait_for_block("not authorised");
    line.agent.edit("'plant/other'", "'plant/other'\neoio_group = 'free'");
    reload(&line, &agent, "'plant/part'", "'plant/new'\neoio_group = 'new'");
    line.count(1);
    assert_eq!(numbers(&subscriber.wait_for(2), "/data/n"), [0, 1]);
    assert!(agent.wait_for_log("new messages wait for the older ones").contains("part"));
    line.wait_for_queues(&[("main", 2)]);
    line.agent.ask("queue skip").ok();
    assert_eq!(numbers(&new.wait_for(1), "/data/n"), [1]);
}
