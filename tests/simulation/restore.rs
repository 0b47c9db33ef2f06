//! Backups of the agent's disk, and putting them back.

use plantpost::clock::Now;

use crate::checker::Contents;
use crate::world::World;

#[derive(Clone)]
pub struct Backup {
    files: [Vec<u8>; 2],
    contents: Contents,
    made: Now,
    has_jumped: bool,
}

impl World<'_> {
    /// A snapshot of the disk, also while the agent runs. None is made while a commit's outcome is unknown.
    pub fn back_up(&mut self) {
        if self.failed_commit.is_none() {
            trace!("a backup is made");
            let (files, contents) = (self.disk.files(), self.checker.contents());
            self.backup = Some(Backup { files, contents, made: self.now, has_jumped: self.has_jumped });
        }
    }

    /// The backup of a working agent is then only a few messages behind, which is the hardest to notice.
    pub fn restore_soon_after_a_backup(&mut self) -> &'static str {
        self.heal();
        self.settle();
        self.attend();
        self.settle();
        // So that some backups hold messages that the consumer goes on to store.
        if self.random.bool() {
            self.step_plant();
            self.poll_plant();
            (0..self.random.u32(..30)).for_each(|_| _ = self.take_a_turn());
        }
        self.back_up();
        self.run_plant();
        self.restore();
        self.consumer.bad_luck = [0.0, 0.3][self.random.usize(..2)];
        self.run_plant();
        "a queue that is restored just after its backup"
    }

    fn run_plant(&mut self) {
        for _ in 0..self.random.u8(1..4) {
            self.step_plant();
            self.poll_plant();
            let turns = [self.random.u32(..100), 1000][self.random.usize(..2)];
            (0..turns).for_each(|_| _ = self.take_a_turn());
        }
    }

    pub fn restore(&mut self) -> &'static str {
        if let Some(Backup { files, contents, made, has_jumped }) = self.backup.clone() {
            self.end_agent();
            self.links.iter_mut().for_each(|link| link.cut(&mut self.random));
            self.brokers.iter_mut().for_each(|broker| broker.meet_restored_agent(&mut self.checker));
            self.disk.replace(files);
            self.failed_commit = None;
            self.has_jumped |= has_jumped || made.after(self.now.mono - made.mono).wall != self.now.wall;
            self.plc.wait_for_agent();
            self.checker.restored(contents, self.plc.parts, self.plc.cycles);
        }
        "a queue that is restored from a backup"
    }
}
