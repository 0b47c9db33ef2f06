//! The list of a source's problems, and which changes to it are worth a line in the log.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

/// The most that are listed under one topic.
pub const MOST_PROBLEMS: usize = 20;
/// How long a gap stays among the problems. The count of gaps stays for good.
const GAP_SHOWN: Duration = Duration::from_secs(3600);
/// A problem that is back within this time, while its topic never cleared, is not logged again.
const LOGGED_FOR: Duration = Duration::from_secs(60);
const MOST_REMEMBERED: usize = 100;

/// Each part of a source lists its problems under a topic of its own. They are shown in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Connection,
    /// Changes may have been missed.
    Gap,
    Heartbeat,
    Handshakes,
    /// A subscription's changes come too late.
    Backlog,
    /// A server granted a subscription less than was asked.
    SubscriptionTerms,
    /// The same for single tags.
    ItemTerms,
    Tags,
    Events,
}

struct Listed {
    lines: Vec<String>,
    since: Instant,
    /// Earlier lines, and when each was taken off the list.
    gone: HashMap<String, Instant>,
}

/// What is to be logged after a change to the list.
#[derive(Debug, PartialEq)]
pub enum News {
    /// These problems have begun. There may be none.
    Begun(Vec<String>),
    Recovered,
}

#[derive(Default)]
pub struct Problems {
    /// Only those that have problems.
    topics: BTreeMap<Topic, Listed>,
}

impl Problems {
    /// Replaces the problems of one topic. `None` if the list stays as it was.
    pub fn set(&mut self, topic: Topic, lines: Vec<String>, now: Instant) -> Option<News> {
        let gap_is_old = self.topics.get(&Topic::Gap).is_some_and(|gap| now > gap.since + GAP_SHOWN);
        if gap_is_old {
            self.topics.remove(&Topic::Gap);
        }
        if self.topics.get(&topic).map_or(&[][..], |listed| &listed.lines) == lines {
            return gap_is_old.then(|| News::Begun(Vec::new()));
        }
        let before = self.topics.remove(&topic);
        if lines.is_empty() {
            return Some(if self.topics.is_empty() { News::Recovered } else { News::Begun(Vec::new()) });
        }
        let mut gone = HashMap::new();
        if let Some(before) = before {
            if before.gone.len() <= MOST_REMEMBERED {
                gone.extend(before.gone.into_iter().filter(|(_, at)| now < *at + LOGGED_FOR));
            }
            gone.extend(before.lines.into_iter().map(|line| (line, now)));
        }
        let is_new = |line: &&String| gone.remove(*line).is_none() && !self.lines().any(|other| other == *line);
        let begun = lines.iter().filter(is_new).cloned().collect();
        self.topics.insert(topic, Listed { lines, since: now, gone });
        Some(News::Begun(begun))
    }

    fn lines(&self) -> impl Iterator<Item = &String> {
        self.topics.values().flat_map(|listed| &listed.lines)
    }

    /// Every problem, once.
    pub fn all(&self) -> Vec<String> {
        let mut all = Vec::new();
        for line in self.lines() {
            if !all.contains(line) {
                all.push(line.clone());
            }
        }
        all
    }
}

/// The first [`MOST_PROBLEMS`] different ones, and a line that says if there are more.
pub fn shortlist(problems: impl Iterator<Item = String>) -> Vec<String> {
    let mut list = Vec::new();
    for problem in problems {
        if list.contains(&problem) {
            continue;
        } else if list.len() == MOST_PROBLEMS {
            list.push("there are more problems than these".into());
            break;
        }
        list.push(problem);
    }
    list
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(text: &str) -> Vec<String> {
        text.split_whitespace().map(String::from).collect()
    }

    fn begun(text: &str) -> Option<News> {
        Some(News::Begun(lines(text)))
    }

    #[test]
    fn a_problem_is_logged_when_it_begins_but_not_each_time_that_it_flaps() {
        let (mut problems, start) = (Problems::default(), Instant::now());
        let mut set = |text, second| problems.set(Topic::Tags, lines(text), start + Duration::from_secs(second));
        assert_eq!(set("dead", 0), begun("dead"));
        assert_eq!(set("dead", 1), None);
        assert_eq!(set("dead loose", 100), begun("loose"));
        assert_eq!([set("dead", 101), set("dead loose", 160), set("dead", 161)], [begun(""), begun(""), begun("")]);
        assert_eq!(set("dead loose", 221), begun("loose"));
        assert_eq!([set("", 222), set("", 223)], [Some(News::Recovered), None]);
        assert_eq!(set("dead", 224), begun("dead"));
    }

    #[test]
    fn topics_are_shown_in_order_with_each_line_once_and_a_gap_for_an_hour() {
        let (mut problems, start) = (Problems::default(), Instant::now());
        problems.set(Topic::Tags, lines("a b"), start);
        assert_eq!(problems.set(Topic::Handshakes, lines("b"), start), begun(""));
        problems.set(Topic::Gap, lines("gap"), start);
        assert_eq!(problems.all(), lines("gap b a"));
        assert_eq!(problems.set(Topic::Tags, Vec::new(), start + GAP_SHOWN), begun(""));
        assert_eq!(problems.set(Topic::Tags, Vec::new(), start + 2 * GAP_SHOWN), begun(""));
        assert_eq!(problems.all(), lines("b"));
    }

    #[test]
    fn an_endless_list_is_cut_short() {
        let list = shortlist((0..).map(|number| (number / 2).to_string()));
        assert_eq!(list[MOST_PROBLEMS - 1..], ["19", "there are more problems than these"]);
    }
}
