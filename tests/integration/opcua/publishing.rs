//! The source alone, with the test in the agent's place.

use std::time::Duration;

use plantpost::source::{self, Assignment, Controls, Report};
use plantpost::value::Value;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use super::peer::Server;
use super::rig::{OPEN, Rig, tags};
use crate::support::{wait_for, wait_until};

struct Listener {
    reports: mpsc::Receiver<(usize, Report)>,
    values: Vec<Value>,
    barriers: Vec<oneshot::Sender<()>>,
    ticks: usize,
}

impl Listener {
    fn listen(&mut self) -> &Self {
        while let Ok((_, report)) = self.reports.try_recv() {
            match report {
                Report::Event(event) => {
                    self.ticks += usize::from(event.polled);
                    self.values.extend(event.changes.into_iter().map(|(_, reading)| reading.value));
                }
                Report::Barrier(barrier) => self.barriers.push(barrier),
                Report::Documents(handover) => panic!("no events are subscribed to: {handover:?}"),
                Report::Offer(offer) => panic!("{offer:?}"),
            }
        }
        self
    }
}

fn start(rig: &Rig) -> (Listener, Controls, std::thread::JoinHandle<()>) {
    let mut agent = plantpost::config::load(&rig.agent.file()).ok().unwrap().settings;
    let (sender, reports) = mpsc::channel(64);
    let ((link, controls), plc) = (source::link(0, sender), agent.sources.remove(0));
    let assignment = Assignment { name: "plc".into(), settings: plc.settings, demand: plc.demand, link };
    let thread = std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let mut tasks = tokio::task::JoinSet::new();
            source::start(vec![assignment], &agent.state_dir, &mut tasks);
            tasks.join_all().await;
        });
    });
    (Listener { reports, values: Vec::new(), barriers: Vec::new(), ticks: 0 }, controls, thread)
}

#[test]
fn messages_are_acknowledged_after_their_commit_and_a_full_queue_leaves_changes_with_the_server() {
    let server = Server::with(&["count", "alive"]);
    let lines = format!("{OPEN}\nheartbeat = {{ tag = \"alive\", every = \"20ms\" }}");
    let rig = Rig::new(server.port, &lines, &tags(&["count", "alive"]));
    rig.agent.edit("plc.*", "count");
    let (mut listener, controls, thread) = start(&rig);
    for count in 0..6 {
        server.set("count", count);
        wait_until("a barrier", || listener.listen().barriers.len() == count + 1);
    }
    assert_eq!(server.fact("unacknowledged"), 6);
    listener.barriers.drain(..4).for_each(|barrier| barrier.send(()).unwrap());
    server.wait_for_fact("unacknowledged", 2);
    wait_until("ticks for `each_poll`", || listener.listen().ticks > 1);

    controls.accepting.send(false).unwrap();
    wait_until("a pause", || (listener.listen(), server.fact("publishing")).1 == false);
    let heartbeat = || server.order(json!(["get", "alive"]));
    let stopped_at = wait_for("the heartbeat to stop", || {
        let before = heartbeat();
        std::thread::sleep(Duration::from_millis(200));
        Some(heartbeat()).filter(|after| *after == before)
    });
    server.order(json!(["count", "count", 6, 20, 0.03]));
    assert_eq!((listener.listen().values.len(), heartbeat()), (6, stopped_at.clone()));

    controls.accepting.send(true).unwrap();
    wait_until("the changes and the heartbeat", || listener.listen().values.len() == 21 && heartbeat() != stopped_at);
    assert_eq!(listener.values, Vec::from_iter((0..=20).map(Value::Int)));
    drop(controls);
    thread.join().unwrap();
    assert_eq!(server.fact("sessions"), 0);
}
