//! UA Secure Conversation (OPC 10000-6, 6.7), with no I/O: requests to chunks, and chunks to answers.
//!
//! On a protected channel nothing is taken unless it is signed: an OpenSecureChannel answer by the
//! trusted certificate, and everything else by the keys derived from that answer.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod seal;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::Duration;

use bytes::{Buf as _, Bytes, BytesMut};
use opcua::core::comms::security_header::AsymmetricSecurityHeader;
use opcua::core::comms::tcp_types::{AcknowledgeMessage, ErrorMessage};
use opcua::core::{Message as _, RequestMessage};
use opcua::types::{
    ByteString, DateTime, MessageSecurityMode, NodeId, OpenSecureChannelRequest, OpenSecureChannelResponse,
    RequestHeader, ResponseHeader, SecurityTokenRequestType, StatusCode,
};

pub use seal::Protection;
use seal::{Keys, MESSAGE_HEADER, MESSAGE_TRAILER, set_size};

use super::{LARGEST_MESSAGE, encode, parse, take};
use crate::source::opcua::Error;

pub const CHUNK: usize = 65535;
/// Every server has to take chunks of this size.
const SMALLEST_CHUNK: usize = 8192;
/// The type, the size and the channel's id.
const HEADER: usize = 12;
/// The chunk's number and the request's id.
const SEQUENCE_HEADER: usize = 8;
/// Numbers rise by one. Past this they may wrap, to below 1,024 (6.7.2.4).
const WRAP_AFTER: u32 = u32::MAX - 1024;
/// What an unfinished answer counts as besides its bytes, which limits their number too.
const PARTIAL_OVERHEAD: usize = 1024;
const TOKEN_LIFETIME_MS: u32 = 3_600_000;

/// A response from its header on, or why the request failed.
pub type Answer = Result<Bytes, Error>;

/// Takes the first chunk off what has been received, once it is whole.
pub fn split_chunk(inbox: &mut BytesMut) -> Result<Option<Bytes>, Error> {
    let Some(&[a, b, c, _, size @ ..]) = inbox.first_chunk::<8>() else { return Ok(None) };
    let size = u32::from_le_bytes(size) as usize;
    let largest = match &[a, b, c] {
        b"MSG" => LARGEST_MESSAGE,
        b"ACK" | b"ERR" | b"OPN" => CHUNK,
        _ => 0,
    };
    if !(8..=largest).contains(&size) {
        return Err(Error::Lost("what answers on this port does not speak OPC UA; check `url`".into()));
    }
    if inbox.len() < size {
        inbox.reserve((size - inbox.len()).min(CHUNK));
        return Ok(None);
    }
    let chunk = inbox.split_to(size).freeze();
    if chunk.starts_with(b"ERR") {
        let message: ErrorMessage = parse(&chunk)?;
        return Err(Error::Dismissed(message.error, message.reason.as_ref().into()));
    }
    Ok(Some(chunk))
}

/// What the server takes.
struct Limits {
    chunk_size: usize,
    message_size: usize,
    chunk_count: usize,
}

#[derive(Default)]
struct Token {
    channel: u32,
    id: u32,
    /// `None` on an open channel.
    keys: Option<Keys>,
}

pub struct Framer {
    protection: Option<Protection>,
    limits: Limits,
    token: Token,
    /// The server goes on with the token before, until it has seen the new one in use.
    old_token: Option<Token>,
    /// Our nonce, while a request for a token is unanswered.
    asked_with: Option<ByteString>,
    /// The numbers of the last chunks.
    sent: u32,
    received: Option<u32>,
    last_request: u32,
    /// Answers that have chunks still to come, and their size together.
    partial: HashMap<u32, BytesMut>,
    partial_size: usize,
}

impl Framer {
    pub fn new(protection: Option<Protection>, server: &AcknowledgeMessage) -> Self {
        let stated = |limit: u32| if limit == 0 { usize::MAX } else { limit as usize };
        let limits = Limits {
            chunk_size: (server.receive_buffer_size as usize).clamp(SMALLEST_CHUNK, CHUNK),
            message_size: stated(server.max_message_size),
            chunk_count: stated(server.max_chunk_count),
        };
        Self {
            protection,
            limits,
            token: Token::default(),
            old_token: None,
            asked_with: None,
            sent: 0,
            received: None,
            last_request: 0,
            partial: HashMap::new(),
            partial_size: 0,
        }
    }

    /// The request's id and its bytes. After a [`Error::Fault`] the channel is as it was.
    pub fn encode(&mut self, request: &RequestMessage) -> Result<(u32, Vec<u8>), Error> {
        let body = body_of(request);
        let parts = body.chunks(self.limits.chunk_size - MESSAGE_HEADER - SEQUENCE_HEADER - MESSAGE_TRAILER);
        let count = parts.len();
        if body.len() > self.limits.message_size || count > self.limits.chunk_count {
            return Err(Error::Fault(StatusCode::BadRequestTooLarge));
        }
        let (id, mut bytes) = (self.next_request(), Vec::new());
        for (index, part) in parts.enumerate() {
            let kind = match request {
                RequestMessage::CloseSecureChannel(_) => b"CLOF",
                _ if index + 1 == count => b"MSGF",
                _ => b"MSGC",
            };
            let chunk = self.chunk(kind, &self.token.id.to_le_bytes(), id, part);
            bytes.extend(if let Some(keys) = &self.token.keys { keys.seal(chunk)? } else { chunk });
        }
        Ok((id, bytes))
    }

    fn next_request(&mut self) -> u32 {
        self.last_request = self.last_request.wrapping_add(1).max(1);
        self.last_request
    }

    /// The next chunk, not yet sealed.
    fn chunk(&mut self, kind: &[u8; 4], security_header: &[u8], request: u32, body: &[u8]) -> Vec<u8> {
        self.sent = if self.sent > WRAP_AFTER { 1 } else { self.sent + 1 };
        let [channel, number, request] = [self.token.channel, self.sent, request].map(u32::to_le_bytes);
        let mut chunk = [&kind[..], &[0; 4], &channel, security_header, &number, &request, body].concat();
        let size = chunk.len();
        set_size(&mut chunk, size);
        chunk
    }

    /// Opens the channel, or renews its keys.
    pub fn ask_for_token(&mut self) -> Result<Vec<u8>, Error> {
        let (header, security_mode, nonce) = match &self.protection {
            Some(protection) => {
                (protection.header(self.limits.chunk_size), protection.mode, protection.policy.random_nonce())
            }
            None => (AsymmetricSecurityHeader::none(), MessageSecurityMode::None, ByteString::null()),
        };
        let request = OpenSecureChannelRequest {
            request_header: RequestHeader::new(&NodeId::null(), &DateTime::now(), 0),
            client_protocol_version: 0,
            request_type: if self.received.is_some() {
                SecurityTokenRequestType::Renew
            } else {
                SecurityTokenRequestType::Issue
            },
            security_mode,
            client_nonce: nonce.clone(),
            requested_lifetime: TOKEN_LIFETIME_MS,
        };
        self.asked_with = Some(nonce);
        let (header, id) = (encode(&header), self.next_request());
        let chunk = self.chunk(b"OPNF", &header, id, &body_of(&request.into()));
        match &self.protection {
            Some(protection) => protection.seal(chunk, HEADER + header.len()),
            None => Ok(chunk),
        }
    }

    /// Takes an OPN chunk, and returns how long the new keys last.
    pub fn take_token(&mut self, chunk: &[u8]) -> Result<Duration, Error> {
        let our_nonce = self.asked_with.take().ok_or_else(|| Error::unreadable("a token was not asked for"))?;
        let mut rest = chunk.get(HEADER..).unwrap_or_default();
        take::<AsymmetricSecurityHeader>(&mut rest)?;
        let mut plain = match &self.protection {
            Some(protection) => protection.open(chunk, chunk.len() - rest.len())?,
            None => Bytes::copy_from_slice(rest),
        };
        self.take_sequence_header(&mut plain)?;
        let OpenSecureChannelResponse { security_token, server_nonce, .. } = parse(&checked(plain)?)?;
        let keys = match &self.protection {
            Some(_) if server_nonce.len() != our_nonce.len() => {
                return Err(Error::unreadable("the channel's nonce has the wrong length"));
            }
            Some(Protection { policy, mode, .. }) => {
                Some(Keys::derive(*policy, *mode, our_nonce.as_ref(), server_nonce.as_ref()))
            }
            None => None,
        };
        let token = Token { channel: security_token.channel_id, id: security_token.token_id, keys };
        self.old_token = Some(std::mem::replace(&mut self.token, token));
        Ok(Duration::from_millis(security_token.revised_lifetime.into()))
    }

    /// Takes a MSG chunk. The last one of a message gives the request's id and its answer.
    pub fn take_message(&mut self, chunk: Bytes) -> Result<Option<(u32, Answer)>, Error> {
        let Some(&[b'M', b'S', b'G', ending @ (b'F' | b'C' | b'A'), .., a, b, c, d]) =
            chunk.first_chunk::<MESSAGE_HEADER>()
        else {
            return Err(Error::unreadable("a chunk has no header"));
        };
        let mut body = self.open(u32::from_le_bytes([a, b, c, d]), chunk)?;
        let request = self.take_sequence_header(&mut body)?;
        let start = self.partial.remove(&request);
        self.partial_size -= start.as_ref().map_or(0, |start| start.len() + PARTIAL_OVERHEAD);
        match (ending, start) {
            (b'A', _) => Ok(Some((request, Err(Error::Fault(parse(&body)?))))),
            (b'F', None) => Ok(Some((request, checked(body)))),
            (_, start) => {
                let mut message = start.unwrap_or_default();
                if self.partial_size + message.len() + body.len() > LARGEST_MESSAGE {
                    return Err(Error::unreadable("a message is over 64 MiB"));
                }
                message.extend_from_slice(&body);
                if ending == b'F' {
                    return Ok(Some((request, checked(message.freeze()))));
                }
                self.partial_size += message.len() + PARTIAL_OVERHEAD;
                self.partial.insert(request, message);
                Ok(None)
            }
        }
    }

    /// What a MSG chunk holds after its header. The old keys end with the first chunk that has the new ones.
    fn open(&mut self, token_id: u32, chunk: Bytes) -> Result<Bytes, Error> {
        let Some(keys) = &self.token.keys else { return Ok(chunk.slice(MESSAGE_HEADER..)) };
        if token_id == self.token.id {
            self.old_token = None;
            return keys.open(chunk);
        }
        match &self.old_token {
            Some(Token { id, keys: Some(keys), .. }) if *id == token_id => keys.open(chunk),
            _ => Err(Error::unreadable("a chunk has a token that is not in force")),
        }
    }

    /// Returns the request's id.
    fn take_sequence_header(&mut self, body: &mut Bytes) -> Result<u32, Error> {
        let number = body.try_get_u32_le().map_err(Error::unreadable)?;
        let follows = |last: u32| number == last.wrapping_add(1) || (last >= WRAP_AFTER && number < 1024);
        if !self.received.replace(number).is_none_or(follows) {
            return Err(Error::unreadable("a chunk is out of sequence"));
        }
        body.try_get_u32_le().map_err(Error::unreadable)
    }
}

fn body_of(request: &RequestMessage) -> Vec<u8> {
    [encode(&request.type_id()), encode(request)].concat()
}

/// The answer from its header on, unless that header says that the request failed.
fn checked(message: Bytes) -> Answer {
    let mut rest = &message[..];
    take::<NodeId>(&mut rest)?;
    match parse::<ResponseHeader>(rest)?.service_result {
        status if status.is_bad() => Err(Error::Fault(status)),
        _ => Ok(message.slice_ref(rest)),
    }
}
