//! The PUBLISH packet of a batch.

use std::fmt::Write as _;

use crate::backlog::Backlog;
use crate::message::Form;
use crate::mqtt::{self, Publish};
use crate::sink::Batch;
use crate::sink::envelope::{self, Stamp};

pub fn of(batch: &Batch, agent: &str, receipts_topic: Option<&str>, backlog: &Backlog) -> Publish {
    let (message, records) = (&batch.message, batch.records(backlog));
    let stamp = Stamp { receipts: receipts_topic.zip(batch.settled), ..Stamp::new(agent, message, backlog) };
    let mut publish = Publish {
        retain: message.route.retain,
        response_topic: stamp.receipts.map(|(topic, _)| topic.into()),
        ..Publish::new(&*message.route.topic, envelope::body(&records, batch.is_bundle, stamp), message.route.qos)
    };
    if message.form != Form::Envelope {
        publish.content_type = Some(envelope::content_type(&message.form).into());
        let fields = envelope::beside_body(records[0], stamp).into_iter();
        publish.properties = fields.map(|(name, text)| (name, property(&text))).collect();
    }
    publish
}

/// A character that MQTT forbids goes as its JSON escape.
fn property(text: &str) -> String {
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
