//! Finds the envelopes in a PUBLISH: one, a bundle, or one spread over user properties.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use uuid::Uuid;

use crate::mqtt::Publish;

/// The fields that decide what becomes of a message.
#[derive(Debug, Deserialize)]
pub struct Label {
    pub uuid: Uuid,
    pub stream: Option<String>,
    pub seq: Option<u64>,
    pub reply_to: Option<String>,
    pub settled: Option<u64>,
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

/// A receipt has an envelope's `uuid`, `stream` and `seq`, but no other field, and does not begin as an envelope does.
pub fn is_receipt(publish: &Publish) -> bool {
    !publish.payload.starts_with(br#"{"uuid":"#)
        && publish.property("uuid").is_none()
        && serde_json::from_slice::<Receipt>(&publish.payload).is_ok()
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
