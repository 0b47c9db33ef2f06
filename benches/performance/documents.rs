//! Documents from a folder into the queue, at a usual size and ten times that. No broker listens.

use std::fmt::Write as _;
use std::time::{Duration, Instant};

use crate::gauge::{megabytes, peak_megabytes};
use crate::report;
use crate::support::{Agent, Process};

const SIZES: [usize; 2] = [100_000, 1_000_000];
const COMPLETED: usize = 20_000;
const PATIENCE: Duration = Duration::from_secs(300);

pub const FOLDER: &str = "
    [destinations.nowhere]\nurl = 'mqtt://127.0.0.1:1'
    [sources.bench]\ntype = 'folder'\npath = 'in'\nsettle = '10ms'";

const JOIN: &str = "
    document_type = 'file.stem'
    [notifications.pressed]\ndocuments = 'bench.pressed'\nactivation = 'doc.serial'\noutputs = ['doc.torque']
    [notifications.tested]\ndocuments = 'bench.tested'\nactivation = 'doc.serial'\noutputs = ['doc.verdict']
    [notifications.record]\njoin.all = ['pressed', 'tested']\neoio = true\nsend.nowhere.topic = 'plant/record'";

pub fn rows() {
    let [usual, large] = SIZES.map(|count| {
        let (agent, running) =
            start("[notifications.tested]\ndocuments = 'bench'\neoio = true\nsend.nowhere.topic = 'plant/tested'");
        let seconds = take(&agent, "tested", 0..count, [count, count, 0]);
        format!("{:.0} rows/s, at most {:.1} MB", count as f64 / seconds, peak_megabytes(&running))
    });
    report("A CSV file of 1 million rows into the queue", large, format!("{usual} with 100,000"));
}

pub fn joins() {
    let [usual, large] = SIZES.map(|count| {
        let (agent, mut running) = start(JOIN);
        let storing = take(&agent, "pressed", 0..count, [count, 0, count]);
        let stored = format!("{:.0} parts/s, at most {:.1} MB", count as f64 / storing, peak_megabytes(&running));
        running.terminate();
        let running = agent.start();
        let resting = format!("{:.1} MB", megabytes(&running));
        let spread = (0..count).step_by(count / COMPLETED);
        let joining = take(&agent, "tested", spread, [COMPLETED, COMPLETED, count - COMPLETED]);
        [stored, resting, format!("{:.0} joins/s, {:.1} MB", COMPLETED as f64 / joining, megabytes(&running))]
    });
    let steps = ["storing them", "memory after a restart", "completing 20,000"];
    for ((step, large), usual) in steps.into_iter().zip(large).zip(usual) {
        report(&format!("A join with 1 million waiting parts: {step}"), large, format!("{usual} with 100,000"));
    }
}

fn start(rest: &str) -> (Agent, Process) {
    let agent = Agent::new(&format!("{FOLDER}\n{rest}"));
    std::fs::create_dir(agent.folder().join("in")).unwrap();
    let running = agent.start();
    (agent, running)
}

/// With a row for each serial number.
pub fn drop_file(agent: &Agent, stem: &str, serials: impl Iterator<Item = usize>) {
    let mut text = String::from("serial,station,torque,verdict\n");
    serials.for_each(|serial| writeln!(text, "S{serial:08},B7,4.{},pass", serial % 100).unwrap());
    let draft = agent.folder().join("draft");
    std::fs::write(&draft, text).unwrap();
    std::fs::rename(draft, agent.folder().join(format!("in/{stem}.csv"))).unwrap();
}

/// Drops a file. Returns the seconds until the documents taken since the start, the main queue and the waiting
/// queue have exactly the `expected` counts.
fn take(agent: &Agent, stem: &str, serials: impl Iterator<Item = usize>, expected: [usize; 3]) -> f64 {
    drop_file(agent, stem, serials);
    let started = Instant::now();
    loop {
        let status = agent.status();
        let queues = &status["queues"];
        let counts = [&status["sources"][0]["documents"]["taken"], &queues["main"], &queues["waiting"]];
        if counts.into_iter().zip(expected).all(|(count, expected)| *count == expected) {
            return started.elapsed().as_secs_f64();
        }
        assert!(queues["suspended"] == 0 && started.elapsed() < PATIENCE, "expected {expected:?}: {status}");
        std::thread::sleep((started.elapsed() / 50).max(Duration::from_millis(10)));
    }
}
