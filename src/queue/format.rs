//! The bytes of keys and rows.
//!
//! A key is one letter and what follows it; numbers in keys are big-endian, so that they sort. A row is
//! postcard, then the CRC-32 of that. The header row never changes its form, so that any release can
//! read the version. Rows that change at most commits sort together, and so share a page.

use serde::{Deserialize, Serialize};

use super::{Error, Key};

/// Rises with each change to a key, or to a type that is stored.
///
/// Format 2 adds rows for markers and last values. Its trigger state has a version of its own, and is rewritten as it
/// changes.
pub const VERSION: u32 = 2;

pub const HEADER: u8 = b'a';
pub const LEDGER: u8 = b'b';
/// Then the destination. With a NUL after that, the row holds the session's markers.
pub const SESSION: u8 = b'c';
/// Then the lane's id.
pub const LANE: u8 = b'd';
/// Then the notification's own key.
pub const TRIGGER: u8 = b'e';
/// Then the destination, NUL and the topic. A topic that was sent holds no NUL.
pub const RETAINED: u8 = b'f';
/// Then the entry's number.
pub const TRIGGER_LOG: u8 = b'g';
/// Then the destination, NUL and the topic.
pub const LAST_VALUE: u8 = b'h';
/// These two are whole keys.
pub const CHECKPOINTS: u8 = b'k';
pub const GROUPS: u8 = b'l';
/// Then the lane's id and the position.
pub const RECORD: u8 = b'm';
/// These two begin a [`super::Name`].
pub const MARK: u8 = b'n';
pub const PART: u8 = b'p';
/// Then the source, NUL and the source's own key.
pub const NOTE: u8 = b's';
/// Then the line's number.
pub const HISTORY: u8 = b'z';

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub version: u32,
    pub queue_id: u64,
}

pub fn key(letter: u8, parts: &[&[u8]]) -> Vec<u8> {
    [letter].into_iter().chain(parts.iter().copied().flatten().copied()).collect()
}

pub fn record_key(key: Key) -> [u8; 17] {
    let mut bytes = [RECORD; 17];
    bytes[1..9].copy_from_slice(&key.lane.to_be_bytes());
    bytes[9..].copy_from_slice(&key.position.to_be_bytes());
    bytes
}

/// The number that ends a key.
pub fn number(key: &[u8]) -> Result<u64, Error> {
    key.last_chunk().map(|bytes| u64::from_be_bytes(*bytes)).ok_or_else(|| Error::Damaged("a key is too short".into()))
}

/// The text after a key's letter.
pub fn text(key: &[u8]) -> Result<&str, Error> {
    str::from_utf8(key.get(1..).unwrap_or_default()).map_err(|_| Error::Damaged("a key is not text".into()))
}

pub fn encode(value: &impl Serialize, row: &mut Vec<u8>) {
    row.clear();
    *row = postcard::to_extend(value, std::mem::take(row)).expect("stored types have known lengths");
    let checksum = crc32fast::hash(row);
    row.extend_from_slice(&checksum.to_le_bytes());
}

pub fn decode<'a, T: Deserialize<'a>>(row: &'a [u8]) -> Result<T, Error> {
    match row.split_last_chunk() {
        Some((body, checksum)) if crc32fast::hash(body) == u32::from_le_bytes(*checksum) => {
            postcard::from_bytes(body).map_err(|cause| Error::Damaged(format!("a row cannot be read: {cause}")))
        }
        _ => Err(Error::Damaged("a row fails its checksum".into())),
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use proptest::collection::vec;
    use proptest::option;
    use proptest::prelude::*;

    use super::*;
    use crate::message::{Form, Message, Qos, Route};
    use crate::queue::Record;
    use crate::testing;

    fn records() -> impl Strategy<Value = Record> {
        let texts = (".*", ".*", option::of(".*"), vec((".*", ".*"), 0..3), option::of(".*"));
        let numbers = (any::<u128>(), -9_000_000_000..9_000_000_000i64, any::<[u64; 3]>(), any::<u32>());
        (texts, numbers).prop_map(|((topic, content, group, fields, error), (uuid, time, [born, seq, age], count))| {
            let message = Message {
                uuid: uuid::Uuid::from_u128(uuid),
                time: Timestamp::from_nanosecond(i128::from(time) * 999_999_937).unwrap(),
                route: Route { topic: topic.into(), eoio: group.map(Into::into), ..testing::message(0).route },
                form: error.clone().map_or(Form::Envelope, |text| Form::Template { content_type: text.into() }),
                content,
                fields,
                ..testing::message(0)
            };
            Record { seq, attempts: count, last_error: error.map(Into::into), ..Record::new(message, born, age) }
        })
    }

    fn row(record: &Record) -> Vec<u8> {
        let mut row = Vec::new();
        encode(record, &mut row);
        row
    }

    #[test]
    fn a_record_has_the_bytes_of_format_1() {
        let record = Record { seq: 300, attempts: 2, ..Record::new(testing::message(7), 5, 9) };
        assert_eq!(record.message.route.qos, Qos::ExactlyOnce);
        let expected: &[&[u8]] = &[
            b"\x10\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x07",
            b"\x04part\x03mes\x0e\0\x04",
            b"\x03mes\x0aplant/part\x02\0\0",
            b"\0\x07{\"n\":7}\0\0",
            b"\x05\xac\x02\x09\x09\0\x02\0\0\0\0",
        ];
        assert_eq!(row(&record).split_last_chunk::<4>().unwrap().0, expected.concat());
    }

    proptest! {
        #![proptest_config(testing::seeded(256))]

        #[test]
        fn a_record_comes_back_as_it_was(record in records()) {
            prop_assert_eq!(decode::<Record>(&row(&record)).unwrap(), record);
        }

        #[test]
        fn a_flipped_bit_or_a_cut_is_reported(record in records(), place: prop::sample::Index, bit in 0..8u8) {
            let mut row = row(&record);
            let place = place.index(row.len());
            prop_assert!(decode::<Record>(&row[..place]).is_err());
            row[place] ^= 1u8 << bit;
            prop_assert!(decode::<Record>(&row).is_err());
        }

        #[test]
        fn keys_sort_by_lane_and_then_position(a: (u64, u64), b: (u64, u64)) {
            let key = |(lane, position)| record_key(Key { lane, position });
            prop_assert_eq!(key(a).cmp(&key(b)), a.cmp(&b));
            prop_assert_eq!(key((a.0, b.1)).cmp(&key(a)), b.1.cmp(&a.1));
        }
    }
}
