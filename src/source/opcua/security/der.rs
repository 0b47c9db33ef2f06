//! The little of X.509's encoding (RFC 5280) that the library leaves out.
//!
//! Its own certificates start at the moment they are made. A PLC whose clock is behind refuses those, and
//! one made before the agent's clock is set is useless. Ours have fixed dates.

const SEQUENCE: u8 = 0x30;
const OID: u8 = 0x06;
const OCTETS: u8 = 0x04;
const BITS: u8 = 0x03;
const INTEGER: u8 = 0x02;
const UTC_TIME: u8 = 0x17;
const NAME_IS_URI: u8 = 0x86;
const NAME_IS_HOST: u8 = 0x82;

/// The last arcs of extensions, under 2.5.29.
const SUBJECT_KEY_ID: u8 = 14;
const KEY_USAGE: u8 = 15;
const ALTERNATIVE_NAMES: u8 = 17;
const BASIC_CONSTRAINTS: u8 = 19;
const AUTHORITY_KEY_ID: u8 = 35;
const EXTENDED_KEY_USAGE: u8 = 37;

/// The last arcs of algorithms, under 1.2.840.113549.1.1.
const RSA: u8 = 1;
const SHA256_WITH_RSA: u8 = 11;

fn element(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let header = match (content.len() as u16).to_be_bytes() {
        [0, short @ 0..=0x7f] => vec![tag, short],
        [0, low] => vec![tag, 0x81, low],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [header, content].concat()
}

/// The first element's tag and content, and what follows it.
fn split(bytes: &[u8]) -> Option<(u8, &[u8], &[u8])> {
    let (tag, length, rest) = match *bytes {
        [tag, short @ 0..=0x7f, ref rest @ ..] => (tag, [0, short], rest),
        [tag, 0x81, low, ref rest @ ..] => (tag, [0, low], rest),
        [tag, 0x82, high, low, ref rest @ ..] => (tag, [high, low], rest),
        _ => return None,
    };
    let (content, rest) = rest.split_at_checked(u16::from_be_bytes(length).into())?;
    Some((tag, content, rest))
}

/// The whole elements at the start of `bytes`, such as the certificates of a chain.
pub fn elements(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || bytes.split_off(..bytes.len() - split(bytes)?.2.len()))
}

fn find(mut elements: &[u8], wanted: u8) -> Option<&[u8]> {
    loop {
        match split(elements)? {
            (tag, content, _) if tag == wanted => return Some(content),
            (_, _, rest) => elements = rest,
        }
    }
}

pub fn application_uri(certificate: &[u8]) -> Option<&str> {
    let id = extension_id(ALTERNATIVE_NAMES);
    let start = certificate.windows(id.len()).position(|window| window == id)?;
    let names = find(find(&certificate[start..], OCTETS)?, SEQUENCE)?;
    str::from_utf8(find(names, NAME_IS_URI)?).ok()
}

fn extension_id(arc: u8) -> Vec<u8> {
    element(OID, &[&[0x55, 0x1d, arc]])
}

fn extension(arc: u8, value: &[u8]) -> Vec<u8> {
    let critical: &[u8] = if matches!(arc, KEY_USAGE | BASIC_CONSTRAINTS) { &[0x01, 1, 0xff] } else { &[] };
    element(SEQUENCE, &[&extension_id(arc), critical, &element(OCTETS, &[value])])
}

fn algorithm(arc: u8) -> Vec<u8> {
    element(SEQUENCE, &[&element(OID, &[&[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, arc]]), &[0x05, 0]])
}

fn name(common_name: &str) -> Vec<u8> {
    let part = |arc: u8, text: &str| {
        element(0x31, &[&element(SEQUENCE, &[&element(OID, &[&[0x55, 4, arc]]), &element(0x0c, &[text.as_bytes()])])])
    };
    element(SEQUENCE, &[&part(10, "plantpost"), &part(3, common_name)])
}

/// The signed part of a self-signed client certificate, as OPC 10000-6, 6.2.2 asks for it.
pub fn unsigned(public_key: &[u8], key_id: &[u8], common_name: &str, uri: &str, host: &str) -> Vec<u8> {
    let purpose = |arc: u8| element(OID, &[&[0x2b, 6, 1, 5, 5, 7, 3, arc]]);
    let names = [element(NAME_IS_URI, &[uri.as_bytes()]), element(NAME_IS_HOST, &[host.as_bytes()])];
    let extensions = [
        extension(SUBJECT_KEY_ID, &element(OCTETS, &[key_id])),
        extension(AUTHORITY_KEY_ID, &element(SEQUENCE, &[&element(0x80, &[key_id])])),
        extension(BASIC_CONSTRAINTS, &element(SEQUENCE, &[])),
        // Signatures, non-repudiation, key and data encipherment, and signing itself.
        extension(KEY_USAGE, &element(BITS, &[&[2, 0xf4]])),
        // Some servers ask for server authentication even of a client.
        extension(EXTENDED_KEY_USAGE, &element(SEQUENCE, &[&purpose(1), &purpose(2)])),
        extension(ALTERNATIVE_NAMES, &element(SEQUENCE, &[&names.concat()])),
    ];
    let dates = [element(UTC_TIME, &[b"000101000000Z"]), element(UTC_TIME, &[b"491231235959Z"])];
    let parts = [
        element(0xa0, &[&element(INTEGER, &[&[2]])]),
        element(INTEGER, &[&[1], &key_id[..15]]),
        algorithm(SHA256_WITH_RSA),
        name(common_name),
        element(SEQUENCE, &[&dates.concat()]),
        name(common_name),
        element(SEQUENCE, &[&algorithm(RSA), &element(BITS, &[&[0], public_key])]),
        element(0xa3, &[&element(SEQUENCE, &[&extensions.concat()])]),
    ];
    element(SEQUENCE, &[&parts.concat()])
}

pub fn signed(unsigned: &[u8], signature: &[u8]) -> Vec<u8> {
    element(SEQUENCE, &[unsigned, &algorithm(SHA256_WITH_RSA), &element(BITS, &[&[0], signature])])
}
