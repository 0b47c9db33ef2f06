//! The bytes of a message on the wire, and of a receipt.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::backlog::Backlog;
use crate::clock;
use crate::message::{Form, Message};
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
#[derive(Clone, Copy)]
pub struct Stamp<'a> {
    pub agent: &'a str,
    pub stream: Option<u64>,
    /// `reply_to` and `settled`.
    pub receipts: Option<(&'a str, u64)>,
    /// Without `redelivery_count`, the bytes are the same at every try.
    pub counts_redeliveries: bool,
}

impl<'a> Stamp<'a> {
    pub fn new(agent: &'a str, message: &Message, backlog: &Backlog) -> Self {
        let stream = backlog.streams().of(&message.route).map(|stream| stream.id);
        Self { agent, stream, receipts: None, counts_redeliveries: true }
    }
}

pub fn stream_name(id: u64) -> String {
    format!("{id:016x}")
}

/// The stream id that [`stream_name`] gives this name.
pub fn stream_id(name: &str) -> Option<u64> {
    u64::from_str_radix(name, 16).ok().filter(|&id| stream_name(id) == name)
}

/// `records` are the members of one batch.
pub fn body(records: &[&Record], is_bundle: bool, stamp: Stamp<'_>) -> Vec<u8> {
    if is_bundle { bundle(records, stamp) } else { payload(records[0], stamp) }
}

pub fn content_type(form: &Form) -> &str {
    match form {
        Form::Envelope | Form::Data => "application/json",
        Form::Template { content_type } => content_type,
    }
}

/// The envelope's fields that the body does not hold. A text goes bare, and anything else as JSON.
pub fn beside_body(record: &Record, stamp: Stamp<'_>) -> Vec<(String, String)> {
    let mut all = Vec::new();
    if record.message.form != Form::Envelope {
        fields(record, stamp, None, |name, field| all.push((name.into(), field.bare())));
    }
    all
}

/// The payload of a message that has not been queued yet.
pub fn preview(agent: &str, message: Message) -> String {
    text(&Record::new(message, 0, 0), Stamp { agent, stream: None, receipts: None, counts_redeliveries: true })
}

/// The payload, for people.
pub fn text(record: &Record, stamp: Stamp<'_>) -> String {
    String::from_utf8(payload(record, stamp)).expect("a payload is made of text")
}

fn payload(record: &Record, stamp: Stamp<'_>) -> Vec<u8> {
    if record.message.form != Form::Envelope {
        return record.message.content.clone().into();
    }
    let mut out = Vec::with_capacity(record.size() as usize + 128);
    write_envelope(record, stamp, &mut out);
    out
}

fn bundle(records: &[&Record], stamp: Stamp<'_>) -> Vec<u8> {
    let mut out = Vec::with_capacity(records.iter().map(|record| record.size() as usize + 128).sum());
    for record in records {
        out.push(if out.is_empty() { b'[' } else { b',' });
        write_envelope(record, stamp, &mut out);
    }
    out.push(b']');
    out
}

fn write_envelope(record: &Record, stamp: Stamp<'_>, out: &mut Vec<u8>) {
    let mut opening = b"{\"";
    fields(record, stamp, Some(&record.message.content), |name, field| {
        out.extend_from_slice(opening);
        opening = b",\"";
        out.extend_from_slice(name.as_bytes());
        out.extend_from_slice(b"\":");
        field.write(out);
    });
    out.push(b'}');
}

/// Each field of the envelope in its order.
fn fields(record: &Record, stamp: Stamp<'_>, data: Option<&str>, mut field: impl FnMut(&str, Field<'_>)) {
    let message = &record.message;
    field("uuid", Field::Plain(message.uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer())));
    field("agent", Field::Text(stamp.agent));
    field("notification", Field::Text(&message.notification));
    if let Some(stream) = stamp.stream {
        field("stream", Field::Plain(&stream_name(stream)));
        field("seq", Field::Number(record.seq));
    }
    field("time", Field::Plain(&clock::label(message.time)));
    if stamp.counts_redeliveries {
        field("redelivery_count", Field::Number(record.redeliveries.into()));
    }
    data.inspect(|data| field("data", Field::Json(data)));
    for (name, json) in message.fields.iter().filter(|(name, _)| stamp.receipts.is_none() || name != "reply_to") {
        field(name, Field::Json(json));
    }
    if let Some((topic, settled)) = stamp.receipts {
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

    fn bare(self) -> String {
        match self {
            Self::Text(text) | Self::Plain(text) => text.into(),
            Self::Number(number) => number.to_string(),
            Self::Json(json) => serde_json::from_str(json).unwrap_or_else(|_| json.into()),
        }
    }
}
