//! Keeps a destination's `status_topic` current.

use crate::message::Qos;
use crate::mqtt::{Connection, Publish, Refusal};
use crate::sink::Condition;

pub struct Announcements {
    topic: Option<String>,
    /// On this connection.
    announced: Option<Condition>,
}

impl Announcements {
    pub fn new(topic: Option<String>) -> Self {
        Self { topic, announced: None }
    }

    fn publish(&self, word: &'static str) -> Option<Publish> {
        Some(Publish { retain: true, ..Publish::new(self.topic.as_deref()?, word, Qos::AtMostOnce) })
    }

    pub fn will(&self) -> Option<Publish> {
        self.publish("offline")
    }

    pub fn handle_up(&mut self) {
        self.announced = None;
    }

    pub fn announce(&mut self, condition: Condition, connection: &mut Connection) -> Result<(), Refusal> {
        if self.announced.replace(condition) == Some(condition) {
            return Ok(());
        }
        let word = match condition {
            Condition::Working => "online",
            Condition::Blocked => "blocked",
            Condition::Full => "full",
        };
        self.publish(word).map_or(Ok(()), |publish| connection.announce(publish))
    }
}
