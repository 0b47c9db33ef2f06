//! A set of positions that takes about a bit for each, as long as they lie close together.

use std::collections::BTreeMap;

use crate::queue::Position;

#[derive(Default)]
pub struct Positions(BTreeMap<u64, u128>);

impl Positions {
    pub fn insert(&mut self, position: Position) {
        *self.0.entry(position / 128).or_default() |= 1 << (position % 128);
    }

    pub fn extend(&mut self, positions: impl IntoIterator<Item = Position>) {
        positions.into_iter().for_each(|position| self.insert(position));
    }

    pub fn contains(&self, position: Position) -> bool {
        self.0.get(&(position / 128)).is_some_and(|bits| bits & 1 << (position % 128) != 0)
    }

    pub fn highest(&self) -> Option<Position> {
        self.0.last_key_value().map(|(group, bits)| group * 128 + u64::from(bits.ilog2()))
    }
}
