//! The bytes of a message on the wire, and of a receipt.

use std::fmt::Write as _;

use serde::{Deserialize, Serialize};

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
        fields(first, delivery, None, |name, json| publish.properties.push((name.into(), property(json))));
    }
    if let Some(signer) = &to.signer {
        signer.sign(&mut publish);
    }
    publish
}

/// The payload of a message that has not been queued yet.
pub fn preview(agent: &str, message: Message) -> String {
    payload(&Record::new(message, 0, 0), Delivery { agent, ..Delivery::default() })
}

pub fn payload(record: &Record, delivery: Delivery<'_>) -> String {
    if record.message.form != Form::Envelope {
        return record.message.content.clone();
    }
    let mut out = String::with_capacity(record.size() as usize + 128);
    write_envelope(record, delivery, &mut out);
    out
}

fn bundle(records: &[&Record], delivery: Delivery<'_>) -> String {
    let mut out = String::with_capacity(records.iter().map(|record| record.size() as usize + 128).sum());
    for record in records {
        out.push(if out.is_empty() { '[' } else { ',' });
        write_envelope(record, delivery, &mut out);
    }
    out + "]"
}

fn write_envelope(record: &Record, delivery: Delivery<'_>, out: &mut String) {
    let mut opening = "{\"";
    fields(record, delivery, Some(&record.message.content), |name, json| {
        out.extend([std::mem::replace(&mut opening, ",\""), name, "\":", json]);
    });
    out.push('}');
}

/// Each field of the envelope in its order, with its value as JSON.
fn fields(record: &Record, delivery: Delivery<'_>, data: Option<&str>, mut field: impl FnMut(&str, &str)) {
    let message = &record.message;
    let mut json = Vec::with_capacity(64);
    let mut value = |field: &mut dyn FnMut(&str, &str), name: &str, value: Scalar<'_>| {
        json.clear();
        _ = serde_json::to_writer(&mut json, &value);
        field(name, str::from_utf8(&json).unwrap_or("null"));
    };
    value(&mut field, "uuid", Scalar::Uuid(message.uuid));
    value(&mut field, "agent", Scalar::Text(delivery.agent));
    value(&mut field, "notification", Scalar::Text(&message.notification));
    if let Some(stream) = delivery.stream {
        value(&mut field, "stream", Scalar::Text(&stream_name(stream)));
        value(&mut field, "seq", Scalar::Number(record.seq));
    }
    value(&mut field, "time", Scalar::Text(&clock::label(message.time)));
    value(&mut field, "redelivery_count", Scalar::Number(record.redeliveries.into()));
    data.inspect(|data| field("data", data));
    for (name, json) in message.fields.iter().filter(|(name, _)| delivery.receipts.is_none() || name != "reply_to") {
        field(name, json);
    }
    if let Some((topic, settled)) = delivery.receipts {
        value(&mut field, "reply_to", Scalar::Text(topic));
        value(&mut field, "settled", Scalar::Number(settled));
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Scalar<'a> {
    Text(&'a str),
    Number(u64),
    Uuid(uuid::Uuid),
}

/// A text goes bare and anything else as JSON. A character that MQTT forbids goes as its JSON escape.
fn property(json: &str) -> String {
    let text = serde_json::from_str::<String>(json).unwrap_or_else(|_| json.into());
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
