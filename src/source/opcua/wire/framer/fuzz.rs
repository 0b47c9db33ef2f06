//! What `tests/fuzz` runs: any bytes, taken as a server's. The first byte chooses how.

use std::sync::{Arc, LazyLock};

use bytes::BytesMut;
use opcua::crypto::SecurityPolicy;
use opcua::types::{self as ua, MessageSecurityMode, NodeId, StructureType};

use super::seal::{Keys, MESSAGE_HEADER};
use super::{Error, Framer, split_chunk};
use crate::source::opcua::wire::{self, Shaped, Structure, Type, Types, shape};

/// A connection from the Acknowledge on. On a protected one, chunks are sealed first, or else none would get far.
pub fn connection(bytes: &[u8]) {
    let Some((&choice, bytes)) = bytes.split_first() else { return };
    let mode = [None, Some(MessageSecurityMode::Sign), Some(MessageSecurityMode::SignAndEncrypt)];
    _ = converse(mode[usize::from(choice % 3)], choice & 0x80 == 0, bytes.into());
}

fn converse(mode: Option<MessageSecurityMode>, seal: bool, mut inbox: BytesMut) -> Result<(), Error> {
    let Some(greeting) = split_chunk(&mut inbox)? else { return Ok(()) };
    let mut framer = Framer::new(None, &wire::parse(&greeting)?);
    // With two equal nonces, both sides have the same keys.
    let keys = || mode.map(|mode| Keys::derive(SecurityPolicy::Basic256Sha256, mode, &[1; 32], &[1; 32]));
    let server = keys().filter(|_| seal);
    framer.token.keys = keys();
    while let Some(mut chunk) = split_chunk(&mut inbox)? {
        if chunk.starts_with(b"OPN") {
            framer.ask_for_token()?;
            framer.take_token(&chunk)?;
            framer.token.keys = keys();
            continue;
        }
        if let Some(server) = server.as_ref().filter(|_| chunk.len() >= MESSAGE_HEADER) {
            chunk = server.seal_padded(chunk.into())?.into();
        }
        framer.take_message(chunk)?;
        _ = framer.encode(&ua::ReadRequest::default().into());
    }
    Ok(())
}

/// The body of an answer.
pub fn answer(bytes: &[u8]) {
    static TYPES: LazyLock<Types> = LazyLock::new(types);
    let Some((&choice, bytes)) = bytes.split_first() else { return };
    match choice % 10 {
        0 => _ = wire::read_results(bytes, &TYPES),
        1 => _ = wire::data_changes(bytes, &TYPES),
        2 => _ = wire::events(bytes, &TYPES),
        3 => measure::<ua::ReadResponse>(bytes),
        4 => measure::<ua::CreateSessionResponse>(bytes),
        5 => measure::<ua::BrowseResponse>(bytes),
        6 => measure::<ua::PublishResponse>(bytes),
        7 => measure::<ua::CreateMonitoredItemsResponse>(bytes),
        8 => measure::<ua::CallResponse>(bytes),
        _ => measure::<ua::StructureDefinition>(bytes),
    }
}

/// The library must take the very bytes that were measured, or else it has read lengths that nobody checked.
fn measure<T: Shaped>(bytes: &[u8]) {
    let Some(size) = shape::size(T::SHAPE, bytes) else { return };
    let mut rest = bytes;
    if T::decode(&mut rest, &wire::context()).is_ok() {
        assert_eq!(bytes.len() - rest.len(), size);
    }
}

/// Structures of every kind, with the ids and encodings `i=100` and up. They hold each other and themselves.
fn types() -> Types {
    use StructureType as Kind;
    let id = |number: u32| NodeId::new(0, number);
    let mut types = Types::default();
    types.by_id.extend((1..=25).map(|number| (id(number.into()), Type::Builtin(number))));
    // Each field is a type, a rank and whether it is optional.
    let all: [(_, &[_]); _] = [
        (Kind::Structure, &[]),
        (Kind::Structure, &[(3, -1, false), (100, 1, false), (102, 2, false), (12, 3, false)]),
        (Kind::StructureWithOptionalFields, &[(24, -1, true), (102, -1, true), (103, 1, true), (22, -1, true)]),
        (Kind::Union, &[(101, -1, false), (103, -1, false), (23, 1, false)]),
        (Kind::StructureWithSubtypedValues, &[(101, -1, true), (6, 1, true)]),
        (Kind::UnionWithSubtypedValues, &[(104, -1, true), (105, -1, false)]),
    ];
    for ((structure_type, fields), number) in all.into_iter().zip(100..) {
        let field = |&(data_type, value_rank, is_optional)| ua::StructureField {
            data_type: id(data_type),
            value_rank,
            is_optional,
            ..Default::default()
        };
        let fields = Some(fields.iter().map(field).collect());
        let definition = ua::StructureDefinition { structure_type, fields, ..Default::default() };
        let structure = Arc::new(Structure::from(definition));
        types.by_id.insert(id(number), Type::Structure(structure.clone()));
        types.by_encoding.insert(id(number), structure);
    }
    types
}
