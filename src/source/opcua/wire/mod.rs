//! Bytes to and from a server: the secure channel, and the values in its answers.
//!
//! The library supplies the message types and the cryptography. Its own transport is not used: that one
//! leaves Nagle's algorithm on, has no time-outs, cannot take a certificate chain, and drops the
//! connection over one value that it cannot decode.

mod channel;
mod decode;
mod framer;
mod shape;
mod types;

use std::sync::LazyLock;
use std::time::Duration;

use opcua::types::{
    BinaryEncodable, ByteStringBody, Context, ContextOwned, DecodingOptions, ExtensionObject, FallbackTypeLoader,
    NamespaceMap, ObjectId, TypeLoaderCollection,
};

pub use channel::Channel;
pub use decode::{Decoded, Definition, Sample, data_changes, events, read_results, time};
pub use framer::Protection;
#[cfg(fuzzing)]
pub use framer::fuzz;
pub use shape::Shaped;
pub use types::{Field, Structure, Type, Types};

use super::Error;

/// The largest answer that is taken.
pub const LARGEST_MESSAGE: usize = 64 << 20;
/// The least time that a server gets for a step that needs its private key. A small PLC takes many seconds.
pub const RSA_TIMEOUT: Duration = Duration::from_secs(30);

/// Leaves every ExtensionObject as bytes, for [`decode`] or [`unwrap`].
fn new_context() -> ContextOwned {
    let options = DecodingOptions {
        max_message_size: LARGEST_MESSAGE,
        max_chunk_count: 0,
        max_string_length: LARGEST_MESSAGE,
        max_byte_string_length: LARGEST_MESSAGE,
        max_array_length: 1 << 20,
        ..DecodingOptions::default()
    };
    let mut loaders = TypeLoaderCollection::new_empty();
    loaders.add_type_loader(FallbackTypeLoader);
    ContextOwned::new(NamespaceMap::new(), loaders, options)
}

fn context() -> Context<'static> {
    static CONTEXT: LazyLock<ContextOwned> = LazyLock::new(new_context);
    CONTEXT.context()
}

pub fn parse<T: Shaped>(mut bytes: &[u8]) -> Result<T, Error> {
    take(&mut bytes)
}

/// Parses the start of `bytes`, and leaves the rest. The library decodes nothing but through here.
fn take<T: Shaped>(bytes: &mut &[u8]) -> Result<T, Error> {
    let measured = shape::size(T::SHAPE, bytes).and_then(|size| bytes.split_off(..size));
    let mut encoded = measured.ok_or_else(|| Error::unreadable("it is cut short, too long or nested too deeply"))?;
    Ok(T::decode(&mut encoded, &context())?)
}

/// The body of `object`, if it has this encoding.
pub fn unwrap(object: &ExtensionObject, encoding: ObjectId) -> Option<&[u8]> {
    let body = object.inner_as::<ByteStringBody>()?;
    (*body.encoding_id() == encoding).then(|| body.raw_body().as_ref())
}

pub fn encode(value: &impl BinaryEncodable) -> Vec<u8> {
    value.encode_to_vec(&context())
}
