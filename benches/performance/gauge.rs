//! What a process has used, from /proc.

use std::time::{Duration, Instant};

use crate::support::{Agent, Process};

fn field(process: &Process, file: &str, name: &str) -> f64 {
    let text = std::fs::read_to_string(format!("/proc/{}/{file}", process.id())).unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    value.split_whitespace().next().unwrap().parse().unwrap()
}

pub fn megabytes(process: &Process) -> f64 {
    field(process, "status", "VmRSS:") * 1024.0 / 1e6
}

/// Less the pages of the binary and of libraries, which processes share.
pub fn own_megabytes(process: &Process) -> f64 {
    field(process, "status", "RssAnon:") * 1024.0 / 1e6
}

/// As after a boot. A binary that has just been copied is cached in large pieces, and Linux maps each whole.
pub fn uncache_binary() {
    let binary = std::fs::File::open(env!("CARGO_BIN_EXE_plantpost")).unwrap();
    binary.sync_all().unwrap();
    rustix::fs::fadvise(&binary, 0, None, rustix::fs::Advice::DontNeed).unwrap();
}

pub fn peak_megabytes(process: &Process) -> f64 {
    field(process, "status", "VmHWM:") * 1024.0 / 1e6
}

pub fn bytes_written(process: &Process) -> f64 {
    field(process, "io", "write_bytes:")
}

pub fn descriptors(process: &Process) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap().count()
}

/// User and system time of all threads, ended ones too.
pub fn cpu_seconds(process: &Process) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    let ticks = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
    ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

/// What was used while a window of time passed.
pub struct Window {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub bytes_written: f64,
    pub messages: f64,
    pub megabytes: f64,
    pub own_megabytes: f64,
}

impl Window {
    pub fn of(process: &Process, seconds: u64, messages: impl Fn() -> usize) -> Self {
        let look = || (Instant::now(), cpu_seconds(process), bytes_written(process), messages());
        let before = look();
        std::thread::sleep(Duration::from_secs(seconds));
        let after = look();
        Self {
            seconds: (after.0 - before.0).as_secs_f64(),
            cpu_seconds: after.1 - before.1,
            bytes_written: after.2 - before.2,
            messages: (after.3 - before.3) as f64,
            megabytes: megabytes(process),
            own_megabytes: own_megabytes(process),
        }
    }

    pub fn rate(&self) -> f64 {
        self.messages / self.seconds
    }

    pub fn micros_per_message(&self) -> f64 {
        self.cpu_seconds * 1e6 / self.messages
    }

    pub fn footprint(&self) -> String {
        let cpu = 100.0 * self.cpu_seconds / self.seconds;
        format!("{cpu:.1}% of a core, {:.1} MB ({:.1} its own)", self.megabytes, self.own_megabytes)
    }
}

/// How long the agent's commits have taken on average.
pub fn commit_milliseconds(agent: &Agent) -> f64 {
    let commits = &agent.status()["commits"];
    1e3 * commits["seconds"].as_f64().unwrap() / commits["count"].as_f64().unwrap()
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}
