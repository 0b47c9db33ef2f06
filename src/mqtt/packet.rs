//! The packets that a client sends and receives, the same for both protocol versions.

use bytes::Bytes;

use super::reason::Reason;
use super::{Arrival, Refusal};
use crate::message::Qos;

pub type PacketId = u16;

/// MQTT gives a string two bytes for its length.
pub const LONGEST_STRING: usize = 65_535;

#[derive(Clone, Debug, PartialEq)]
pub struct Publish {
    pub topic: String,
    pub payload: Bytes,
    pub qos: Qos,
    pub retain: bool,
    // MQTT 3.1.1 has no place for the rest.
    pub content_type: Option<String>,
    pub response_topic: Option<String>,
    pub properties: Vec<(String, String)>,
}

impl Publish {
    pub fn new(topic: impl Into<String>, payload: impl Into<Bytes>, qos: Qos) -> Self {
        let (topic, payload) = (topic.into(), payload.into());
        Self { topic, payload, qos, retain: false, content_type: None, response_topic: None, properties: Vec::new() }
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Finds what would make a broker drop the connection.
    pub(super) fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        let refusal = |bad: BadText| Refusal::permanent(bad.to_string());
        check_topic(&self.topic).map_err(refusal)?;
        let properties = self.properties.iter().map(|(name, value)| (name.as_str(), value));
        let mut texts = properties.chain(self.content_type.iter().map(|value| ("content_type", value)));
        texts.try_for_each(|(name, value)| check_string(name, value)).map_err(refusal)?;
        if self.qos > limits.qos {
            return Err(Refusal::no_such_qos(limits.qos as u8));
        }
        if self.retain && !limits.retain {
            return Err(Refusal::permanent("the broker keeps no retained messages; remove `retain`".into()));
        }
        Ok(())
    }
}

/// Why MQTT does not allow a topic, a topic filter or another text.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadText {
    #[error("its topic is empty")]
    EmptyTopic,
    #[error("its topic holds a wildcard, `+` or `#`")]
    WildcardInTopic,
    #[error("`+` and `#` must each be a whole level of a topic filter, and `#` the last")]
    MisplacedWildcard,
    #[error("its {name} has {length} bytes, and MQTT allows {LONGEST_STRING}")]
    TooLong { name: String, length: usize },
    #[error("its {name} holds U+{:04X}, which MQTT does not allow", u32::from(*character))]
    Forbidden { name: String, character: char },
}

/// Whether a message may be published to `topic`.
fn check_topic(topic: &str) -> Result<(), BadText> {
    if topic.is_empty() {
        return Err(BadText::EmptyTopic);
    }
    if topic.contains(['+', '#']) {
        return Err(BadText::WildcardInTopic);
    }
    check_string("topic", topic)
}

/// Whether a client may subscribe to `filter`.
pub fn check_filter(filter: &str) -> Result<(), BadText> {
    if !rumqttc::valid_filter(filter) {
        return Err(BadText::MisplacedWildcard);
    }
    check_string("topic filter", filter)
}

/// Whether a topic filter, with its `+` and `#`, covers `topic`.
pub fn topic_matches(topic: &str, filter: &str) -> bool {
    let mut levels = topic.split('/');
    for wanted in filter.split('/') {
        if wanted == "#" {
            return true;
        }
        if !levels.next().is_some_and(|level| wanted == "+" || wanted == level) {
            return false;
        }
    }
    levels.next().is_none()
}

fn check_string(name: &str, text: &str) -> Result<(), BadText> {
    if text.len() > LONGEST_STRING {
        return Err(BadText::TooLong { name: name.into(), length: text.len() });
    }
    match text.chars().find(|&c| is_forbidden(c)) {
        Some(character) => Err(BadText::Forbidden { name: name.into(), character }),
        None => Ok(()),
    }
}

/// Control characters and non-characters, for which a broker may close the connection (MQTT 5, 1.5.4).
pub fn is_forbidden(c: char) -> bool {
    c.is_control() || ('\u{FDD0}'..='\u{FDEF}').contains(&c) || u32::from(c) & 0xFFFE == 0xFFFE
}

/// What the broker allows on this connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// Receive Maximum: the most exchanges that may be open on the wire.
    pub window: usize,
    pub qos: Qos,
    pub packet_size: usize,
    pub retain: bool,
    pub keep_alive: Option<u16>,
    /// For how many seconds the broker keeps the session after a connection, if not for as long as it was asked to.
    pub session_expiry: Option<u32>,
    pub subscription_ids: bool,
}

impl Limits {
    /// What holds where a CONNACK says nothing.
    pub(super) const UNSTATED: Self = Self {
        window: 65_535,
        qos: Qos::ExactlyOnce,
        packet_size: 268_435_455,
        retain: true,
        keep_alive: None,
        session_expiry: None,
        subscription_ids: true,
    };

    /// MQTT 3.1.1 cannot state limits. For its window, see [`super::Settings::max_inflight`].
    pub(super) const V311: Self = Self { subscription_ids: false, ..Self::UNSTATED };
}

/// The values are the packets' first bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::enum_variant_names, reason = "the specification's names")]
pub enum Ack {
    PubAck = 0x40,
    PubRec = 0x50,
    PubRel = 0x62,
    PubComp = 0x70,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Incoming {
    Accepted {
        session_present: bool,
        limits: Limits,
    },
    Rejected(Reason),
    Publish(Box<Arrival>),
    Ack {
        kind: Ack,
        id: PacketId,
        reason: Reason,
    },
    /// `codes` ends with one code for each filter. An UNSUBACK of MQTT 3.1.1 has none.
    SubscriptionAck {
        id: PacketId,
        codes: Vec<u8>,
        words: Option<String>,
    },
    PingResp,
    Disconnect(Reason),
}
