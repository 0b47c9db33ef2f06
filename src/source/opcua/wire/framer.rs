//! UA Secure Conversation (OPC 10000-6, 6.7), with no I/O: requests to chunks, and chunks to answers.
//!
//! On a protected channel nothing is taken unless it is signed: an OpenSecureChannel answer by the
//! trusted certificate, and everything else by the keys derived from that answer.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf as _, Bytes, BytesMut};
use opcua::core::RequestMessage;
use opcua::core::comms::chunker::Chunker;
use opcua::core::comms::secure_channel::{Role, SecureChannel};
use opcua::core::comms::security_header::AsymmetricSecurityHeader;
use opcua::core::comms::sequence_number::SequenceNumberHandle;
use opcua::core::comms::tcp_types::AcknowledgeMessage;
use opcua::crypto::{CertificateStore, KeySize as _, SecurityPolicy};
use opcua::sync::RwLock;
use opcua::types::{
    DateTime, MessageSecurityMode, NodeId, OpenSecureChannelRequest, OpenSecureChannelResponse, RequestHeader,
    ResponseHeader, SecurityTokenRequestType, StatusCode,
};

use super::{LARGEST_MESSAGE, new_context, parse, take};
use crate::source::opcua::Error;
use crate::source::opcua::security::{Certificate, Identity};

pub const CHUNK: usize = 65535;
/// The type, the size and the channel's id.
const HEADER: usize = 12;
const TOKEN_LIFETIME_MS: u32 = 3_600_000;

/// A response from its header on, or why the request failed.
pub type Answer = Result<Bytes, Error>;

#[derive(Clone)]
pub struct Protection {
    pub policy: SecurityPolicy,
    pub mode: MessageSecurityMode,
    pub client: Arc<Identity>,
    pub server: Certificate,
}

pub struct Framer {
    secure: SecureChannel,
    protection: Option<Protection>,
    /// The largest chunk and message, and the most chunks, that the server takes. 0 is no limit.
    limits: (usize, usize, usize),
    sent: SequenceNumberHandle,
    received: Option<u32>,
    last_request: u32,
    partial: HashMap<u32, BytesMut>,
}

impl Framer {
    pub fn new(protection: Option<Protection>, server: &AcknowledgeMessage) -> Self {
        // The constructor insists on a store. The keys are set below.
        let no_store = Arc::new(RwLock::new(CertificateStore::new(Path::new("/dev/null"))));
        let mut secure = SecureChannel::new(no_store, Role::Client, Arc::new(RwLock::new(new_context())));
        if let Some(protection) = &protection {
            secure.set_security_policy(protection.policy);
            secure.set_security_mode(protection.mode);
            secure.set_cert(Some(protection.client.certificate.x509().clone()));
            secure.set_private_key(Some(protection.client.key.clone()));
            secure.set_remote_cert(Some(protection.server.x509().clone()));
        }
        let chunk = (server.receive_buffer_size as usize).clamp(8192, CHUNK);
        let limits = (chunk, server.max_message_size as usize, server.max_chunk_count as usize);
        let sent = SequenceNumberHandle::new(true);
        Self { secure, protection, limits, sent, received: None, last_request: 0, partial: HashMap::new() }
    }

    /// The request's id and its bytes. After a [`Error::Fault`] the channel is as it was.
    pub fn encode(&mut self, request: &RequestMessage) -> Result<(u32, Vec<u8>), Error> {
        let (chunk_size, message_size, chunk_count) = self.limits;
        self.last_request = self.last_request.wrapping_add(1).max(1);
        let id = self.last_request;
        let chunks = Chunker::encode(self.sent.clone(), id, message_size, chunk_size, &self.secure, request)
            .map_err(|cause| Error::Fault(cause.status()))?;
        if chunk_count != 0 && chunks.len() > chunk_count {
            return Err(Error::Fault(StatusCode::BadRequestTooLarge));
        }
        let mut bytes = Vec::new();
        for chunk in &chunks {
            let start = bytes.len();
            bytes.resize(start + chunk.data.len() + 4096, 0);
            let size = self.secure.apply_security(chunk, &mut bytes[start..]).map_err(Error::Fault)?;
            bytes.truncate(start + size);
        }
        self.sent.increment(chunks.len() as u32);
        Ok((id, bytes))
    }

    /// Opens the channel, or renews its keys.
    pub fn ask_for_token(&mut self) -> Result<Vec<u8>, Error> {
        let client_nonce = self.secure.security_policy().random_nonce();
        self.secure.set_local_nonce(client_nonce.as_ref());
        let request = OpenSecureChannelRequest {
            request_header: RequestHeader::new(&NodeId::null(), &DateTime::now(), 0),
            client_protocol_version: 0,
            request_type: if self.received.is_some() {
                SecurityTokenRequestType::Renew
            } else {
                SecurityTokenRequestType::Issue
            },
            security_mode: self.secure.security_mode(),
            client_nonce,
            requested_lifetime: TOKEN_LIFETIME_MS,
        };
        Ok(self.encode(&request.into())?.1)
    }

    /// Takes an OPN chunk, and returns how long the new keys last.
    pub fn take_token(&mut self, chunk: &[u8]) -> Result<Duration, Error> {
        let mut rest = chunk.get(HEADER..).unwrap_or_default();
        take::<AsymmetricSecurityHeader>(&mut rest)?;
        let mut plain = match &self.protection {
            Some(protection) => open_sealed(protection, chunk, chunk.len() - rest.len())?,
            None => Bytes::copy_from_slice(rest),
        };
        self.take_sequence_header(&mut plain)?;
        let answer: OpenSecureChannelResponse = parse(&checked(plain)?)?;
        let mut token = answer.security_token;
        let lifetime = Duration::from_millis(token.revised_lifetime.into());
        // The library drops old keys by this time, so it must not come from the server's clock.
        token.created_at = DateTime::now();
        self.secure.set_security_token(token);
        if self.protection.is_some() {
            self.secure.validate_secure_channel_nonce_length(&answer.server_nonce)?;
            self.secure.set_remote_nonce_from_byte_string(&answer.server_nonce)?;
            self.secure.derive_keys();
        }
        Ok(lifetime)
    }

    /// Takes a MSG chunk. The last one of a message gives the request's id and its answer.
    pub fn take_message(&mut self, chunk: Bytes) -> Result<Option<(u32, Answer)>, Error> {
        let signature = self.protection.as_ref().map_or(0, |protection| protection.policy.symmetric_signature_size());
        if chunk.len() < HEADER + 4 + 8 + signature {
            return Err(Error::unreadable("a chunk is too short"));
        }
        let ending = chunk[3];
        let mut body = self.secure.verify_and_remove_security(chunk)?.data;
        body.try_copy_to_slice(&mut [0; HEADER + 4]).map_err(Error::unreadable)?;
        let request = self.take_sequence_header(&mut body)?;
        match (ending, self.partial.remove(&request)) {
            (b'A', _) => Ok(Some((request, Err(Error::Fault(parse(&body)?))))),
            (b'F', None) => Ok(Some((request, checked(body)))),
            (_, start) => {
                let mut message = start.unwrap_or_default();
                message.extend_from_slice(&body);
                if ending == b'F' {
                    return Ok(Some((request, checked(message.freeze()))));
                }
                self.partial.insert(request, message);
                let held: usize = self.partial.values().map(|message| message.len() + 1024).sum();
                if held > LARGEST_MESSAGE { Err(Error::unreadable("a message is over 64 MiB")) } else { Ok(None) }
            }
        }
    }

    /// Returns the request's id. Numbers rise by one, and wrap to below 1,024 (6.7.2.4).
    fn take_sequence_header(&mut self, body: &mut Bytes) -> Result<u32, Error> {
        let number = body.try_get_u32_le().map_err(Error::unreadable)?;
        let follows = |last: u32| number == last.wrapping_add(1) || (last >= u32::MAX - 1024 && number < 1024);
        if !self.received.replace(number).is_none_or(follows) {
            return Err(Error::unreadable("a chunk is out of sequence"));
        }
        body.try_get_u32_le().map_err(Error::unreadable)
    }
}

/// Decrypts and verifies an OPN chunk from `start` on. The padding stays, as nothing reads that far.
///
/// The library would verify it with whatever certificate and policy the chunk itself names.
fn open_sealed(protection: &Protection, chunk: &[u8], start: usize) -> Result<Bytes, Error> {
    let forged = || Error::Lost("the answer is not signed by the server's trusted certificate".into());
    let server_key = protection.server.x509().public_key()?;
    if !(chunk.len() - start).is_multiple_of(protection.client.key.size()) {
        return Err(forged());
    }
    let mut plain = chunk.to_vec();
    let size = protection.policy.asymmetric_decrypt(&protection.client.key, &chunk[start..], &mut plain[start..])?;
    let end = start + size.checked_sub(server_key.size()).ok_or_else(forged)?;
    let (signed, signature) = plain[..start + size].split_at(end);
    protection.policy.asymmetric_verify_signature(&server_key, signed, signature).map_err(|_| forged())?;
    Ok(Bytes::copy_from_slice(&signed[start..]))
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
