//! Twenty minutes of one agent under load, among faults, to show that nothing grows.

use std::time::Duration;

use rustix::process::Signal;

use crate::bare::Subscriber;
use crate::gauge::{descriptors, megabytes};
use crate::plc::Plc;
use crate::report;
use crate::support::{Agent, Link, Mosquitto};

const ROUNDS: u32 = 40;
/// Six of these make a round.
const PAUSE: Duration = Duration::from_secs(5);

pub fn soak() {
    let (mut broker, plc) = (Mosquitto::start(), Plc::start());
    let (to_broker, to_plc, subscriber) = (Link::to(broker.port), Link::to(plc.port), Subscriber::start(&broker));
    let source = plc.source("10ms").replace(&plc.port.to_string(), &to_plc.port.to_string());
    let agent = Agent::new(&format!(
        "[agent]\njournal = '10s'\n{source}tags.n = {{ address = 'holding:0', type = 'u32' }}
        [destinations.mes]\nurl = 'mqtt://127.0.0.1:{}'\nkeep_alive = '2s'
        [notifications.part]\ntrigger = 'while_true'\ncondition = 'n > 0'\neoio = true\nretry_interval = '1s'\nsend.mes.topic = 'plant/part'
        [notifications.level]\noutputs = ['n']\nresend_failed = '5s'\nsend.mes.topic = 'other/level'",
        to_broker.port
    ));
    let (running, file) = (agent.start(), agent.folder().join("line.state/queue.redb"));
    let mut samples = Vec::new();
    for _ in 0..ROUNDS {
        let faults: [&dyn Fn(&mut Mosquitto); 6] = [
            &|_| to_broker.cut(),
            &|_| to_plc.cut(),
            &|broker| broker.deny(&["plant/part", "other/level"]),
            &|_| to_broker.silence(),
            &|_| running.signal(Signal::HUP),
            &|_| drop(agent.list("journal")),
        ];
        for fault in faults {
            fault(&mut broker);
            std::thread::sleep(PAUSE);
            [&to_broker, &to_plc].into_iter().for_each(Link::mend);
            broker.deny(&[]);
        }
        samples.push([megabytes(&running), file.metadata().unwrap().len() as f64 / 1e6, descriptors(&running) as f64]);
    }
    plc.stand_still();
    agent.wait_for_status("the drain", |status| status["queues"]["main"] == 0 && status["queues"]["failed"] == 0);
    let seen = subscriber.seen();
    assert!(seen.is_sorted_by(|a, b| a.0 < b.0), "a message is repeated or out of order");
    let last = agent.list("journal").iter().filter_map(|message| message["seq"].as_u64()).max();
    assert_eq!(last, Some(seen.len() as u64), "a message is lost");
    for (column, what) in ["memory, MB", "queue file, MB", "descriptors"].into_iter().enumerate() {
        let peaks =
            samples.chunks(samples.len() / 4).map(|quarter| quarter.iter().map(|it| it[column]).fold(0.0, f64::max));
        let peaks: Vec<String> = peaks.map(|peak| format!("{peak:.1}")).collect();
        report(
            &format!("Soak: {what}, peak of each 5 minutes"),
            peaks.join(", "),
            format!("{} EOIO messages", seen.len()),
        );
    }
}
