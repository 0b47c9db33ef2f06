//! Makes the request for one message or bundle.

use bytes::Bytes;
use hyper::Uri;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use uuid::Uuid;

use super::{Endpoint, Method, Unsendable, target};

/// The envelope field `track_id` goes in the header `Plantpost-Track-Id`.
pub(super) const FIELD_PREFIX: &str = "plantpost-";
/// A header holds only ASCII, and loses the spaces at its ends.
const IN_FIELD: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

/// What a message or a bundle gives to its request.
pub struct Parcel<'a> {
    /// The `topic` of its route. See [`target`].
    pub target: &'a str,
    /// The message's `uuid`, or the [`bundle_key`].
    pub key: Uuid,
    /// It must be the same at every try, because a server may refuse a known key with another body.
    pub body: Bytes,
    pub content_type: &'a str,
    pub redelivery_count: u32,
    /// The envelope fields that the body does not hold, by their names in the envelope.
    pub fields: &'a [(String, String)],
}

/// The client adds the credentials and the user's headers. There is no `Debug`, because `uri` may hold a token.
#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub fn request(endpoint: &Endpoint, parcel: Parcel<'_>) -> Result<Request, Unsendable> {
    let (method, path) = target::split(parcel.target).ok_or(Unsendable::NotForHttp)?;
    let value = |text: &str| HeaderValue::from_str(text).map_err(|_| Unsendable::BadHeader);
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, value(parcel.content_type)?);
    headers.insert("idempotency-key", value(&format!("\"{}\"", parcel.key))?);
    for (name, text) in parcel.fields {
        headers.insert(field_header(name)?, value(&utf8_percent_encode(text, IN_FIELD).to_string())?);
    }
    headers.insert(field_header("redelivery_count")?, parcel.redelivery_count.into());
    Ok(Request { method, uri: target::uri(endpoint, path)?, headers, body: parcel.body })
}

fn field_header(field: &str) -> Result<HeaderName, Unsendable> {
    format!("{FIELD_PREFIX}{}", field.replace('_', "-")).parse().map_err(|_| Unsendable::BadHeader)
}

/// The key of a bundle with these members. Other members give another key, so a server never takes a bundle for
/// one that it has seen and drops the messages that are new in it. A bundle of one has another body than its member
/// alone, and so another key too.
pub fn bundle_key(members: &[Uuid]) -> Uuid {
    let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
    members.iter().for_each(|uuid| digest.update(uuid.as_bytes()));
    let start = *digest.finish().as_ref().first_chunk().expect("SHA-256 gives 32 bytes");
    uuid::Builder::from_custom_bytes(start).into_uuid()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn made(target: &str, fields: &[(String, String)]) -> Result<Request, Unsendable> {
        let (key, body) = (Uuid::from_u128(7), Bytes::from("a;b"));
        let parcel = Parcel { target, key, body, content_type: "text/csv", redelivery_count: 2, fields };
        request(&"http://localhost/api".parse().unwrap(), parcel)
    }

    #[test]
    fn the_envelope_goes_in_headers_as_text() {
        let request = made("PUT /parts/7", &[("track_id".into(), " 5% ä\r\nHost: x".into())]).unwrap();
        assert_eq!((request.method, request.uri.path(), &*request.body), (Method::Put, "/api/parts/7", &b"a;b"[..]));
        let headers: Vec<_> = request.headers.iter().map(|(name, it)| (name.as_str(), it.to_str().unwrap())).collect();
        let expected = [
            ("content-type", "text/csv"),
            ("idempotency-key", "\"00000000-0000-0000-0000-000000000007\""),
            ("plantpost-track-id", "%205%25%20%C3%A4%0D%0AHost:%20x"),
            ("plantpost-redelivery-count", "2"),
        ];
        assert_eq!(headers, expected);
    }

    #[test]
    fn a_message_with_an_mqtt_topic_is_refused() {
        for topic in ["plant/press-1", "", "POST office/1"] {
            assert_eq!(made(topic, &[]).err(), Some(Unsendable::NotForHttp));
        }
    }

    #[test]
    fn a_bundle_has_the_same_key_only_with_the_same_members() {
        let [a, b, c] = [1, 2, 3].map(Uuid::from_u128);
        // A bundle may be sent again by a later release, so its key must never change.
        assert_eq!(bundle_key(&[a, b]).to_string(), "78d68721-debb-823c-b880-232869a63e25");
        let keys = [&[a][..], &[a, b], &[b, a], &[a, b, c]].map(bundle_key);
        assert!(keys[0] != a && std::collections::BTreeSet::from(keys).len() == 4);
    }
}
