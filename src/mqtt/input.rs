//! Cuts the bytes from a broker into packets, in bounded memory, and reads PUBLISH.
//!
//! rumqttc's reader of PUBLISH needs the whole packet, and loses its place after a Subscription Identifier.

use bytes::{Buf, Bytes, BytesMut};

use super::packet::{Incoming, Publish};
use super::{Arrival, Protocol, codec};
use crate::document::LARGEST;
use crate::message::Qos;

/// Holds the longest topic, and what stands around it.
const HEAD: usize = 128 << 10;
/// The payload of a longer packet is passed over. The broker is not told this as a Maximum Packet Size,
/// because it would then drop such a message without a word.
const LARGEST_PACKET: usize = LARGEST + HEAD;

#[derive(Debug, Default)]
pub(super) struct Input {
    buffer: BytesMut,
    /// A PUBLISH that is too large, and how many of its bytes are still to be passed over.
    skipping: Option<(Box<Arrival>, usize)>,
}

impl Input {
    pub fn extend(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// The next packet, once its last byte has come.
    pub fn read(&mut self, protocol: Protocol) -> Result<Option<Incoming>, codec::BadPacket> {
        if self.skipping.is_none() && self.buffer.len() >= HEAD {
            self.skipping = self.too_large()?;
        }
        let Some((_, left)) = &mut self.skipping else { return codec::read(protocol, &mut self.buffer) };
        let count = self.buffer.len().min(*left);
        self.buffer.advance(count);
        *left -= count;
        Ok(self.skipping.take_if(|(_, left)| *left == 0).map(|(arrival, _)| Incoming::Publish(arrival)))
    }

    fn too_large(&self) -> Result<Option<(Box<Arrival>, usize)>, codec::BadPacket> {
        let (first, mut rest) = (self.buffer[0], &self.buffer[1..]);
        let Some(length) = variable(&mut rest).filter(|length| *length > LARGEST_PACKET) else { return Ok(None) };
        let size = self.buffer.len() - rest.len() + length;
        let arrival = read_head(first, &mut rest).filter(|_| first >> 4 == 3);
        let arrival = arrival.ok_or(codec::BadPacket::TooLarge(size))?;
        Ok(Some((Arrival { oversize: Some(size as u64), ..arrival }.into(), size)))
    }
}

/// `first` is the packet's first byte, and `body` what follows its length.
pub(super) fn read_publish(protocol: Protocol, first: u8, mut body: Bytes) -> Option<Incoming> {
    let mut rest = &body[..];
    let mut arrival = read_head(first, &mut rest)?;
    if protocol == Protocol::V5 {
        let length = variable(&mut rest)?;
        let mut properties = rest.split_off(..length)?;
        while !properties.is_empty() {
            read_property(&mut properties, &mut arrival)?;
        }
    }
    arrival.publish.payload = body.split_off(body.len() - rest.len());
    Some(Incoming::Publish(arrival.into()))
}

/// The flags, the topic and the packet id.
fn read_head(first: u8, rest: &mut &[u8]) -> Option<Arrival> {
    let qos = *codec::QOS.get(usize::from(first >> 1 & 3))?;
    let publish = Publish { retain: first & 1 != 0, ..Publish::new(text(rest)?, Bytes::new(), qos) };
    let id = if qos == Qos::AtMostOnce { 0 } else { rest.try_get_u16().ok().filter(|id| *id != 0)? };
    Some(Arrival::new(publish, id, first & 8 != 0))
}

/// MQTT 5, section 3.3.2.3.
fn read_property(rest: &mut &[u8], arrival: &mut Arrival) -> Option<()> {
    match rest.try_get_u8().ok()? {
        // The payload format, the message expiry and the correlation data are not used.
        0x01 => _ = rest.split_off(..1)?,
        0x02 => _ = rest.split_off(..4)?,
        0x09 => _ = binary(rest)?,
        0x03 => arrival.publish.content_type = Some(text(rest)?),
        0x08 => arrival.publish.response_topic = Some(text(rest)?),
        0x0B => arrival.subscriptions.push(variable(rest)? as u32),
        0x26 => arrival.publish.properties.push((text(rest)?, text(rest)?)),
        _ => return None,
    }
    Some(())
}

/// The Reason String among the properties that `rest` starts with, in any packet but a PUBLISH.
pub(super) fn reason_string(mut rest: &[u8]) -> Option<String> {
    let length = variable(&mut rest)?;
    let rest = &mut rest.split_off(..length)?;
    loop {
        // The others are passed over by their types (MQTT 5, section 2.2.2.2).
        match rest.try_get_u8().ok()? {
            0x1F => return text(rest),
            0x24 | 0x25 | 0x28..=0x2A => rest.split_off(..1)?,
            0x13 | 0x21 | 0x22 => rest.split_off(..2)?,
            0x11 | 0x27 => rest.split_off(..4)?,
            0x12 | 0x15 | 0x16 | 0x1A | 0x1C => binary(rest)?,
            0x26 => binary(rest).and(binary(rest))?,
            _ => return None,
        };
    }
}

fn binary<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u16().ok()?;
    rest.split_off(..length.into())
}

fn text(rest: &mut &[u8]) -> Option<String> {
    str::from_utf8(binary(rest)?).ok().map(String::from)
}

/// A Variable Byte Integer.
fn variable(rest: &mut &[u8]) -> Option<usize> {
    let last = rest.iter().take(4).position(|byte| *byte < 0x80)?;
    Some(rest.split_off(..=last)?.iter().rev().fold(0, |number, byte| number << 7 | usize::from(byte & 0x7F)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_string_is_found_behind_other_properties() {
        let properties = [19, 0x26, 0, 1, b'k', 0, 1, b'v', 0x11, 0, 0, 0, 9, 0x25, 0, 0x1F, 0, 2, b'n', b'o'];
        assert_eq!(reason_string(&properties).as_deref(), Some("no"));
        assert!((0..properties.len()).all(|length| reason_string(&properties[..length]).is_none()));
    }

    #[test]
    fn a_short_property_after_several_subscription_identifiers_is_not_taken_for_payload() {
        let mut input = Input::default();
        input.extend(&[0x30, 12, 0, 1, b't', 7, 0x0B, 5, 0x0B, 0x80, 1, 0x01, 1, b'x']);
        let Ok(Some(Incoming::Publish(arrival))) = input.read(Protocol::V5) else { panic!("it was not read") };
        assert_eq!((&arrival.publish.payload[..], &arrival.subscriptions[..]), (&b"x"[..], &[5, 128][..]));
    }

    #[test]
    fn a_publish_that_is_too_large_is_passed_over_and_arrives_with_its_last_byte() {
        let (mut input, megabyte) = (Input::default(), vec![0; 1 << 20]);
        input.extend(&[0x34, 0x85, 0x80, 0x80, 0x40, 0, 1, b't', 0, 7]);
        for _ in 0..127 {
            input.extend(&megabyte);
            assert!(input.read(Protocol::V311) == Ok(None) && input.buffer.capacity() < 4 << 20);
        }
        input.extend(&[&megabyte[..], &[0xD0, 0]].concat());
        let arrival = Arrival::new(Publish::new("t", "", Qos::ExactlyOnce), 7, false);
        let arrival = Arrival { oversize: Some((128 << 20) + 10), ..arrival };
        assert_eq!(input.read(Protocol::V311), Ok(Some(Incoming::Publish(arrival.into()))));
        assert_eq!(input.read(Protocol::V311), Ok(Some(Incoming::PingResp)));
    }
}
