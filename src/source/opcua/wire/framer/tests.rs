//! The framer against the library's own secure channel, which plays the server.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use MessageSecurityMode::{Sign, SignAndEncrypt};
use opcua::core::comms::chunker::Chunker;
use opcua::core::comms::message_chunk::MessageIsFinalType::{self, Final, FinalError, Intermediate};
use opcua::core::comms::message_chunk::{MessageChunk, MessageChunkType};
use opcua::core::comms::secure_channel::{Role, SecureChannel};
use opcua::crypto::{CertificateStore, SecurityPolicy};
use opcua::sync::RwLock;
use opcua::types::{ChannelSecurityToken, ReadRequest, ReadValueId};

use super::*;
use crate::source::opcua::security::Identity;
use crate::source::opcua::wire::new_context;

static CLIENT: LazyLock<Arc<Identity>> = LazyLock::new(|| Identity::made(2048, 0).into());
static SERVER: LazyLock<Identity> = LazyLock::new(|| Identity::made(2048, 0));

type Security = (SecurityPolicy, MessageSecurityMode);
const OPEN: Security = (SecurityPolicy::None, MessageSecurityMode::None);
const SIGNED: Security = (SecurityPolicy::Basic256Sha256, Sign);
const ENCRYPTED: Security = (SecurityPolicy::Basic256Sha256, SignAndEncrypt);

fn limits(chunk_size: u32, message_size: u32, chunk_count: u32) -> AcknowledgeMessage {
    AcknowledgeMessage::new(0, chunk_size, chunk_size, message_size, chunk_count)
}

fn framer((policy, mode): Security, client: Arc<Identity>, server: &Identity, limits: &AcknowledgeMessage) -> Framer {
    let protection = Protection { policy, mode, client, server: server.certificate.clone() };
    Framer::new(Some(protection).filter(|_| policy != SecurityPolicy::None), limits)
}

struct Server {
    secure: SecureChannel,
    /// The number of the last chunk that it sent.
    sent: u32,
    /// The numbers of the chunks that it got.
    received: Vec<u32>,
}

impl Server {
    fn new((policy, mode): Security, identity: &Identity) -> Self {
        let no_store = Arc::new(RwLock::new(CertificateStore::new(Path::new("/dev/null"))));
        let mut secure = SecureChannel::new(no_store, Role::Server, Arc::new(RwLock::new(new_context())));
        secure.set_security_policy(policy);
        secure.set_security_mode(mode);
        secure.set_cert(Some(identity.certificate.x509().clone()));
        secure.set_private_key(Some(identity.key.clone()));
        secure.set_remote_cert(Some(CLIENT.certificate.x509().clone()));
        Self { secure, sent: 50, received: Vec::new() }
    }

    fn receive(&mut self, bytes: Vec<u8>) -> RequestMessage {
        let (mut bytes, mut chunks) = (Bytes::from(bytes), Vec::new());
        while !bytes.is_empty() {
            let size = (&bytes[4..]).get_u32_le() as usize;
            assert!(size <= SMALLEST_CHUNK);
            let chunk = self.secure.verify_and_remove_security(bytes.split_to(size)).unwrap();
            self.received.push(chunk.chunk_info(&self.secure).unwrap().sequence_header.sequence_number);
            chunks.push(chunk);
        }
        Chunker::validate_chunks(&self.secure, &chunks).unwrap();
        Chunker::decode(&chunks, &self.secure, None).unwrap()
    }

    fn seal(&mut self, kind: MessageChunkType, ending: MessageIsFinalType, request: u32, body: &[u8]) -> Bytes {
        self.sent = self.sent.wrapping_add(1);
        let chunk = MessageChunk::new(self.sent, request, kind, ending, &self.secure, body).unwrap();
        let mut sealed = vec![0; body.len() + 8192];
        let size = self.secure.apply_security(&chunk, &mut sealed).unwrap();
        Bytes::from(sealed).slice(..size)
    }

    fn chunk(&mut self, ending: MessageIsFinalType, request: u32, body: &[u8]) -> Bytes {
        self.seal(MessageChunkType::Message, ending, request, body)
    }

    /// Answers with the next token, and uses that from now on.
    fn grant(&mut self, client_nonce: &ByteString) -> Bytes {
        let token_id = self.secure.token_id() + 1;
        let security_token =
            ChannelSecurityToken { channel_id: 7, token_id, created_at: DateTime::now(), revised_lifetime: 60_000 };
        let server_nonce = self.secure.security_policy().random_nonce();
        self.secure.set_security_token(security_token.clone());
        if !server_nonce.is_null() {
            self.secure.set_remote_nonce(client_nonce.as_ref());
            self.secure.set_local_nonce(server_nonce.as_ref());
            self.secure.derive_keys();
        }
        self.token_answer(OpenSecureChannelResponse { security_token, server_nonce, ..Default::default() })
    }

    fn token_answer(&mut self, answer: OpenSecureChannelResponse) -> Bytes {
        self.seal(MessageChunkType::OpenSecureChannel, Final, 1, &[&[0, 0], &encode(&answer)[..]].concat())
    }

    fn asked_by(&mut self, framer: &mut Framer) -> OpenSecureChannelRequest {
        let RequestMessage::OpenSecureChannel(request) = self.receive(framer.ask_for_token().unwrap()) else {
            panic!()
        };
        *request
    }
}

fn connect_with(security: Security, identity: &Identity, limits: &AcknowledgeMessage) -> (Framer, Server) {
    let (mut framer, mut server) =
        (framer(security, CLIENT.clone(), identity, limits), Server::new(security, identity));
    let request = server.asked_by(&mut framer);
    assert_eq!((request.request_type, request.security_mode), (SecurityTokenRequestType::Issue, security.1));
    assert_eq!(framer.take_token(&server.grant(&request.client_nonce)), Ok(Duration::from_secs(60)));
    (framer, server)
}

fn connect(security: Security) -> (Framer, Server) {
    connect_with(security, &SERVER, &limits(8192, 0, 0))
}

/// A request of a little more than this size.
fn request(size: usize) -> RequestMessage {
    let node = ReadValueId { node_id: NodeId::new(1, "n".repeat(size)), ..Default::default() };
    ReadRequest { nodes_to_read: Some(vec![node]), ..Default::default() }.into()
}

/// A response: its type, its header and then `content`.
fn response(service_result: StatusCode, content: &[u8]) -> Vec<u8> {
    [&[0, 0], &encode(&ResponseHeader { service_result, ..Default::default() })[..], content].concat()
}

fn good(content: &[u8]) -> Vec<u8> {
    response(StatusCode::Good, content)
}

/// What the framer gives for the last chunk of `good(content)`.
fn answered(request: u32, content: &[u8]) -> Result<Option<(u32, Answer)>, Error> {
    Ok(Some((request, Ok(Bytes::from(good(content)).slice(2..)))))
}

#[test]
fn messages_of_every_length_cross_in_every_policy_and_mode() {
    use SecurityPolicy::{Aes128Sha256RsaOaep, Aes256Sha256RsaPss, Basic128Rsa15, Basic256, Basic256Sha256};
    let policies = [Basic128Rsa15, Basic256, Aes128Sha256RsaOaep, Basic256Sha256, Aes256Sha256RsaPss];
    for security in policies.into_iter().flat_map(|policy| [(policy, Sign), (policy, SignAndEncrypt)]).chain([OPEN]) {
        let (mut framer, mut server) = connect(security);
        // Every length of padding, and then three chunks.
        for size in (1..=16).chain([20_000]) {
            let (request, content) = (request(size), vec![7; size]);
            let (id, bytes) = framer.encode(&request).unwrap();
            let readable = bytes.windows(16).any(|window| window == [b'n'; 16]);
            assert_eq!(readable, size >= 16 && security.1 != SignAndEncrypt);
            assert_eq!(server.receive(bytes), request, "{security:?}");
            assert_eq!(framer.take_message(server.chunk(Final, id, &good(&content))), answered(id, &content));
        }
        assert_eq!(server.received, Vec::from_iter(1..=20));
    }
}

#[test]
fn a_server_key_of_over_2048_bits_gets_the_longer_padding() {
    connect_with(ENCRYPTED, &Identity::made(2304, 0), &limits(8192, 0, 0));
}

#[test]
fn as_much_of_a_chain_is_shown_as_fits_in_a_chunk() {
    let client = Arc::new(Identity::made(2048, 12));
    let shown = |chunk_size| {
        let chunk = framer(ENCRYPTED, client.clone(), &SERVER, &limits(chunk_size, 0, 0)).ask_for_token().unwrap();
        assert!(chunk.len() <= chunk_size as usize);
        let chain = parse::<AsymmetricSecurityHeader>(&chunk[HEADER..]).unwrap().sender_certificate;
        let leaf = client.certificate.der();
        assert!(chain.as_ref().chunks(leaf.len()).all(|certificate| certificate == leaf));
        chain.len() / leaf.len()
    };
    assert!((5..13).contains(&shown(8192)));
    assert_eq!(shown(65535), 13);
}

#[test]
fn a_request_over_the_servers_limits_fails_alone() {
    for limits in [limits(8192, 10_000, 0), limits(8192, 0, 2)] {
        let (mut framer, mut server) = connect_with(SIGNED, &SERVER, &limits);
        assert_eq!(framer.encode(&request(17_000)), Err(Error::Fault(StatusCode::BadRequestTooLarge)));
        server.receive(framer.encode(&request(9_000)).unwrap().1);
        assert_eq!(server.received, [1, 2, 3]);
    }
}

#[test]
fn the_chunks_of_several_answers_are_joined_and_an_abort_or_a_fault_ends_only_its_own() {
    let (mut framer, mut server) = connect(ENCRYPTED);
    let mut send = |ending, request, body: &[u8]| framer.take_message(server.chunk(ending, request, body));
    let fault = |request, status| Ok(Some((request, Err(Error::Fault(status)))));
    assert_eq!(send(Intermediate, 2, &good(b"a")), Ok(None));
    assert_eq!(send(Intermediate, 3, &good(b"x")), Ok(None));
    assert_eq!(send(Intermediate, 2, b"b"), Ok(None));
    let abort = [encode(&StatusCode::BadResponseTooLarge), vec![0xff; 4]].concat();
    assert_eq!(send(FinalError, 3, &abort), fault(3, StatusCode::BadResponseTooLarge));
    assert_eq!(send(Final, 4, &response(StatusCode::BadTimeout, b"")), fault(4, StatusCode::BadTimeout));
    assert_eq!(send(Final, 2, b"c"), answered(2, b"abc"));
    assert_eq!((framer.partial.len(), framer.partial_size), (0, 0));
}

#[test]
fn unfinished_answers_are_limited_in_size_and_in_number() {
    for (size, requests) in [(1 << 20, 1), (0, u32::MAX)] {
        let ((mut framer, mut server), body) = (connect(OPEN), vec![0; size]);
        let taken =
            (0..100_000).take_while(|n| framer.take_message(server.chunk(Intermediate, n % requests, &body)).is_ok());
        assert_eq!(taken.count(), if size == 0 { 65_537 } else { 64 });
    }
}

#[test]
fn a_chunk_that_is_repeated_or_left_out_ends_the_channel() {
    for skip in [false, true] {
        let (mut framer, mut server) = connect(SIGNED);
        let chunks = [(); 3].map(|()| server.chunk(Final, 2, &good(b"")));
        assert_eq!(framer.take_message(chunks[0].clone()), answered(2, b""));
        let error = framer.take_message(chunks[if skip { 2 } else { 0 }].clone()).unwrap_err();
        assert!(error.to_string().contains("out of sequence"));
    }
}

#[test]
fn numbers_wrap_only_near_their_end_and_only_to_a_low_one() {
    for (last, next, taken) in
        [(u32::MAX, 0, true), (WRAP_AFTER + 1, 1023, true), (u32::MAX, 1024, false), (5000, 1, false)]
    {
        let (mut framer, mut server) = connect(OPEN);
        (framer.received, server.sent) = (Some(last), u32::wrapping_sub(next, 1));
        assert_eq!(framer.take_message(server.chunk(Final, 2, &good(b""))).is_ok(), taken, "{last} to {next}");
    }
    let (mut framer, mut server) = connect(OPEN);
    framer.sent = WRAP_AFTER - 1;
    server.receive(framer.encode(&request(20_000)).unwrap().1);
    assert_eq!(server.received[1..], [WRAP_AFTER, WRAP_AFTER + 1, 1]);
}

#[test]
fn a_chunk_with_any_byte_changed_or_missing_is_refused() {
    for security in [SIGNED, ENCRYPTED] {
        let (mut framer, mut server) = connect(security);
        let chunk = server.chunk(Final, 2, &good(b"torque"));
        for at in 0..chunk.len() {
            let mut changed = chunk.to_vec();
            changed[at] ^= 5;
            assert!(framer.take_message(changed.into()).is_err(), "{at}");
            assert!(framer.take_message(chunk.slice(..at)).is_err(), "{at}");
        }
        // Nor does our own chunk pass when it is sent back.
        let (_, own) = framer.encode(&request(1)).unwrap();
        assert!(framer.take_message(own.into()).is_err());
        assert_eq!(framer.take_message(chunk), answered(2, b"torque"));
    }
}

#[test]
fn only_a_token_that_was_asked_for_and_signed_by_the_trusted_server_is_taken() {
    let refusal = |answer: &mut dyn FnMut(&ByteString) -> Bytes| {
        let mut framer = framer(ENCRYPTED, CLIENT.clone(), &SERVER, &limits(8192, 0, 0));
        let nonce = Server::new(ENCRYPTED, &SERVER).asked_by(&mut framer).client_nonce;
        framer.take_token(&answer(&nonce)).unwrap_err().to_string()
    };
    let trusted = || Server::new(ENCRYPTED, &SERVER);
    assert!(refusal(&mut |nonce| Server::new(ENCRYPTED, &CLIENT).grant(nonce)).contains("not signed"));
    assert!(refusal(&mut |nonce| Server::new(OPEN, &SERVER).grant(nonce)).contains("not signed"));
    assert!(refusal(&mut |nonce| [b"OPNC", &trusted().grant(nonce)[4..]].concat().into()).contains("not signed"));
    assert!(refusal(&mut |_| trusted().token_answer(Default::default())).contains("nonce"));

    let (mut framer, mut server) = connect(ENCRYPTED);
    assert!(framer.take_token(&server.grant(&vec![1; 32].into())).unwrap_err().to_string().contains("not asked for"));
}

#[test]
fn after_a_renewal_the_old_keys_hold_until_the_server_uses_the_new() {
    let (mut framer, mut server) = connect(ENCRYPTED);
    for _ in 0..2 {
        let renewal = server.asked_by(&mut framer);
        assert_eq!(renewal.request_type, SecurityTokenRequestType::Renew);
        server.receive(framer.encode(&request(1)).unwrap().1);

        // These two have the old keys, and the first and third number after the token's.
        let last = server.sent;
        let [early, late] = [1, 3].map(|ahead| {
            server.sent = last + ahead;
            server.chunk(Final, 2, &good(b"old"))
        });
        server.sent = last;
        framer.take_token(&server.grant(&renewal.client_nonce)).unwrap();
        assert_eq!(framer.take_message(early), answered(2, b"old"));

        let (_, bytes) = framer.encode(&request(1)).unwrap();
        assert_eq!((&bytes[HEADER..]).get_u32_le(), server.secure.token_id());
        server.receive(bytes);
        server.sent += 1;
        assert_eq!(framer.take_message(server.chunk(Final, 3, &good(b"new"))), answered(3, b"new"));
        assert!(framer.take_message(late).unwrap_err().to_string().contains("not in force"));
    }
}

#[test]
fn a_stream_is_split_into_whole_chunks_of_a_known_kind_and_size() {
    let chunk = connect(OPEN).1.chunk(Final, 2, b"body");
    let (mut inbox, mut found) = (BytesMut::new(), Vec::new());
    for byte in chunk.repeat(2) {
        inbox.extend([byte]);
        found.extend(split_chunk(&mut inbox).unwrap());
    }
    assert_eq!(found, [chunk.clone(), chunk]);
    for start in [b"HTTP/1.1", b"MSGF\x07\0\0\0", b"MSGF\0\0\0\x05", b"OPNF\0\0\x01\0"] {
        assert!(split_chunk(&mut start[..].into()).is_err());
    }
    let error = encode(&ErrorMessage::new(StatusCode::BadTcpServerTooBusy, "later"));
    assert_eq!(
        split_chunk(&mut error[..].into()),
        Err(Error::Dismissed(StatusCode::BadTcpServerTooBusy, "later".into()))
    );
}

#[test]
fn the_fuzz_targets_survive_damaged_input() {
    let (mut random, mut server) = (fastrand::Rng::with_seed(4840), Server::new(OPEN, &SERVER));
    let (token, message) = (server.grant(&ByteString::null()), server.chunk(Final, 2, &good(&[0; 6])));
    let connection = [&[0], &encode(&limits(8192, 0, 0))[..], &token, &message].concat();
    for (target, sound) in [(fuzz::connection as fn(&[u8]), connection), (fuzz::answer, vec![0; 80])] {
        for _ in 0..2000 {
            let mut bytes = sound.clone();
            bytes[0] = random.u8(..);
            for _ in 0..random.usize(..6) {
                bytes[random.usize(..sound.len())] = if random.bool() { random.u8(..) } else { 1 };
            }
            target(&bytes);
        }
    }
}
