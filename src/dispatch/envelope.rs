//! The bytes of a message on the wire, and of a receipt.

use std::fmt::Write as _;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Destination;
use super::outlet::Cargo;
use crate::clock;
use crate::message::{Form, Message};
use crate::mqtt::{self, Publish};
use crate::queue::Record;

/// The consumer has stored every message of `stream` up to `seq`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub stream: String,
    pub seq: u64,
    /// Of the message that it has stored as `seq`.
    #[serde(default)]
    uuid: serde_json::Value,
}

impl Receipt {
    /// A consumer need not give one, and an older one may use the field for something else.
    pub fn uuid(&self) -> Option<Uuid> {
        self.uuid.as_str()?.parse().ok()
    }
}

/// What delivery adds to a message.
#[derive(Clone, Copy, Default)]
pub struct Delivery<'a> {
    pub agent: &'a str,
    pub stream: Option<u64>,
    /// `reply_to` and `settled`.
    pub receipts: Option<(&'a str, u64)>,
}

pub fn stream_name(id: u64) -> String {
    format!("{id:016x}")
}

/// `records` are the members of `cargo`.
pub fn publish(agent: &str, to: &Destination, stream: Option<u64>, cargo: &Cargo, records: &[&Record]) -> Publish {
    let receipts = to.receipts.as_ref().map(|receipts| receipts.topic.as_str()).zip(cargo.settled);
    let delivery = Delivery { agent, stream, receipts };
    let (first, message) = (records[0], &records[0].message);
    let payload = if cargo.bundled { bundle(records, delivery) } else { payload(first, delivery) };
    let mut publish = Publish {
        retain: message.route.retain,
        response_topic: receipts.map(|(topic, _)| topic.into()),
        ..Publish::new(&*message.route.topic, payload, message.route.qos)
    };
    publish.content_type = match &message.form {
        Form::Envelope => None,
        Form::Data => Some("application/json".into()),
        Form::Template { content_type } => Some(content_type.to_string()),
    };
    if message.form != Form::Envelope {
        fields(first, delivery, None, |name, field| publish.properties.push((name.into(), field.property())));
    }
    if let Some(signer) = &to.signer {
        signer.sign(&mut publish);
    }
    publish
}

/// The payload of a message that has not been queued yet.
pub fn preview(agent: &str, message: Message) -> String {
    text(&Record::new(message, 0, 0), Delivery { agent, ..Delivery::default() })
}

/// The payload, for people.
pub fn text(record: &Record, delivery: Delivery<'_>) -> String {
    String::from_utf8(payload(record, delivery)).expect("a payload is made of text")
}

fn payload(record: &Record, delivery: Delivery<'_>) -> Vec<u8> {
    if record.message.form != Form::Envelope {
        return record.message.content.clone().into();
    }
    let mut out = Vec::with_capacity(record.size() as usize + 128);
    write_envelope(record, delivery, &mut out);
    out
}

fn bundle(records: &[&Record], delivery: Delivery<'_>) -> Vec<u8> {
    let mut out = Vec::with_capacity(records.iter().map(|record| record.size() as usize + 128).sum());
    for record in records {
        out.push(if out.is_empty() { b'[' } else { b',' });
        write_envelope(record, delivery, &mut out);
    }
    out.push(b']');
    out
}

fn write_envelope(record: &Record, delivery: Delivery<'_>, out: &mut Vec<u8>) {
    let mut opening = b"{\"";
    fields(record, delivery, Some(&record.message.content), |name, field| {
        out.extend_from_slice(opening);
        opening = b",\"";
        out.extend_from_slice(name.as_bytes());
        out.extend_from_slice(b"\":");
        field.write(out);
    });
    out.push(b'}');
}

/// Each field of the envelope in its order.
fn fields(record: &Record, delivery: Delivery<'_>, data: Option<&str>, mut field: impl FnMut(&str, Field<'_>)) {
    let message = &record.message;
    field("uuid", Field::Plain(message.uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer())));
    field("agent", Field::Text(delivery.agent));
    field("notification", Field::Text(&message.notification));
    if let Some(stream) = delivery.stream {
        field("stream", Field::Plain(&stream_name(stream)));
        field("seq", Field::Number(record.seq));
    }
    field("time", Field::Plain(&clock::label(message.time)));
    field("redelivery_count", Field::Number(record.redeliveries.into()));
    data.inspect(|data| field("data", Field::Json(data)));
    for (name, json) in message.fields.iter().filter(|(name, _)| delivery.receipts.is_none() || name != "reply_to") {
        field(name, Field::Json(json));
    }
    if let Some((topic, settled)) = delivery.receipts {
        field("reply_to", Field::Text(topic));
        field("settled", Field::Number(settled));
    }
}

#[derive(Clone, Copy)]
enum Field<'a> {
    Text(&'a str),
    /// Text in which nothing needs an escape.
    Plain(&'a str),
    Number(u64),
    Json(&'a str),
}

impl Field<'_> {
    fn write(self, out: &mut Vec<u8>) {
        match self {
            Self::Text(text) => _ = serde_json::to_writer(out, text),
            Self::Plain(text) => [b"\"", text.as_bytes(), b"\""].iter().for_each(|part| out.extend_from_slice(part)),
            Self::Number(number) => _ = serde_json::to_writer(out, &number),
            Self::Json(json) => out.extend_from_slice(json.as_bytes()),
        }
    }

    /// A text goes bare and anything else as JSON. A character that MQTT forbids goes as its JSON escape.
    fn property(self) -> String {
        let text = match self {
            Self::Text(text) | Self::Plain(text) => text.into(),
            Self::Number(number) => number.to_string(),
            Self::Json(json) => serde_json::from_str(json).unwrap_or_else(|_| json.into()),
        };
        let mut out = String::with_capacity(text.len());
        for c in text.chars() {
            if mqtt::is_forbidden(c) {
                c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| _ = write!(out, "\\u{unit:04x}"));
            } else {
                out.push(c);
            }
        }
        out
    }
}
