//! What a resolver or a resource monitor has started ends with it.

use rustix::process::Signal;

use super::{TESTED, agent, drop_file, nowhere};
use crate::support::{Agent, Mosquitto, wait_for, wait_until};

/// Starts a child that outlasts the test's patience, writes its process id to `child`, and waits for it.
const SCRIPT: &str = "['sh', '-c', 'sleep 100 >/dev/null 2>&1 & echo $! >>child; wait']";

fn first_child(agent: &Agent) -> u32 {
    let read = || std::fs::read_to_string(agent.folder().join("child")).ok()?.split_once('\n')?.0.parse().ok();
    wait_for("the script's child", read)
}

fn wait_until_ended(process: u32) {
    let state = || std::fs::read_to_string(format!("/proc/{process}/stat"));
    wait_until("the script's child to end", || state().ok().is_none_or(|state| state.contains(") Z ")));
}

fn resolving(timeout: &str) -> Agent {
    let keys = format!("exactly_once = {{ resolver = {SCRIPT}, resolver_timeout = '{timeout}' }}");
    let agent = agent(&nowhere(), &keys, TESTED);
    drop_file(&agent, "a", "{}");
    agent
}

#[test]
fn a_resolver_that_times_out_ends_with_its_children() {
    let agent = resolving("1s");
    let _process = agent.start();
    wait_until_ended(first_child(&agent));
}

#[test]
fn a_resolver_ends_with_its_children_when_the_agent_is_killed() {
    let agent = resolving("10m");
    let process = agent.start();
    let child = first_child(&agent);
    process.signal(Signal::KILL);
    wait_until_ended(child);
}

#[test]
fn a_resource_monitor_ends_with_its_children_when_the_agent_stops() {
    let mut broker = Mosquitto::start();
    broker.deny(&["tested"]);
    let agent = agent(&broker.url(), "", &format!("{TESTED}suspend_on_error = true"));
    agent.edit(
        "[sources.bench]",
        &format!("resource_monitor = {{ command = {SCRIPT}, every = '50ms' }}\n[sources.bench]"),
    );
    drop_file(&agent, "a", "{}");
    let process = agent.start();
    let child = first_child(&agent);
    process.signal(Signal::TERM);
    wait_until_ended(child);
}
