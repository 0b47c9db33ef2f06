//! What a folder source has handed over, as its notes in the queue say. It does no I/O.
//!
//! | Key         | Value                                                                        |
//! |-------------|------------------------------------------------------------------------------|
//! | `ID`        | the entry of that id in `taking/` is committed, as far as this [`Mark`]      |
//! | `/NAME`     | the versions of a left file that were taken, newest first, and then its mark |
//! | `done/NAME` | what is known of a file that was [moved](Moved) lately                       |
//! | `most`      | the most left files that the folder has held at once                         |
//!
//! A listing that lacks a file proves nothing, as the share may be away or half back. So the note of a missing file
//! is forgotten only to keep the number of notes bounded.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::sync::Arc;

use uuid::Uuid;

use super::files::{DONE, FileVersion};
use super::growth::Mark;
use super::moved::Moved;
use crate::document::Note;

/// How many left files are remembered beyond the most that the folder has held.
const SPARE_FILES: usize = 100_000;
/// How many ids are remembered that are not in `taking/`. A crash leaves a few.
const SPARE_IDS: usize = 1000;
/// A mount point may hold another file of the same name, so more than the last version is remembered.
const VERSIONS: usize = 4;
/// A version is the file's time in nanoseconds, and then its size.
const TIME_BYTES: usize = 16;
const VERSION_BYTES: usize = TIME_BYTES + 8;
const MOST: &str = "most";
/// That note is rounded up to this, so that it is seldom written.
const MOST_STEP: usize = 1000;

/// As committed, or about to be.
#[derive(Default)]
pub struct Notes {
    ids: BTreeMap<Uuid, Option<Mark>>,
    pub moved: Moved,
    left: HashMap<String, Vec<u8>>,
    most: Option<usize>,
}

/// No id holds a slash.
fn name_key(name: &OsStr) -> String {
    format!("/{}", name.as_encoded_bytes().escape_ascii())
}

fn version(file: &FileVersion) -> Vec<u8> {
    [&file.modified.as_nanosecond().to_be_bytes()[..], &file.size.to_be_bytes()].concat()
}

/// The versions in the note of a left file, and its mark. Version 0.1.0 wrote no mark.
fn divide(note: &[u8]) -> (&[u8], &[u8]) {
    const { assert!(Mark::BYTES < VERSION_BYTES) };
    note.split_at(note.len() - note.len() % VERSION_BYTES)
}

impl Notes {
    pub fn new(recalled: Vec<(String, Vec<u8>)>) -> Self {
        let mut notes = Self::default();
        for (key, value) in recalled {
            if key == MOST {
                notes.most = value.try_into().ok().map(|bytes| u64::from_be_bytes(bytes) as usize);
            } else if let Ok(id) = key.parse() {
                notes.ids.insert(id, Mark::from_bytes(&value));
            } else if key.starts_with(DONE) {
                notes.moved.recall(&value);
            } else {
                notes.left.insert(key, value);
            }
        }
        notes
    }

    pub fn has_id(&self, id: Uuid) -> bool {
        self.ids.contains_key(&id)
    }

    pub fn add_id(&mut self, id: Uuid, mark: Option<Mark>) -> Note {
        self.ids.insert(id, mark);
        (id.to_string(), Some(mark.map(Mark::to_bytes).unwrap_or_default()))
    }

    /// The file of that entry is now at `path`.
    pub fn add_moved(&mut self, id: Uuid, name: &OsStr, path: &OsStr) -> Vec<Note> {
        match self.ids.get(&id).copied().flatten() {
            Some(mark) => self.moved.add(path, name, mark),
            None => Vec::from_iter(self.moved.remove(path)),
        }
    }

    pub fn forget_id(&mut self, id: Uuid) -> Note {
        self.ids.remove(&id);
        (id.to_string(), None)
    }

    /// The oldest of the ids that are not `present`, as far as there are too many.
    pub fn surplus_ids(&self, present: &HashSet<Uuid>) -> Vec<Uuid> {
        self.ids.keys().rev().filter(|id| !present.contains(id)).skip(SPARE_IDS).copied().collect()
    }

    pub fn has_version(&self, file: &FileVersion) -> bool {
        let taken = self.left.get(&name_key(&file.name));
        taken.is_some_and(|taken| taken.chunks(VERSION_BYTES).any(|taken| *taken == version(file)))
    }

    pub fn name_before_move(&self, path: &OsStr) -> Option<Arc<str>> {
        self.moved.get(path).map(|(name, _)| name.clone())
    }

    /// Of a file that is left, or was moved.
    pub fn mark(&self, path: &OsStr) -> Option<Mark> {
        let left = || Mark::from_bytes(divide(self.left.get(&name_key(path))?).1);
        self.moved.get(path).map(|(_, mark)| mark).or_else(left)
    }

    /// `is_all` says that nothing remains to be taken of this version.
    pub fn set_mark(&mut self, file: &FileVersion, mark: Mark, is_all: bool) -> Option<Note> {
        if file.is_moved() {
            return self.moved.set_mark(&file.name, mark);
        }
        Some(self.set_left(file, is_all, &mark.to_bytes()))
    }

    /// Nothing remains to be taken of this version, and no later one continues it.
    pub fn close(&mut self, file: &FileVersion) -> Option<Note> {
        if file.is_moved() { self.moved.remove(&file.name) } else { Some(self.set_left(file, true, &[])) }
    }

    fn set_left(&mut self, file: &FileVersion, adds_version: bool, mark: &[u8]) -> Note {
        let key = name_key(&file.name);
        let note = self.left.entry(key.clone()).or_default();
        let mut versions = if adds_version { version(file) } else { Vec::new() };
        versions.extend(divide(note).0);
        versions.truncate(VERSIONS * VERSION_BYTES);
        *note = [&versions, mark].concat();
        (key, Some(note.clone()))
    }

    /// Bounds the notes of left files, given every name in the folder. Those with the oldest times go first.
    pub fn trim<'a>(&mut self, present: impl ExactSizeIterator<Item = &'a OsStr>) -> Vec<Note> {
        let mut changes = Vec::new();
        // A queue that lacks the note has only notes of files that stood in the folder together.
        let most = present.len().max(self.most.unwrap_or(self.left.len())).next_multiple_of(MOST_STEP);
        if !self.left.is_empty() && self.most.replace(most) != Some(most) {
            changes.push((MOST.into(), Some((most as u64).to_be_bytes().into())));
        }
        let surplus = self.left.len().saturating_sub(most + SPARE_FILES);
        if surplus >= MOST_STEP {
            let present: HashSet<String> = present.map(name_key).collect();
            let missing = self.left.iter().filter(|(key, _)| !present.contains(*key));
            let mut missing: Vec<_> =
                missing.map(|(key, it)| (it.first_chunk().copied().map(i128::from_be_bytes), key)).collect();
            missing.sort_unstable();
            let forgotten: Vec<String> = missing.into_iter().take(surplus).map(|(_, key)| key.clone()).collect();
            forgotten.iter().for_each(|key| _ = self.left.remove(key));
            changes.extend(forgotten.into_iter().map(|key| (key, None)));
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn file(number: usize) -> FileVersion {
        FileVersion {
            name: number.to_string().into(),
            modified: Timestamp::from_second(number as i64).unwrap(),
            size: 1,
        }
    }

    fn names(files: &[FileVersion]) -> impl ExactSizeIterator<Item = &OsStr> {
        files.iter().map(|file| file.name.as_os_str())
    }

    #[test]
    fn the_notes_of_version_0_1_0_are_understood() {
        let id = "018f0000-0000-7000-8000-000000000001";
        let version = [&7_000_000_000_i128.to_be_bytes()[..], &1_u64.to_be_bytes()].concat();
        let notes = Notes::new(vec![("/7".into(), version), (id.into(), Vec::new())]);
        assert!(notes.has_id(id.parse().unwrap()) && notes.has_version(&file(7)));
        assert!(!notes.has_version(&FileVersion { size: 2, ..file(7) }));
    }

    #[test]
    fn a_large_share_that_is_away_is_remembered_whole_across_restarts() {
        let mut first = Notes::default();
        let mut stored: HashMap<_, _> = (0..SPARE_FILES + 5000).map(|n| first.close(&file(n)).unwrap()).collect();
        for _ in 0..2 {
            let mut notes = Notes::new(stored.iter().map(|(key, it)| (key.clone(), it.clone().unwrap())).collect());
            stored.extend(notes.trim(names(&[file(999_999)])));
            assert!(notes.has_version(&file(0)) && stored.values().all(Option::is_some));
        }
    }

    #[test]
    fn the_notes_of_files_that_are_gone_are_bounded_and_those_of_files_that_stay_are_kept() {
        let mut notes = Notes::default();
        for number in 0..SPARE_FILES + 5000 {
            notes.close(&file(number));
            notes.trim(names(&[file(0), file(number)]));
        }
        assert!(notes.left.len() < SPARE_FILES + 2 * MOST_STEP);
        assert_eq!([0, 1, 5000].map(|number| notes.has_version(&file(number))), [true, false, true]);
    }

    #[test]
    fn only_the_oldest_ids_that_are_gone_are_surplus() {
        let mut notes = Notes::default();
        (0..SPARE_IDS as u128 + 2).for_each(|id| _ = notes.add_id(Uuid::from_u128(id), None));
        assert_eq!(notes.surplus_ids(&[Uuid::from_u128(0)].into()), [Uuid::from_u128(1)]);
    }
}
