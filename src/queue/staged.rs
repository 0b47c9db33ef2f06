//! A file whose writes stay in memory until they are let through.
//!
//! redb writes as it opens a file, and repairs one after a crash. Staging those writes leaves a damaged
//! or newer file untouched, and lets a command read a crashed agent's queue without changing it.
//!
//! It also remembers redb's header, which each commit changes. Another header shows that some other program has
//! written over the file, and from then on every write is refused.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use redb::{BackendError, StorageBackend};

use crate::system::lock;

/// Enough of the file's start to hold redb's header.
const HEADER: usize = 512;

#[derive(Clone, Debug)]
pub struct Staged(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    file: File,
    stage: Mutex<Option<Stage>>,
    /// As this process left it, if that is known.
    header: Mutex<Option<[u8; HEADER]>>,
    is_overwritten: AtomicBool,
}

#[derive(Debug)]
struct Stage {
    length_on_disk: u64,
    length: u64,
    steps: Vec<Step>,
}

#[derive(Debug)]
enum Step {
    Write(u64, Vec<u8>),
    SetLength(u64),
    Sync,
}

impl Staged {
    pub fn new(file: File) -> io::Result<Self> {
        let length = file.metadata()?.len();
        let stage = Mutex::new(Some(Stage { length_on_disk: length, length, steps: Vec::new() }));
        Ok(Self(Arc::new(Shared { file, stage, header: Mutex::default(), is_overwritten: false.into() })))
    }

    /// Carries out what was staged, in its order. From now on writes go straight to the file.
    pub fn let_through(&self) -> io::Result<()> {
        let mut stage = self.stage();
        for step in stage.iter().flat_map(|stage| &stage.steps) {
            match step {
                Step::Write(offset, bytes) => self.file().write_all_at(bytes, *offset)?,
                Step::SetLength(length) => self.file().set_len(*length)?,
                Step::Sync => self.file().sync_data()?,
            }
        }
        *stage = None;
        self.remember_header();
        Ok(())
    }

    pub fn file(&self) -> &File {
        &self.0.file
    }

    pub fn remember_header(&self) {
        *lock(&self.0.header) = self.read_header().ok();
    }

    pub fn is_overwritten(&self) -> bool {
        let differs = |known| match self.read_header() {
            Ok(header) => header != known,
            Err(cause) => cause.kind() == io::ErrorKind::UnexpectedEof,
        };
        let differs = lock(&self.0.header).is_some_and(differs);
        self.0.is_overwritten.fetch_or(differs, Ordering::Relaxed) || differs
    }

    fn read_header(&self) -> io::Result<[u8; HEADER]> {
        let mut header = [0; HEADER];
        self.file().read_exact_at(&mut header, 0).map(|()| header)
    }

    fn writable(&self) -> io::Result<&File> {
        if self.0.is_overwritten.load(Ordering::Relaxed) {
            return Err(io::Error::other("another program has written over it"));
        }
        Ok(self.file())
    }

    fn write_through(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let changes_header = offset < HEADER as u64 && !self.is_overwritten();
        let written = self.writable()?.write_all_at(bytes, offset);
        if changes_header {
            self.remember_header();
        }
        written
    }

    fn stage(&self) -> MutexGuard<'_, Option<Stage>> {
        lock(&self.0.stage)
    }
}

/// The part of `out`, which stands for the file from `offset` on, that lies between two places in the file.
fn part(out: &mut [u8], offset: u64, from: u64, to: u64) -> &mut [u8] {
    let [from, to] = [from, to].map(|place| place.saturating_sub(offset).min(out.len() as u64) as usize);
    &mut out[from..to]
}

impl StorageBackend for Staged {
    fn len(&self) -> Result<u64, BackendError> {
        match &*self.stage() {
            Some(stage) => Ok(stage.length),
            None => Ok(self.file().metadata()?.len()),
        }
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let stage = self.stage();
        let Some(stage) = &*stage else { return Ok(self.file().read_exact_at(out, offset)?) };
        if offset.saturating_add(out.len() as u64) > stage.length {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        out.fill(0);
        self.file().read_exact_at(part(out, offset, 0, stage.length_on_disk), offset)?;
        for step in &stage.steps {
            match step {
                Step::Write(at, bytes) => {
                    let covered = part(out, offset, *at, at + bytes.len() as u64);
                    let skipped = (offset.saturating_sub(*at) as usize).min(bytes.len());
                    covered.copy_from_slice(&bytes[skipped..][..covered.len()]);
                }
                Step::SetLength(length) => part(out, offset, *length, u64::MAX).fill(0),
                Step::Sync => {}
            }
        }
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        match &mut *self.stage() {
            Some(stage) => {
                stage.length = length;
                stage.steps.push(Step::SetLength(length));
            }
            None => self.writable()?.set_len(length)?,
        }
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        match &mut *self.stage() {
            Some(stage) => stage.steps.push(Step::Sync),
            None => self.file().sync_data()?,
        }
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        match &mut *self.stage() {
            Some(stage) => stage.steps.push(Step::Write(offset, bytes.to_vec())),
            None => self.write_through(offset, bytes)?,
        }
        Ok(())
    }
}
