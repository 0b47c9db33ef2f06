//! How operators see a record that is no message yet.

use std::sync::Arc;

use base64::Engine as _;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::document::{SetAside, Stage};
use crate::queue::PendingDocument;

/// What `queue list` and `queue show` add for a record that is no message.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Particulars {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Arc<str>>,
    /// The file's name, the topic or the event's name. For a part, the notification that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interchange_id: Option<Uuid>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub document: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub activation: Option<String>,
    /// In place of `payload`, for bytes that are not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payload_base64: Option<String>,
}

impl Particulars {
    /// The particulars of a record, and its payload if that is wanted and is text.
    pub fn of(owner: &Arc<str>, document: &PendingDocument, with_payload: bool) -> (Particulars, Option<String>) {
        match document {
            PendingDocument::SetAside(SetAside { interchange, failure, .. }) => {
                let bytes = with_payload.then_some(&interchange.bytes);
                let text = bytes.and_then(|bytes| str::from_utf8(bytes).ok()).map(String::from);
                let particulars = Particulars {
                    source: Some(owner.clone()),
                    origin: Some(interchange.origin.name().clone()),
                    interchange_id: Some(interchange.id),
                    stage: Some(failure.stage),
                    document: failure.position.map(|at| at.document).filter(|document| *document > 0),
                    line: failure.position.map(|at| at.line),
                    payload_base64: bytes
                        .filter(|_| text.is_none())
                        .map(|bytes| base64::prelude::BASE64_STANDARD.encode(bytes)),
                    ..Particulars::default()
                };
                (particulars, text)
            }
            PendingDocument::Part { part, .. } => {
                let activation = Some(part.activation.clone()).filter(|text| !text.is_empty());
                let payload = format!(r#"{{"activation":{},"data":{}}}"#, serde_json::json!(activation), part.data);
                (
                    Particulars { origin: Some(part.notification.clone()), activation, ..Particulars::default() },
                    with_payload.then_some(payload),
                )
            }
            PendingDocument::Batch(..) => (Particulars::default(), None),
        }
    }
}
