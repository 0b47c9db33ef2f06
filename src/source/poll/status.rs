//! Publishes a source's [`Health`], and logs its problems. All parts of a source share one [`Status`].

use std::sync::Mutex;
use std::time::Instant;

use jiff::{Timestamp, Unit};
use tokio::sync::watch;
use tracing::{info, warn};

use super::problems::{News, Problems, Topic};
use crate::source::{Health, Link};
use crate::system::lock;

pub struct Status<'a> {
    name: &'a str,
    health: &'a watch::Sender<Health>,
    problems: Mutex<Problems>,
}

impl<'a> Status<'a> {
    pub fn new(name: &'a str, link: &'a Link) -> Self {
        Self { name, health: &link.health, problems: Mutex::default() }
    }

    /// The source's name.
    pub fn name(&self) -> &str {
        self.name
    }

    /// Changes the figures. The problems change through [`Self::set`].
    pub fn update(&self, change: impl FnOnce(&mut Health)) {
        self.health.send_modify(change);
    }

    /// Replaces the problems of one topic.
    pub fn set(&self, topic: Topic, lines: Vec<String>) {
        let mut problems = lock(&self.problems);
        match problems.set(topic, lines, Instant::now()) {
            None => return,
            Some(News::Begun(lines)) => lines.iter().for_each(|line| warn!(source = self.name, "{line}")),
            // Having a connection again says nothing of the tags yet.
            Some(News::Recovered) if topic == Topic::Connection => {}
            Some(News::Recovered) => info!(source = self.name, "the source has recovered"),
        }
        self.update(|health| health.problems = problems.all());
    }

    /// Returns whether that is news.
    pub fn connected(&self) -> bool {
        let is_news = !self.health.borrow().connected;
        if is_news {
            self.set(Topic::Connection, Vec::new());
            self.update(|health| health.connected = true);
        }
        is_news
    }

    pub fn disconnected(&self, why: String) {
        self.set(Topic::Connection, vec![why]);
        self.update(|health| health.connected = false);
    }

    /// Counts a time at which changes may have been missed. It is given to the minute, so that a run of overflows is
    /// logged only that often.
    pub fn gap(&self, why: &str) {
        let now = Timestamp::now();
        let minute = now.round(jiff::TimestampRound::new().smallest(Unit::Minute).mode(jiff::RoundMode::Floor));
        let when = minute.unwrap_or(now).strftime("%F %H:%M UTC");
        self.set(Topic::Gap, vec![format!("changes may have been missed at {when}: {why}")]);
        self.update(|health| health.gaps += 1);
    }
}
