//! Writes checkpoints with redb.

use std::ops::Bound;
use std::panic::AssertUnwindSafe;

use redb::{StorageBackend, TableDefinition};

use super::File;
use super::rows::Recent;
use super::tree::{Head, Pair, Pairs, Tree};
use crate::queue::{Damage, Error};

const NAME: &str = "plantpost";
const TABLE: TableDefinition<&[u8], &[u8]> = TableDefinition::new(NAME);
type Table<'a> = redb::Table<'a, &'static [u8], &'static [u8]>;

const CACHE: usize = 512 << 10;
/// After a crash redb walks the whole file, unless each transaction also saves which pages are free.
/// Up to this size the walk takes a fraction of a second.
const QUICK_REPAIR_FROM: u64 = 64 << 20;

pub struct Database {
    redb: redb::Database,
    file: File,
}

/// What a checkpoint does to the table. redb is many times faster for a run of neighbours than for one row at a time.
enum Edit<'a> {
    Replace(&'a [u8], &'a [u8]),
    /// New rows with no old one between them.
    Insert(Vec<(&'a [u8], &'a [u8])>),
    /// All rows from one key to another.
    Remove(&'a [u8], &'a [u8]),
}

/// Only calls into redb belong in here: it may panic at a damaged page.
fn guarded<T>(call: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    std::panic::catch_unwind(AssertUnwindSafe(call)).unwrap_or(Err(Damage::Page.into()))
}

impl Database {
    /// Makes an empty table in an empty file.
    pub fn create(file: File) -> Result<Self, Error> {
        let database = Self::open_unchecked(file)?;
        database.apply(&[])?;
        Ok(database)
    }

    pub fn open(file: File) -> Result<Self, Error> {
        let head = Head::read(&file)?;
        head.check_sizes()?;
        if head.is_trusted() {
            Tree::check_system_tables(&file, head.current()?)?;
        }
        Self::open_unchecked(file)
    }

    fn open_unchecked(file: File) -> Result<Self, Error> {
        let open = || Ok(redb::Database::builder().set_cache_size(CACHE).create_with_backend(file.clone())?);
        Ok(Self { redb: guarded(open)?, file })
    }

    /// The table as the last transaction left it.
    pub fn tree(&self) -> Result<Tree, Error> {
        Tree::open(&self.file, Head::read(&self.file)?.current()?, NAME)
    }

    /// Makes the recent rows part of the table, durably. This makes `tree` stale.
    pub fn write(&self, tree: &Tree, recent: &Recent) -> Result<(), Error> {
        self.apply(&plan(tree, recent)?)
    }

    /// Gives unused space back to the file system. This makes every tree stale.
    pub fn compact(&mut self) -> Result<(), Error> {
        guarded(|| Ok(self.redb.compact(redb::CompactionMode::Balanced).map(drop)?))
    }

    fn apply(&self, edits: &[Edit<'_>]) -> Result<(), Error> {
        let is_large = self.file.len()? >= QUICK_REPAIR_FROM;
        guarded(|| {
            let mut transaction = self.redb.begin_write()?;
            // With one phase, redb would take a damaged transaction for an unfinished one, and drop it in silence.
            transaction.set_two_phase_commit(true);
            transaction.set_quick_repair(is_large);
            let mut table = transaction.open_table(TABLE)?;
            edits.iter().try_for_each(|edit| edit.apply(&mut table))?;
            drop(table);
            Ok(transaction.commit()?)
        })
    }
}

impl Edit<'_> {
    fn apply(&self, table: &mut Table<'_>) -> Result<(), Error> {
        match self {
            Self::Replace(key, row) => drop(table.insert(key, row)?),
            Self::Insert(rows) => {
                let mut cursor = table.upper_bound_mut(Bound::Included(rows[0].0))?;
                rows.iter().try_for_each(|(key, row)| cursor.insert_before(key, row))?;
                cursor.close()?;
            }
            Self::Remove(first, last) if first == last => drop(table.remove(first)?),
            Self::Remove(first, last) => table.retain_in(*first..=*last, |_, _| false)?,
        }
        Ok(())
    }
}

/// Walks the table beside the recent rows. That also checks the pages which redb is about to copy or merge,
/// as it would give a damaged one a fresh checksum.
fn plan<'a>(tree: &Tree, recent: &'a Recent) -> Result<Vec<Edit<'a>>, Error> {
    let mut edits = Vec::new();
    let mut old = OldRows::from(tree, &[])?;
    // No old row stays between the last edit and the present key.
    let mut is_neighbour = false;
    for (key, row) in recent {
        if old.next.as_ref().is_some_and(|next| next.key() < &**key) {
            old = OldRows::from(tree, key)?;
            is_neighbour = false;
        }
        let exists = old.next.as_ref().is_some_and(|next| next.key() == &**key);
        if exists {
            old.advance()?;
        }
        match (row, edits.last_mut().filter(|_| is_neighbour)) {
            (None, _) if !exists => continue,
            (None, Some(Edit::Remove(_, last))) => *last = key,
            (None, _) => edits.push(Edit::Remove(key, key)),
            (Some(row), _) if exists => edits.push(Edit::Replace(key, row)),
            (Some(row), Some(Edit::Insert(rows))) => rows.push((key, row)),
            (Some(row), _) => edits.push(Edit::Insert(vec![(key, row)])),
        }
        is_neighbour = true;
    }
    for edit in &edits {
        if let Edit::Remove(first, last) = edit {
            [first, last].into_iter().try_for_each(|key| tree.check_neighbours(key))?;
        }
    }
    Ok(edits)
}

struct OldRows<'a> {
    next: Option<Pair>,
    rest: Pairs<'a>,
}

impl<'a> OldRows<'a> {
    fn from(tree: &'a Tree, key: &[u8]) -> Result<Self, Error> {
        let mut rest = tree.from(key)?;
        Ok(Self { next: rest.next().transpose()?, rest })
    }

    fn advance(&mut self) -> Result<(), Error> {
        self.next = self.rest.next().transpose()?;
        Ok(())
    }
}
