//! What the demonstration shows: a panel that is redrawn on a terminal, and plain lines anywhere else.

use std::io::{self, IsTerminal as _, Write as _};
use std::time::{Duration, Instant};

use super::tally::{Faults, LATEST};

/// The panel's lines, and those of the story above it.
const HEIGHT: u16 = 20;
const BAR: u32 = 24;

const BOLD: &str = "1";
const DIM: &str = "2";
const RED: &str = "1;31";
const GREEN: &str = "1;32";
const YELLOW: &str = "1;33";

pub(super) struct Scene {
    pub order: u32,
    pub made: u32,
    /// Parts that the agent has acknowledged and the subscriber has not seen.
    pub waiting: u32,
    pub received: u32,
    pub requests: u64,
    pub temperature: f64,
    pub from_oven: u64,
    pub messages: u64,
    /// Its process id, while it runs.
    pub agent: Option<u32>,
    pub kills: u32,
    pub broker_up: bool,
    pub faults: Faults,
    pub latest: Vec<String>,
}

pub(super) struct View {
    live: bool,
    colour: bool,
    start: Instant,
    next: Instant,
    /// How many lines of panel are on the screen.
    drawn: usize,
    /// How many messages had arrived when the last was printed.
    sampled: u64,
}

impl View {
    pub fn new() -> Self {
        let is_tall = rustix::termios::tcgetwinsize(io::stdout()).is_ok_and(|size| size.ws_row >= HEIGHT);
        let live = io::stdout().is_terminal() && is_tall && std::env::var("TERM").is_ok_and(|term| term != "dumb");
        let (colour, now) = (live && std::env::var_os("NO_COLOR").is_none(), Instant::now());
        Self { live, colour, start: now, next: now, drawn: 0, sampled: 0 }
    }

    pub fn announce(&mut self, step: &str) -> io::Result<()> {
        let line = format!("{} {}", self.clock(), self.paint(BOLD, step));
        self.next = Instant::now() + Duration::from_millis(if self.live { 0 } else { 500 });
        self.replace_panel(&[line], false)
    }

    pub fn show(&mut self, scene: &Scene) -> io::Result<()> {
        if Instant::now() < self.next {
            return Ok(());
        }
        self.next = Instant::now() + Duration::from_millis(if self.live { 100 } else { 2_000 });
        let lines = if self.live { self.panel(scene) } else { self.progress(scene) };
        self.replace_panel(&lines, self.live)
    }

    pub fn summarise(&mut self, scene: &Scene) -> io::Result<()> {
        let Scene { made, received, requests, from_oven, messages, kills, .. } = scene;
        let verdict = match scene.faults == Faults::default() {
            true => self.paint(GREEN, "Every message arrived exactly once, in order."),
            false => self.paint(RED, "FAILED: not every message arrived exactly once, in order."),
        };
        let lines = [
            String::new(),
            format!("  Survived    a broker outage, and kill -9 {kills} times"),
            format!("  Modbus      {made} parts made, {received} received, in {requests} requests"),
            format!("  OPC UA      {from_oven} oven temperatures received"),
            format!("  Subscriber  {messages} messages: {}", self.faults(scene.faults)),
            String::new(),
            format!("  {verdict}"),
        ];
        self.replace_panel(&lines, false)
    }

    fn panel(&self, scene: &Scene) -> Vec<String> {
        let Scene { order, made, waiting, received, requests, temperature, from_oven, .. } = *scene;
        let agent = match scene.agent {
            Some(id) => format!("{}, process {id}", self.paint(GREEN, "running")),
            None => self.paint(RED, "killed"),
        };
        let broker = if scene.broker_up { self.paint(GREEN, "reachable") } else { self.paint(RED, "unreachable") };
        let mut lines = vec![
            String::new(),
            format!("  Station     {} {made:>5} parts made, {requests} Modbus requests", self.bar(BOLD, made, order)),
            format!("  Queue       {} {waiting:>5} parts waiting", self.bar(YELLOW, waiting, order)),
            format!("  Subscriber  {} {received:>5} parts received", self.bar(GREEN, received, order)),
            format!("  Oven        {temperature:.1} °C over OPC UA, {from_oven} changes received"),
            format!("  Agent       {agent}"),
            format!("  Broker      {broker}"),
            String::new(),
            format!("  {}", self.faults(scene.faults)),
            String::new(),
            self.paint(DIM, "   seq topic      data"),
        ];
        let latest = scene.latest.iter().map(|message| self.paint(DIM, &format!("  {message}")));
        lines.extend(latest.chain(std::iter::repeat(String::new())).take(LATEST));
        lines
    }

    fn progress(&mut self, scene: &Scene) -> Vec<String> {
        let Scene { made, waiting, received, .. } = scene;
        let counts = format!("parts made {made}, waiting {waiting}, received {received}");
        let mut lines = vec![format!("{}   {counts}; {}", self.clock(), self.faults(scene.faults))];
        if std::mem::replace(&mut self.sampled, scene.messages) < scene.messages {
            lines.extend(scene.latest.last().map(|message| format!("{:10}seq {}", "", message.trim_start())));
        }
        lines
    }

    fn faults(&self, Faults { lost, repeated, reordered, wrong }: Faults) -> String {
        let counts = [("lost", lost), ("repeated", repeated), ("reordered", reordered), ("wrong data", wrong)];
        let count = |(name, count)| self.paint(if count == 0 { GREEN } else { RED }, &format!("{name} {count}"));
        counts.map(count).join(", ")
    }

    fn bar(&self, style: &str, count: u32, whole: u32) -> String {
        let filled = (count * BAR).div_ceil(whole).min(BAR) as usize;
        self.paint(style, &"█".repeat(filled)) + &self.paint(DIM, &"·".repeat(BAR as usize - filled))
    }

    fn clock(&self) -> String {
        self.paint(DIM, &format!("{:>5.1} s", self.start.elapsed().as_secs_f64()))
    }

    fn paint(&self, style: &str, text: &str) -> String {
        if self.colour { format!("\x1b[{style}m{text}\x1b[0m") } else { text.to_owned() }
    }

    /// A panel's lines do not wrap, so that the cursor can be moved back over them.
    fn replace_panel(&mut self, lines: &[String], is_panel: bool) -> io::Result<()> {
        let back = if self.drawn > 0 { format!("\x1b[{}F", self.drawn) } else { String::new() };
        let text = match (self.live, is_panel) {
            (true, true) => format!("{back}\x1b[?7l{}\x1b[K\n\x1b[?7h", lines.join("\x1b[K\n")),
            (true, false) => format!("{back}\x1b[J{}\n", lines.join("\n")),
            (false, _) => lines.join("\n") + "\n",
        };
        self.drawn = if is_panel { lines.len() } else { 0 };
        let mut out = io::stdout().lock();
        out.write_all(text.as_bytes())?;
        out.flush()
    }
}
