//! Reason codes (MQTT 5, section 2.4) in words, and what can be done about a refusal.

use std::fmt;

pub const NO_SUBSCRIBERS: u8 = 0x10;
pub const PACKET_ID_IN_USE: u8 = 0x91;
pub const SHUTTING_DOWN: u8 = 0x8B;
pub const SESSION_TAKEN_OVER: u8 = 0x8E;
const PACKET_TOO_LARGE: u8 = 0x95;
const QUOTA_EXCEEDED: u8 = 0x97;
pub const RETAIN_NOT_SUPPORTED: u8 = 0x9A;
/// In characters. The words are stored with each message that they are about.
const LONGEST_WORDS: usize = 200;

/// What the broker says: a reason code, and its Reason String if it gave one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reason {
    pub code: u8,
    words: Option<Box<str>>,
}

impl Reason {
    pub fn new(code: u8, words: Option<&str>) -> Self {
        let on_one_line = |words: &str| {
            words.trim().chars().take(LONGEST_WORDS).map(|c| if c.is_control() { ' ' } else { c }).collect::<Box<str>>()
        };
        Self { code, words: words.map(on_one_line).filter(|words| !words.is_empty()) }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (0x{:02X})", name(self.code), self.code)?;
        self.words.iter().try_for_each(|words| write!(f, ", in its own words \"{words}\""))
    }
}

/// Why one message was not taken.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub text: String,
    /// Sending it again will not help until someone changes something.
    pub permanent: bool,
    code: Option<u8>,
}

impl Refusal {
    pub fn stated(reason: &Reason) -> Self {
        let text = format!("the broker refused it: {reason}");
        Self { text, permanent: blames_the_message(reason.code), code: Some(reason.code) }
    }

    pub fn permanent(text: String) -> Self {
        Self { text, permanent: true, code: None }
    }

    pub fn transient(text: String) -> Self {
        Self { text, permanent: false, code: None }
    }

    pub fn too_large(size: usize, limit: usize) -> Self {
        let text = format!("too large: its packet has {size} bytes, and the broker allows {limit}");
        Self { text, permanent: true, code: Some(PACKET_TOO_LARGE) }
    }

    /// For a message at which the broker drops the connection. With no reason given, size is the likeliest.
    pub fn dropping(stated: Option<&Reason>, size: usize) -> Self {
        let code = stated.map(|reason| reason.code).filter(|&code| blames_the_message(code));
        let unstated = "it gives no reason; check its limits and permissions, and that it supports this `qos`";
        let reason = stated.map_or_else(|| unstated.into(), Reason::to_string);
        let text = format!("the broker drops the connection when sent this message of {size} bytes: {reason}");
        Self { text, permanent: true, code: code.or(Some(PACKET_TOO_LARGE)) }
    }

    /// For a message that the broker never answers. Here too size is the likeliest reason.
    pub fn ignored(size: usize) -> Self {
        let text = format!(
            "the broker does not answer this message of {size} bytes; check its limits and permissions, and that it \
             supports this `qos`"
        );
        Self { text, permanent: true, code: Some(PACKET_TOO_LARGE) }
    }

    pub fn no_such_qos(highest: u8) -> Self {
        Self::transient(format!(
            "the broker supports nothing above QoS {highest}; set `qos = 1` on the destination, with `receipts` \
             to keep exactly-once delivery, then run `plantpost queue reroute`"
        ))
    }

    pub fn is_about_size(&self) -> bool {
        self.code == Some(PACKET_TOO_LARGE)
    }

    pub fn is_about_topic(&self) -> bool {
        matches!(self.code, Some(0x87 | 0x90))
    }

    pub fn is_about_quota(&self) -> bool {
        self.code == Some(QUOTA_EXCEEDED)
    }
}

pub fn blames_the_message(code: u8) -> bool {
    matches!(code, 0x81 | 0x87 | 0x90 | PACKET_TOO_LARGE | 0x99 | 0x9A | 0x9B)
}

/// Whether a DISCONNECT says that the client sends or connects more than it may.
pub fn is_about_load(code: u8) -> bool {
    matches!(code, 0x96 | QUOTA_EXCEEDED | 0x9F)
}

fn name(code: u8) -> &'static str {
    match code {
        0x00 => "normal disconnection",
        0x80 => "unspecified error",
        0x81 => "malformed packet",
        0x82 => "protocol error",
        0x83 => "implementation-specific error",
        0x84 => "unsupported protocol version",
        0x85 => "client id not valid",
        0x86 => "bad user name or password",
        0x87 => "not authorised",
        0x88 => "server unavailable",
        0x89 => "server busy",
        0x8A => "banned",
        SHUTTING_DOWN => "server shutting down",
        0x8C => "bad authentication method",
        0x8D => "keep-alive time-out",
        SESSION_TAKEN_OVER => "session taken over",
        0x8F => "topic filter invalid",
        0x90 => "topic name invalid",
        PACKET_ID_IN_USE => "packet id in use",
        0x93 => "receive maximum exceeded",
        PACKET_TOO_LARGE => "packet too large",
        0x96 => "message rate too high",
        QUOTA_EXCEEDED => "quota exceeded",
        0x98 => "administrative action",
        0x99 => "payload format invalid",
        0x9A => "retain not supported",
        0x9B => "QoS not supported",
        0x9C | 0x9D => "use another server",
        0x9E => "shared subscriptions not supported",
        0x9F => "connection rate exceeded",
        0xA0 => "maximum connect time",
        0xA1 => "subscription identifiers not supported",
        0xA2 => "wildcard subscriptions not supported",
        _ => "unknown reason",
    }
}

/// Codes 1 to 5 are MQTT 3.1.1's, which a broker without MQTT 5 also answers with.
pub fn describe_connack(Reason { code, words }: Reason, has_will: bool) -> String {
    let code = [0x84, 0x85, 0x88, 0x86, 0x87].get(usize::from(code).wrapping_sub(1)).copied().unwrap_or(code);
    let advice = match code {
        0x84 => "; check `protocol`, which is \"5\" or \"3.1.1\"",
        0x85 => "; set `client_id`",
        0x87 if has_will => "; check `username` and `password`, and that they may publish to `status_topic`",
        0x90 | RETAIN_NOT_SUPPORTED if has_will => "; check `status_topic`",
        0x86 | 0x87 => "; check `username` and `password`",
        _ => "",
    };
    format!("the broker refused the connection: {}{advice}", Reason { code, words })
}
