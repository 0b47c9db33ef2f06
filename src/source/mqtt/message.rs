//! What an interchange is made of, in a form that the notes can hold.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::document::{Interchange, Origin};
use crate::message::{Qos, new_uuid};
use crate::mqtt::Arrival;

/// The fields, in their order, are part of the queue's format.
#[derive(Serialize, Deserialize)]
pub struct Message {
    topic: String,
    duplicate: Option<bool>,
    uuid: Option<String>,
    redelivery_count: Option<i64>,
    /// When it came, since 1970.
    nanoseconds: i128,
    oversize: Option<u64>,
    pub bytes: Vec<u8>,
}

impl Message {
    /// `bytes` stand for the payload.
    pub fn new(Arrival { publish, duplicate, oversize, .. }: &Arrival, bytes: Vec<u8>, now: Timestamp) -> Self {
        Self {
            topic: publish.topic.clone(),
            duplicate: (publish.qos != Qos::AtMostOnce).then_some(*duplicate),
            uuid: publish.property("uuid").map(Into::into),
            redelivery_count: publish.property("redelivery_count").and_then(|count| count.parse().ok()),
            nanoseconds: now.as_nanosecond(),
            oversize: *oversize,
            bytes,
        }
    }

    pub fn time(&self) -> Timestamp {
        Timestamp::from_nanosecond(self.nanoseconds).unwrap_or_default()
    }

    pub fn into_interchange(self, random: &mut fastrand::Rng) -> Interchange {
        let time = self.time();
        let Self { topic, duplicate, uuid, redelivery_count, oversize, bytes, .. } = self;
        let origin = Origin::Mqtt { topic: topic.into(), duplicate, uuid: uuid.map(Into::into), redelivery_count };
        let interchange = Interchange::new(new_uuid(time, random), origin, time, bytes);
        Interchange { oversize: oversize.or(interchange.oversize), ..interchange }
    }
}
