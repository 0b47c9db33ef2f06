//! The checksum at the end of each row.

use serde::{Deserialize, Serialize};

use crate::queue::{Damage, Error};

/// What a row's CRC-32 covers, which also tells the format that wrote the row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksum {
    /// Format 1.
    Value,
    KeyAndValue,
}

impl Checksum {
    fn of(self, key: &[u8], value: &[u8]) -> [u8; 4] {
        // The key's part is never zero, so no row can pass as both kinds.
        let of_key = if self == Self::KeyAndValue { crc32fast::hash(key).max(1) } else { 0 };
        (crc32fast::hash(value) ^ of_key).to_le_bytes()
    }

    /// A row is its value in postcard's encoding, and then the checksum.
    pub fn encode(self, key: &[u8], value: &impl Serialize) -> Vec<u8> {
        let length = postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default());
        let row = length.and_then(|length| postcard::to_extend(value, Vec::with_capacity(length + 4)));
        let mut row = row.expect("stored types have known lengths");
        row.extend(self.of(key, &row));
        row
    }
}

/// A row that has passed its checksum.
#[derive(Clone, Copy)]
pub struct Checked<'a> {
    pub checksum: Checksum,
    pub value: &'a [u8],
}

impl<'a> Checked<'a> {
    pub fn new(key: &[u8], row: &'a [u8]) -> Result<Self, Error> {
        let (value, stored) = row.split_last_chunk().ok_or(Damage::Row)?;
        let checksum = [Checksum::KeyAndValue, Checksum::Value].into_iter().find(|it| it.of(key, value) == *stored);
        Ok(Self { checksum: checksum.ok_or(Damage::Row)?, value })
    }

    pub fn decode<T: Deserialize<'a>>(self) -> Result<T, Error> {
        Ok(postcard::from_bytes(self.value).map_err(|_| Damage::Row)?)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing;

    #[test]
    fn a_key_whose_checksum_is_zero_still_tells_the_format() {
        let key = crate::queue::format::key::record(crate::queue::Key { lane: 4952, position: 152_486 });
        assert_eq!(crc32fast::hash(&key), 0);
        for checksum in [Checksum::Value, Checksum::KeyAndValue] {
            assert_eq!(Checked::new(&key, &checksum.encode(&key, &"value")).unwrap().checksum, checksum);
        }
    }

    proptest! {
        #![proptest_config(testing::seeded(256))]

        #[test]
        fn a_flipped_bit_or_a_cut_is_reported(key: [u8; 17], value: String, place: prop::sample::Index, bit in 0..8u8) {
            let row = Checksum::KeyAndValue.encode(&key, &value);
            prop_assert_eq!(Checked::new(&key, &row).unwrap().decode::<String>().unwrap(), value);
            prop_assert!(Checked::new(&key, &row[..place.index(row.len())]).is_err());
            let mut both = [&key[..], &row].concat();
            *place.get_mut(&mut both) ^= 1u8 << bit;
            prop_assert!(Checked::new(&both[..17], &both[17..]).is_err());
        }
    }
}
