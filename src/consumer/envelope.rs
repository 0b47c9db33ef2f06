//! Finds the envelopes in a PUBLISH: one, a bundle, or one spread over user properties.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use uuid::Uuid;

use crate::mqtt::Publish;

/// The fields that decide what becomes of a message.
#[derive(Debug, Deserialize)]
pub struct Label {
    pub uuid: Uuid,
    stream: Option<String>,
    seq: Option<u64>,
    pub(super) reply_to: Option<String>,
    pub(super) settled: Option<u64>,
    redelivery_count: Option<Value>,
    agent: Option<IgnoredAny>,
    notification: Option<IgnoredAny>,
}

/// An agent's streams have names of 16 bytes. Each name is kept, so one that is longer than this names no stream.
const LONGEST_STREAM: usize = 256;

impl Label {
    /// A quick test that spares most other payloads a parse.
    pub fn may_be_in(publish: &Publish) -> bool {
        publish.property("seq").is_some() || str::from_utf8(&publish.payload).is_ok_and(|text| text.contains("\"seq\""))
    }

    /// The `stream` and `seq` of an EOIO message.
    pub fn place(&self) -> Option<(&str, u64)> {
        self.stream.as_deref().filter(|stream| stream.len() <= LONGEST_STREAM).zip(self.seq)
    }

    /// If the sender asks for receipts, the `seq` up to which it sends nothing again. A question tells nothing.
    pub fn settled(&self) -> Option<u64> {
        self.settled.filter(|settled| Some(*settled) < self.seq)
    }

    pub(super) fn is_redelivered(&self) -> bool {
        self.redelivery_count.as_ref().and_then(Value::as_u64) > Some(0)
    }

    /// Other senders may mean other things by `uuid`, `stream` and `seq`.
    pub fn is_from_an_agent(&self) -> bool {
        self.agent.is_some() && self.notification.is_some()
    }
}

/// Every message of `stream` up to `seq` is stored.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    pub stream: String,
    /// Of the message that was stored as `seq`. By it an agent knows whether that message is its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<Uuid>,
    pub seq: u64,
    /// The client id of a consumer that looks out for others. By it, that consumer knows its own receipts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

impl Receipt {
    /// A receipt has an envelope's `uuid`, `stream` and `seq`, but no other field, and does not begin as an envelope does.
    pub fn read(publish: &Publish) -> Option<Self> {
        let is_envelope = publish.payload.starts_with(br#"{"uuid":"#) || publish.property("uuid").is_some();
        let is_object = publish.payload.starts_with(b"{");
        (is_object && !is_envelope).then(|| serde_json::from_slice(&publish.payload).ok()).flatten()
    }
}

/// Each envelope as JSON, exactly as it was sent.
pub fn unpack(publish: &Publish) -> Result<Vec<(Label, Cow<'_, str>)>, String> {
    let payload = str::from_utf8(&publish.payload).map_err(|_| "its payload is not text")?;
    let texts = if publish.property("uuid").is_some() {
        vec![Cow::Owned(assemble(publish, payload))]
    } else if payload.trim_start().starts_with('[') {
        let bundle: Vec<&RawValue> = serde_json::from_str(payload).map_err(foreign)?;
        bundle.into_iter().map(|envelope| envelope.get().into()).collect()
    } else {
        vec![payload.trim().into()]
    };
    texts.into_iter().map(|text| Ok((serde_json::from_str(&text).map_err(foreign)?, text))).collect()
}

fn foreign(cause: serde_json::Error) -> String {
    format!("it is not an envelope ({cause})")
}

/// A JSON payload becomes `data` as it is, and any other becomes a string.
fn assemble(publish: &Publish, payload: &str) -> String {
    let field = |(name, text): &(String, String)| {
        let is_json = matches!(name.as_str(), "seq" | "settled" | "redelivery_count" | "priority" | "quality");
        (name.clone(), serde_json::from_str(text).ok().filter(|_| is_json).unwrap_or_else(|| text.as_str().into()))
    };
    let fields = publish.properties.iter().filter(|(name, _)| name != "data" && !name.starts_with("signature"));
    let fields = Value::Object(fields.map(field).collect::<Map<_, _>>()).to_string();
    let is_json = publish.content_type.as_ref().is_some_and(|kind| kind.contains("json"));
    let data = serde_json::from_str::<&RawValue>(payload).ok().filter(|_| is_json);
    let data = data.map_or_else(|| Value::from(payload).to_string(), ToString::to_string);
    format!(r#"{},"data":{data}}}"#, &fields[..fields.len() - 1])
}
