//! Live values and messages for `plantpost tap`. A reader that falls behind misses some, and delays nothing.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;

use crate::catalog::{Catalog, SourceIndex, TagId};
use crate::clock;
use crate::event::Event;
use crate::message::Message;
use crate::notification::full_name;
use crate::sink::envelope;
use crate::value::{Quality, Reading};

const BUFFERED: usize = 256;

/// One line of a tap.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Tapped {
    Value { time: String, tag: String, value: serde_json::Value, quality: Option<String> },
    Message { time: String, notification: Arc<str>, destination: Arc<str>, topic: Arc<str>, payload: String },
    Skipped { count: u64 },
    Refused { reason: String },
}

/// What is tapped, left as it is until a reader wants it.
#[derive(Debug)]
pub enum Sample {
    Event(Arc<Catalog>, SourceIndex, Event),
    Message(Arc<str>, Message),
}

/// A sample for all readers. The first of them encodes it.
pub struct Shared {
    pub sample: Sample,
    pub encoded: OnceLock<Option<Vec<u8>>>,
}

#[derive(Clone, Default)]
pub struct Tap(Option<broadcast::Sender<Arc<Shared>>>);

impl Tap {
    pub fn subscribe(&mut self) -> broadcast::Receiver<Arc<Shared>> {
        self.0.get_or_insert_with(|| broadcast::Sender::new(BUFFERED)).subscribe()
    }

    pub fn event(&self, catalog: &Arc<Catalog>, source: SourceIndex, event: &Event) {
        if !event.changes.is_empty() {
            self.send(|| Sample::Event(catalog.clone(), source, event.clone()));
        }
    }

    pub fn message(&self, agent: &Arc<str>, message: &Message) {
        self.send(|| Sample::Message(agent.clone(), message.clone()));
    }

    fn send(&self, sample: impl FnOnce() -> Sample) {
        if let Some(sender) = self.0.as_ref().filter(|sender| sender.receiver_count() > 0) {
            _ = sender.send(Arc::new(Shared { sample: sample(), encoded: OnceLock::new() }));
        }
    }
}

impl Sample {
    pub fn lines(&self) -> Vec<Tapped> {
        match self {
            Self::Event(catalog, source, event) => {
                let line = |(tag, reading): &(_, Reading)| {
                    value(catalog, TagId { source: *source, tag: *tag }, reading, event.time)
                };
                event.changes.iter().map(line).collect()
            }
            Self::Message(agent, message) => vec![Tapped::Message {
                time: clock::label(message.time),
                notification: message.notification.clone(),
                destination: message.route.destination.clone(),
                topic: message.route.topic.clone(),
                payload: envelope::preview(agent, message.clone()),
            }],
        }
    }
}

fn value(catalog: &Catalog, tag: TagId, reading: &Reading, time: jiff::Timestamp) -> Tapped {
    Tapped::Value {
        time: clock::label(reading.time.unwrap_or(time)),
        tag: full_name(catalog, tag),
        value: reading.value.to_json_value(),
        quality: (reading.quality != Quality::Good).then(|| reading.quality.name().into()),
    }
}
