//! A disk that forgets or tears whatever was not synced, and fails when told to.

use std::io::{Error, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use redb::{BackendError, StorageBackend};

const SECTOR: usize = 512;

#[derive(Clone, Debug, Default)]
pub struct Disk {
    state: Arc<Mutex<State>>,
    /// A handle from before the last crash belongs to a dead process.
    life: u64,
}

#[derive(Debug, Default)]
pub struct State {
    life: u64,
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Write>,
    /// This many more operations succeed.
    pub countdown: Option<u32>,
    pub full: bool,
}

#[derive(Debug)]
enum Write {
    Bytes(usize, Vec<u8>),
    Length(usize),
}

impl Write {
    fn apply(&self, file: &mut Vec<u8>, mut lands: impl FnMut() -> bool) {
        match self {
            Self::Length(length) if lands() => resize(file, *length),
            Self::Length(_) => {}
            Self::Bytes(offset, bytes) => {
                for (index, sector) in bytes.chunks(SECTOR).enumerate().filter(|_| lands()) {
                    let at = offset + index * SECTOR;
                    resize(file, file.len().max(at + sector.len()));
                    file[at..][..sector.len()].copy_from_slice(sector);
                }
            }
        }
    }
}

/// Unlike `Vec::resize`, this is quick in a debug build.
fn resize(file: &mut Vec<u8>, length: usize) {
    file.extend_from_slice(&vec![0; length.saturating_sub(file.len())]);
    file.truncate(length);
}

impl Disk {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// The process dies. What it wrote is still in the cache, and still not safe.
    pub fn kill(&mut self) {
        self.life += 1;
        let mut state = self.state();
        (state.life, state.countdown) = (self.life, None);
    }

    pub fn cut_power(&mut self, random: &mut Rng) {
        self.kill();
        let state = &mut *self.state();
        let luck = [0.0, 0.5, 0.95, 1.0][random.usize(..4)];
        for write in state.unsynced.drain(..) {
            write.apply(&mut state.durable, || random.f64() < luck);
        }
        state.cached.clone_from(&state.durable);
    }

    pub fn file(&self) -> Vec<u8> {
        self.state().cached.clone()
    }

    /// Call it while no process has the file open.
    pub fn replace(&mut self, file: Vec<u8>) {
        let mut state = self.state();
        (state.cached, state.durable, state.unsynced) = (file.clone(), file, Vec::new());
    }

    fn operate(&self) -> Result<MutexGuard<'_, State>, Error> {
        let mut state = self.state();
        if state.life != self.life || state.countdown == Some(0) {
            return Err(Error::other("the disk has failed"));
        }
        state.countdown = state.countdown.map(|left| left - 1);
        Ok(state)
    }

    fn change(&self, write: Write) -> Result<(), BackendError> {
        let mut state = self.operate()?;
        if state.full && matches!(write, Write::Length(length) if length > state.cached.len()) {
            return Err(Error::from(ErrorKind::StorageFull).into());
        }
        write.apply(&mut state.cached, || true);
        state.unsynced.push(write);
        Ok(())
    }
}

impl StorageBackend for Disk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.operate()?.cached.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let state = self.operate()?;
        let bytes = state.cached.get(offset as usize..offset as usize + out.len());
        out.copy_from_slice(bytes.ok_or(Error::from(ErrorKind::UnexpectedEof))?);
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.change(Write::Length(length as usize))
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        self.change(Write::Bytes(offset as usize, bytes.to_vec()))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let state = &mut *self.operate()?;
        state.unsynced.drain(..).for_each(|write| write.apply(&mut state.durable, || true));
        Ok(())
    }
}
