//! The queue's file, or the state directory, is taken away from a running agent.

use std::fs;
use std::path::{Path, PathBuf};

use super::line::{COPIES, Line, assert_once_in_order};
use crate::delivery::numbers;
use crate::support::{Mosquitto, Process, wait_until};

/// The broker is away, so the queue has the only copy of what the PLC was told is safe.
fn recording(broker: &Mosquitto) -> (Line, Process, PathBuf) {
    let line = Line::new(&broker.url(), "", "");
    let (agent, state) = (line.agent.start(), line.agent.folder().join("line.state"));
    line.make(3);
    (line, agent, state)
}

#[track_caller]
fn assert_ends(agent: &mut Process, status: i32, words: &[&str]) {
    assert_eq!(agent.wait().code(), Some(status), "{}", agent.log());
    assert!(words.iter().all(|words| agent.log().contains(words)), "{}", agent.log());
}

#[track_caller]
fn assert_holds_what_was_acknowledged(line: &Line) {
    let (queued, echoed) = (numbers(&line.agent.list("main"), "/seq"), line.plc.parts_echoed());
    assert!(echoed >= 3 && queued.len() as u64 >= echoed * COPIES, "{echoed} parts, and {queued:?}");
}

fn rescued(state: &Path) -> PathBuf {
    let mut files = fs::read_dir(state).unwrap().map(|entry| entry.unwrap().path());
    files.find(|path| path.to_str().unwrap().contains("queue.rescued")).unwrap()
}

#[test]
fn a_queue_that_is_deleted_under_load_is_put_back_and_delivered() {
    let mut broker = Mosquitto::stopped("");
    let (line, mut agent, state) = recording(&broker);
    line.plc.make_parts(100_000, false);
    wait_until("more parts", || line.plc.parts_echoed() > 10);
    fs::remove_file(state.join("queue.redb")).unwrap();
    assert_ends(&mut agent, 74, &["was deleted", "put back"]);
    assert_holds_what_was_acknowledged(&line);

    broker.restart();
    let (subscriber, _agent) = (broker.subscribe("parts"), line.agent.start());
    let parts = line.finish();
    assert_once_in_order(&subscriber.wait_for((parts * COPIES) as usize), parts);
}

#[test]
fn an_idle_agent_notices_that_its_state_directory_is_deleted() {
    let (line, mut agent, state) = recording(&Mosquitto::stopped(""));
    // The agent may be putting the queue back already.
    _ = fs::remove_dir_all(state);
    assert_ends(&mut agent, 74, &["was deleted", "put back"]);
    assert_holds_what_was_acknowledged(&line);
}

#[test]
fn a_stop_just_after_the_deletion_saves_the_queue_too() {
    let (line, mut agent, state) = recording(&Mosquitto::stopped(""));
    fs::remove_file(state.join("queue.redb")).unwrap();
    agent.terminate();
    assert_ends(&mut agent, 74, &["was deleted"]);
    assert_holds_what_was_acknowledged(&line);
}

#[test]
fn a_state_directory_that_is_moved_is_named_and_the_agent_stays_down() {
    let (line, mut agent, state) = recording(&Mosquitto::stopped(""));
    fs::rename(&state, state.with_file_name("elsewhere")).unwrap();
    assert_ends(&mut agent, 69, &["was moved to", "elsewhere/queue.redb"]);
    assert_holds_what_was_acknowledged(&line);
}

#[test]
fn a_file_that_replaces_the_queue_is_left_alone_and_the_queue_is_saved_beside_it() {
    let (line, mut agent, state) = recording(&Mosquitto::stopped(""));
    let (other, queue) = (state.join("other"), state.join("queue.redb"));
    fs::write(&other, "another file").unwrap();
    fs::rename(other, &queue).unwrap();
    assert_ends(&mut agent, 69, &["was replaced", "queue.rescued"]);
    assert_eq!(fs::read(&queue).unwrap(), b"another file");
    fs::rename(rescued(&state), queue).unwrap();
    assert_holds_what_was_acknowledged(&line);
}

#[test]
fn a_queue_that_is_overwritten_in_place_is_written_no_more() {
    let (line, mut agent, state) = recording(&Mosquitto::stopped(""));
    let queue = state.join("queue.redb");
    agent.terminate();
    let backup = fs::read(&queue).unwrap();
    let mut agent = line.agent.start();
    line.make(6);
    line.agent.ask("pause").ok();
    fs::write(&queue, &backup).unwrap();
    line.plc.make_parts(7, false);
    assert_ends(&mut agent, 69, &["was overwritten"]);
    assert!(line.plc.parts_echoed() == 6 && fs::read(&queue).unwrap() == backup);
}

#[test]
fn an_agent_that_cannot_save_its_queue_keeps_it_open_until_it_can() {
    let (line, mut agent, state) = recording(&Mosquitto::stopped(""));
    agent.signal(rustix::process::Signal::STOP);
    fs::remove_dir_all(&state).unwrap();
    fs::write(&state, "in the way").unwrap();
    agent.signal(rustix::process::Signal::CONT);
    agent.wait_for_log(&format!("/proc/{}/fd/", agent.id()));
    fs::remove_file(state).unwrap();
    assert_ends(&mut agent, 74, &["put back"]);
    assert_holds_what_was_acknowledged(&line);
}
