//! Pads, signs and encrypts one chunk, and undoes that (OPC 10000-6, 6.7.2).
//!
//! The chunks that open a channel use the two certificates. All others use keys that are derived from that exchange.
//! In both, everything is signed, and what follows the security header is encrypted.

use std::sync::Arc;

use bytes::Bytes;
use opcua::core::comms::security_header::AsymmetricSecurityHeader;
use opcua::crypto::{AesDerivedKeys, KeySize as _, PaddingInfo, SecurityPolicy};
use opcua::types::{ByteString, MessageSecurityMode};

use crate::source::opcua::Error;
use crate::source::opcua::security::{Certificate, Identity};

/// Where the encrypted part of a MSG chunk starts: after its type, its size, and the ids of its channel and token.
pub const MESSAGE_HEADER: usize = 16;
/// The most that a signature and padding add to a MSG chunk.
pub const MESSAGE_TRAILER: usize = 32 + 16;
/// What is left of an OPN chunk for certificates is its size less this. Two 4,096-bit keys need the most.
const OPENING_WITHOUT_CERTIFICATES: usize = 1280;

#[derive(Clone)]
pub struct Protection {
    pub policy: SecurityPolicy,
    pub mode: MessageSecurityMode,
    pub client: Arc<Identity>,
    pub server: Certificate,
}

impl Protection {
    /// The library would encode both certificates anew, and that does not always give the same bytes.
    pub(super) fn header(&self, chunk_size: usize) -> AsymmetricSecurityHeader {
        AsymmetricSecurityHeader {
            security_policy_uri: self.policy.to_uri().into(),
            sender_certificate: self.client.chain_within(chunk_size - OPENING_WITHOUT_CERTIFICATES),
            receiver_certificate_thumbprint: ByteString::from(self.server.sha1().as_ref()),
        }
    }

    /// Seals an OPN chunk whose security header ends at `start`.
    pub(super) fn seal(&self, mut chunk: Vec<u8>, start: usize) -> Result<Vec<u8>, Error> {
        let (server_key, mut signature) = (self.server.x509().public_key()?, vec![0; self.client.key.size()]);
        pad(&mut chunk, start, signature.len(), &self.policy.asymmetric_padding_info(&server_key));
        let size = start + self.policy.calculate_cipher_text_size(chunk.len() - start + signature.len(), &server_key);
        set_size(&mut chunk, size);
        self.policy.asymmetric_sign(&self.client.key, &chunk, &mut signature)?;
        let plain = [chunk.split_off(start), signature].concat();
        chunk.resize(size, 0);
        self.policy.asymmetric_encrypt(&server_key, &plain, &mut chunk[start..])?;
        Ok(chunk)
    }

    /// What an OPN chunk holds from `start` on. The padding stays, as nothing reads that far.
    ///
    /// It is verified with the trusted certificate and the chosen policy, whatever the chunk itself names.
    pub(super) fn open(&self, chunk: &[u8], start: usize) -> Result<Bytes, Error> {
        let forged = || Error::Lost("the answer is not signed by the server's trusted certificate".into());
        let server_key = self.server.x509().public_key()?;
        if !(chunk.len() - start).is_multiple_of(self.client.key.size()) {
            return Err(forged());
        }
        let mut plain = chunk.to_vec();
        let size = self.policy.asymmetric_decrypt(&self.client.key, &chunk[start..], &mut plain[start..])?;
        let end = start + size.checked_sub(server_key.size()).ok_or_else(forged)?;
        let (signed, signature) = plain[..start + size].split_at(end);
        self.policy.asymmetric_verify_signature(&server_key, signed, signature).map_err(|_| forged())?;
        Ok(Bytes::copy_from_slice(&signed[start..]))
    }
}

/// The keys of one security token.
pub struct Keys {
    policy: SecurityPolicy,
    encrypts: bool,
    sending: AesDerivedKeys,
    receiving: AesDerivedKeys,
}

impl Keys {
    pub fn derive(policy: SecurityPolicy, mode: MessageSecurityMode, our_nonce: &[u8], their_nonce: &[u8]) -> Self {
        Self {
            policy,
            encrypts: mode == MessageSecurityMode::SignAndEncrypt,
            sending: policy.make_secure_channel_keys(their_nonce, our_nonce),
            receiving: policy.make_secure_channel_keys(our_nonce, their_nonce),
        }
    }

    pub fn seal(&self, mut chunk: Vec<u8>) -> Result<Vec<u8>, Error> {
        if self.encrypts {
            let signature = self.policy.symmetric_signature_size();
            pad(&mut chunk, MESSAGE_HEADER, signature, &self.policy.symmetric_padding_info());
        }
        self.seal_padded(chunk)
    }

    pub fn seal_padded(&self, mut chunk: Vec<u8>) -> Result<Vec<u8>, Error> {
        let (signed, size) = (chunk.len(), chunk.len() + self.policy.symmetric_signature_size());
        chunk.resize(size, 0);
        set_size(&mut chunk, size);
        let (signed, signature) = chunk.split_at_mut(signed);
        self.policy.symmetric_sign(&self.sending, signed, signature)?;
        if !self.encrypts {
            return Ok(chunk);
        }
        self.convert(&chunk, |plain, cipher| self.policy.symmetric_encrypt(&self.sending, plain, cipher))
    }

    /// What a MSG chunk holds between its header and its padding.
    pub fn open(&self, mut chunk: Bytes) -> Result<Bytes, Error> {
        let forged = || Error::Lost("a chunk is not signed with the keys of this connection".into());
        let signed = chunk.len().checked_sub(self.policy.symmetric_signature_size());
        let mut end = signed.filter(|end| *end > MESSAGE_HEADER).ok_or_else(forged)?;
        if self.encrypts {
            let plain =
                self.convert(&chunk, |cipher, plain| self.policy.symmetric_decrypt(&self.receiving, cipher, plain));
            chunk = plain.map_err(|_| forged())?.into();
        }
        let (signed, signature) = chunk.split_at(end);
        self.policy.symmetric_verify_signature(&self.receiving, signed, signature).map_err(|_| forged())?;
        if self.encrypts {
            end = end.saturating_sub(1 + usize::from(chunk[end - 1])).max(MESSAGE_HEADER);
        }
        Ok(chunk.slice(MESSAGE_HEADER..end))
    }

    /// A copy with all but the header passed through `cipher`. The library wants a spare block to write to.
    fn convert(
        &self,
        chunk: &[u8],
        cipher: impl FnOnce(&[u8], &mut [u8]) -> Result<usize, opcua::types::Error>,
    ) -> Result<Vec<u8>, Error> {
        let mut converted = chunk[..MESSAGE_HEADER].to_vec();
        converted.resize(chunk.len() + self.policy.plain_block_size(), 0);
        cipher(&chunk[MESSAGE_HEADER..], &mut converted[MESSAGE_HEADER..])?;
        converted.truncate(chunk.len());
        Ok(converted)
    }
}

pub fn set_size(chunk: &mut [u8], size: usize) {
    chunk[4..8].copy_from_slice(&(size as u32).to_le_bytes());
}

/// Makes what follows `start`, with a signature after it, fill whole blocks. Each byte of the padding gives its
/// length. Keys of over 2,048 bits need one more byte for that.
fn pad(chunk: &mut Vec<u8>, start: usize, signature: usize, blocks: &PaddingInfo) {
    let used = chunk.len() - start + blocks.minimum_padding + signature;
    let length = used.next_multiple_of(blocks.block_size) - used;
    let [low, high] = (length as u16).to_le_bytes();
    chunk.resize(chunk.len() + length + 1, low);
    if blocks.minimum_padding == 2 {
        chunk.push(high);
    }
}
