//! Keeps what was costly to get, for a time in proportion to that cost.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

const LONGEST: Duration = Duration::from_secs(600);

/// Changes when a file does.
pub type Stamp = Option<(u64, u64, i64, i64)>;

pub fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

pub struct Memo<K, T> {
    least: Duration,
    /// A value is kept this many times as long as it took to make.
    thrift: u32,
    kept: Option<(K, T, Instant)>,
}

impl<K: PartialEq, T: Clone> Memo<K, T> {
    pub fn new(least: Duration, thrift: u32) -> Self {
        Self { least, thrift, kept: None }
    }

    /// Makes the value afresh if its time is up, or `key` has changed.
    pub fn get(&mut self, key: K, make: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        if let Some((_, value, _)) = self.kept.as_ref().filter(|(old, _, until)| *old == key && began < *until) {
            return value.clone();
        }
        let value = make();
        self.kept = Some((key, value.clone(), began + (began.elapsed() * self.thrift).clamp(self.least, LONGEST)));
        value
    }

    pub fn forget(&mut self) {
        self.kept = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_made_again_only_when_its_file_changes() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut memo = Memo::new(LONGEST, 1);
        assert_eq!([1, 2].map(|new| memo.get(stamp(file.path()), || new)), [1, 1]);
        std::fs::write(&file, "changed").unwrap();
        assert_eq!([3, 4].map(|new| memo.get(stamp(file.path()), || new)), [3, 3]);
    }
}
