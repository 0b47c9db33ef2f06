//! Remembers the last event of each active alarm, so that it is taken once. No I/O.
//!
//! On each new subscription the server is asked to send its active alarms again (OPC 10000-9, 4.5). Such an
//! event has the id that it had the first time. The ids are kept as the source's notes, which are committed
//! together with the events.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use crate::document::Note;

/// What an event tells of its condition.
pub struct Alarm {
    /// The same in every event of one condition.
    pub identity: String,
    pub event_id: Vec<u8>,
    pub time: Option<Timestamp>,
    /// The server would send it again.
    pub retained: bool,
}

#[derive(Default)]
pub struct Alarms {
    /// By the note's key, which is the name of the events and the alarm's identity.
    last_event: HashMap<String, Vec<u8>>,
    /// By the name of the events.
    refreshes: HashMap<String, Refresh>,
}

struct Refresh {
    /// The keys that it has not shown yet.
    unconfirmed: HashSet<String>,
    /// The time of each alarm's newest event since it began. New events may overtake those that are sent again.
    newest: HashMap<String, Option<Timestamp>>,
}

fn key(events: &str, identity: &str) -> String {
    format!("{events}\n{identity}")
}

impl Alarms {
    pub fn from_notes(notes: Vec<(String, Vec<u8>)>) -> Self {
        Self { last_event: notes.into_iter().collect(), refreshes: HashMap::new() }
    }

    /// The note to commit with the event. `None` if the event has been taken before.
    pub fn take(&mut self, events: &str, alarm: Alarm) -> Option<Note> {
        let key = key(events, &alarm.identity);
        if let Some(refresh) = self.refreshes.get_mut(events) {
            refresh.unconfirmed.remove(&key);
            let newest = refresh.newest.entry(key.clone()).or_default();
            if alarm.time < *newest {
                return None;
            }
            *newest = alarm.time;
        }
        let previous = if alarm.retained {
            self.last_event.insert(key.clone(), alarm.event_id.clone())
        } else {
            self.last_event.remove(&key)
        };
        (previous.as_ref() != Some(&alarm.event_id)).then(|| (key, alarm.retained.then_some(alarm.event_id)))
    }

    pub fn begin_refresh(&mut self, events: &str) {
        let start = key(events, "");
        let unconfirmed = self.last_event.keys().filter(|key| key.starts_with(&start)).cloned().collect();
        self.refreshes.insert(events.into(), Refresh { unconfirmed, newest: HashMap::new() });
    }

    /// Events were dropped, so a refresh that is under way does not show which alarms have ended.
    pub fn cancel_refresh(&mut self, events: &str) {
        self.refreshes.remove(events);
    }

    /// Forgets the alarms that ended unseen.
    pub fn end_refresh(&mut self, events: &str) -> Vec<Note> {
        let ended = self.refreshes.remove(events).map(|refresh| refresh.unconfirmed).unwrap_or_default();
        self.last_event.retain(|key, _| !ended.contains(key));
        ended.into_iter().map(|key| (key, None)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn alarm(identity: &str, event_id: u8, retained: bool) -> Alarm {
        Alarm {
            identity: identity.into(),
            event_id: vec![event_id],
            time: Timestamp::from_second(event_id.into()).ok(),
            retained,
        }
    }

    #[test]
    fn an_alarm_that_ends_during_a_refresh_is_not_raised_again_by_it() {
        let mut alarms = Alarms::default();
        alarms.begin_refresh("a");
        assert!(alarms.take("a", alarm("oil", 2, false)).is_some());
        assert_eq!(alarms.take("a", alarm("oil", 1, true)), None);
    }

    #[test]
    fn an_alarm_is_forgotten_when_it_ends_or_a_whole_refresh_lacks_it() {
        let mut alarms = Alarms::default();
        for (events, identity) in [("a", "oil"), ("a", "air"), ("a", "guard"), ("b", "oil")] {
            alarms.take(events, alarm(identity, 1, true)).unwrap();
        }
        assert_eq!(alarms.take("a", alarm("guard", 2, false)), Some(("a\nguard".into(), None)));

        alarms.begin_refresh("a");
        alarms.cancel_refresh("a");
        assert_eq!(alarms.end_refresh("a"), []);

        alarms.begin_refresh("a");
        assert_eq!(alarms.take("a", alarm("air", 1, true)), None);
        assert_eq!(alarms.end_refresh("a"), [("a\noil".into(), None)]);
        assert_eq!(alarms.last_event.len(), 2);
    }
}
