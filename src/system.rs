//! The little that many modules need of the operating system: locks, signals, seeds and TCP.

pub mod tcp;

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::signal::unix::{SignalKind, signal};

/// A panic elsewhere is reported there, and does not spread through the lock.
pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Resolves on SIGTERM or Ctrl-C. They are caught from this call on, which must be within a runtime.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// A number that no other run and no other host will have. Uuids and ids come from it.
pub fn seed() -> u64 {
    getrandom::u64().expect("Linux gives random bytes to any process")
}
