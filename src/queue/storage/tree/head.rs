//! The start of redb's file, which names the roots of its last two transactions.

use xxhash_rust::xxh3::xxh3_128;

use super::page::{PAGE, Pointer, REGION_PAGES, Widths};
use crate::queue::storage::File;
use crate::queue::{Damage, Error};

const FLAGS: usize = 9;
const SECOND_SLOT_IS_CURRENT: u8 = 1;
const LEFT_OPEN: u8 = 2;
const TWO_PHASE_COMMIT: u8 = 4;
const SLOT: usize = 128;

/// One of redb's transactions.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub transaction: u64,
    /// Each of these trees lists tables by name.
    pub tables: Option<Pointer>,
    /// redb's record of its free pages.
    pub system_tables: Option<Pointer>,
}

impl Slot {
    /// `None` if it fails its checksum.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (content, checksum) = bytes.split_last_chunk()?;
        let root = |flag: usize, at: usize| Pointer::of_root(&content[at..]).filter(|_| content[flag] != 0);
        let transaction = u64::from_le_bytes(*content.last_chunk()?);
        (xxh3_128(content) == u128::from_le_bytes(*checksum)).then(|| Self {
            transaction,
            tables: root(1, 8),
            system_tables: root(2, 40),
        })
    }
}

pub struct Head(Vec<u8>);

impl Head {
    pub fn read(file: &File) -> Result<Self, Error> {
        file.read_at(0, 64 + 2 * SLOT).map(Self)
    }

    /// No checksum covers the sizes of pages and regions, and every queue has the same.
    pub fn check_sizes(&self) -> Result<(), Error> {
        let sizes = [PAGE, 0, REGION_PAGES].map(|size| (size as u32).to_le_bytes());
        if self.0[12..24] == *sizes.as_flattened() { Ok(()) } else { Err(Damage::Head.into()) }
    }

    /// The bytes of the current slot, and of the other.
    pub fn slots(&self) -> [&[u8]; 2] {
        let (first, second) = self.0[64..].split_at(SLOT);
        if self.0[FLAGS] & SECOND_SLOT_IS_CURRENT == 0 { [first, second] } else { [second, first] }
    }

    pub fn current(&self) -> Result<Slot, Error> {
        Ok(Slot::parse(self.slots()[0]).ok_or(Damage::Head)?)
    }

    /// This is so after a crash in the middle of a transaction, or if the flag that names the current slot has flipped.
    pub fn is_other_slot_newer(&self) -> bool {
        let [Some(current), Some(other)] = self.slots().map(Slot::parse) else { return false };
        // redb's own repair changes no table, and marks the file as closed before it has finished.
        other.transaction > current.transaction && other.tables != current.tables
    }

    pub fn was_left_open(&self) -> bool {
        self.0[FLAGS] & LEFT_OPEN != 0
    }

    /// Whether redb may use the current slot without checking its pages.
    pub fn is_trusted(&self) -> bool {
        self.0[FLAGS] & TWO_PHASE_COMMIT != 0
    }
}

/// Where a table's tree begins.
#[derive(Clone, Copy, Debug, Default)]
pub struct Root {
    /// `None` if the table is empty.
    pub page: Option<Pointer>,
    pub widths: Widths,
}

impl Root {
    /// A tree that lists tables has keys and values of any length.
    pub fn of_tables(page: Option<Pointer>) -> Self {
        Self { page, widths: Widths::default() }
    }

    /// Reads a value of a tree that lists tables.
    pub fn parse(definition: &[u8]) -> Result<Self, Error> {
        let bytes: &[u8; 52] = definition.first_chunk().ok_or(Damage::Page)?;
        let width = |at: usize| {
            let width = u32::from_le_bytes(*bytes[at + 1..].first_chunk()?);
            (bytes[at] != 0).then_some(width as usize)
        };
        let page = Pointer::of_root(&bytes[10..]).filter(|_| bytes[9] != 0);
        Ok(Self { page, widths: Widths { key: width(42), value: width(47) } })
    }
}
