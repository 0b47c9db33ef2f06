//! A commit as a value: what it does to rows, and its place among the other commits.

use serde::{Deserialize, Serialize};

use super::Checksum;
use crate::queue::format::Bytes;

/// Its fields are part of the queue's format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    /// Rises with each commit, for as long as the queue exists.
    pub sequence: u64,
    /// Keys with their rows, in the order in which they take effect. `None` removes a row.
    pub rows: Vec<(Bytes, Option<Bytes>)>,
}

impl Commit {
    pub fn put(&mut self, key: impl Into<Vec<u8>>, value: &impl Serialize) {
        let key = key.into();
        let row = Checksum::KeyAndValue.encode(&key, value);
        self.put_row(key, row);
    }

    pub fn put_row(&mut self, key: impl Into<Vec<u8>>, row: Vec<u8>) {
        self.rows.push((Bytes(key.into()), Some(Bytes(row))));
    }

    pub fn remove(&mut self, key: impl Into<Vec<u8>>) {
        self.rows.push((Bytes(key.into()), None));
    }

    /// `None` removes the row.
    pub fn set(&mut self, key: impl Into<Vec<u8>>, value: Option<impl Serialize>) {
        match value {
            Some(value) => self.put(key, &value),
            None => self.remove(key),
        }
    }

    pub fn size(&self) -> usize {
        self.rows.iter().map(|(key, row)| key.0.len() + row.as_ref().map_or(0, |row| row.0.len())).sum()
    }
}
