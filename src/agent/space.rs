//! Giving unused space back: the queue's to the file system, and the heap's to the kernel.

use crate::queue::{SpaceLevel, StateDir};

/// The file is compacted when it is this much more than twice what it needs.
const WASTE: u64 = 8 << 20;

#[derive(Default)]
pub struct Space {
    /// What the last compaction left beyond the messages, such as trigger state.
    overhead: u64,
}

impl Space {
    /// Compacting takes time in proportion to what is stored, so it waits for a drained queue or a short disk.
    pub fn wants_compaction(&self, folder: &StateDir, disk: SpaceLevel, stored: u64) -> bool {
        let is_short = disk != SpaceLevel::Enough;
        let waste = if is_short { WASTE / 8 } else { WASTE };
        (is_short || stored < WASTE) && folder.queue_size() > 2 * (2 * stored + self.overhead) + waste
    }

    pub fn compacted(&mut self, folder: &StateDir, stored: u64) {
        self.overhead = folder.queue_size().saturating_sub(2 * stored);
    }
}

/// glibc keeps what is freed in the middle of its heap, such as a large agent file's tree or a burst of messages.
pub fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and any thread may call it.
    unsafe {
        libc::malloc_trim(0);
    }
}
