//! The rows as they are now: the last checkpoint, and over it what has been committed since.

use std::cmp::Ordering;
use std::collections::{BTreeMap, btree_map};
use std::iter::Peekable;
use std::ops::Bound;

use serde::Deserialize;

use super::tree::{Pair, Pairs, Tree};
use super::{Checked, Commit};
use crate::queue::Error;

/// By key, the rows that have changed since the last checkpoint. `None` stands for one that is removed.
pub type Recent = BTreeMap<Stored, Option<Stored>>;
type Stored = Box<[u8]>;

/// About what an entry of [`Recent`] costs in memory, beyond its bytes.
const OVERHEAD: usize = 64;

pub struct Rows {
    pub(super) tree: Tree,
    pub(super) recent: Recent,
    /// The memory that `recent` takes.
    pub(super) recent_size: usize,
}

pub enum Row<'a> {
    Recent(&'a [u8], &'a [u8]),
    Checkpointed(Pair),
}

impl Row<'_> {
    pub fn key(&self) -> &[u8] {
        match self {
            Self::Recent(key, _) => key,
            Self::Checkpointed(pair) => pair.key(),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Recent(_, row) => row,
            Self::Checkpointed(pair) => pair.value(),
        }
    }

    pub fn checked(&self) -> Result<Checked<'_>, Error> {
        Checked::new(self.key(), self.bytes())
    }

    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        self.checked()?.decode()
    }
}

impl Rows {
    pub(super) fn new(tree: Tree) -> Self {
        Self { tree, recent: Recent::new(), recent_size: 0 }
    }

    pub(super) fn apply(&mut self, commit: Commit) {
        let size = |row: &Option<Stored>| row.as_ref().map_or(0, |row| row.len());
        for (key, row) in commit.rows {
            let (key, row) = (key.0.into_boxed_slice(), row.map(|row| row.0.into_boxed_slice()));
            let key_size = key.len() + OVERHEAD;
            self.recent_size += key_size + size(&row);
            if let Some(replaced) = self.recent.insert(key, row) {
                self.recent_size -= key_size + size(&replaced);
            }
        }
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Row<'_>>, Error> {
        match self.recent.get_key_value(key) {
            Some((key, row)) => Ok(row.as_ref().map(|row| Row::Recent(key, row))),
            None => Ok(self.tree.get(key)?.map(Row::Checkpointed)),
        }
    }

    /// The rows whose keys begin with `prefix`, in order.
    pub fn with_prefix<'a>(&'a self, prefix: &[u8]) -> Result<Range<'a>, Error> {
        self.range(prefix, prefix.len())
    }

    /// The rows from a key on, as long as their keys share its first `prefix` bytes.
    pub fn range<'a>(&'a self, from: &[u8], prefix: usize) -> Result<Range<'a>, Error> {
        let recent = self.recent.range::<[u8], _>((Bound::Included(from), Bound::Unbounded)).peekable();
        Ok(Range { prefix: from[..prefix].into(), recent, checkpointed: self.tree.from(from)?.peekable() })
    }
}

pub struct Range<'a> {
    prefix: Box<[u8]>,
    recent: Peekable<btree_map::Range<'a, Stored, Option<Stored>>>,
    checkpointed: Peekable<Pairs<'a>>,
}

impl<'a> Iterator for Range<'a> {
    type Item = Result<Row<'a>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let recent = self.recent.peek().map(|(key, _)| &key[..]).filter(|key| key.starts_with(&self.prefix));
            let order = match (self.checkpointed.peek(), recent) {
                (Some(Err(_)), _) => Ordering::Less,
                (Some(Ok(pair)), Some(recent)) => pair.key().cmp(recent),
                (Some(Ok(pair)), None) if pair.key().starts_with(&self.prefix) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (_, None) => return None,
            };
            match order {
                Ordering::Less => return self.checkpointed.next().map(|pair| pair.map(Row::Checkpointed)),
                Ordering::Equal => drop(self.checkpointed.next()),
                Ordering::Greater => {}
            }
            if let (key, Some(row)) = self.recent.next()? {
                return Some(Ok(Row::Recent(key, row)));
            }
        }
    }
}
