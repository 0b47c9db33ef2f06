//! Work on a share that may hang. A call to the file system cannot be cut short, so it has a thread to itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::task::JoinHandle;

/// Work that takes no step for this long is hanging.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// It is given up after this many times as long, because a share that is mounted anew may never wake the old call.
const PERIODS: u32 = 3;
/// With this many threads left hanging, the next is waited for.
const MOST_ABANDONED: usize = 4;

/// Slow work shows by its steps that it is not hanging.
#[derive(Clone, Default)]
pub struct Progress(Arc<AtomicBool>);

impl Progress {
    pub fn step(&self) {
        self.0.store(true, Relaxed);
    }
}

pub struct HangGuard<T> {
    patience: Duration,
    abandoned: Vec<JoinHandle<T>>,
}

impl<T: Send + 'static> HangGuard<T> {
    pub fn new(patience: Duration) -> Self {
        Self { patience, abandoned: Vec::new() }
    }

    /// Calls `on_hang` while `work` hangs, and returns `None` if it is given up. Its thread may then still finish it.
    pub async fn run(
        &mut self,
        progress: &Progress,
        work: impl FnOnce() -> T + Send + 'static,
        on_hang: impl Fn(),
    ) -> Option<T> {
        let (mut thread, mut idle_periods) = (tokio::task::spawn_blocking(work), 0);
        loop {
            progress.0.store(false, Relaxed);
            match tokio::time::timeout(self.patience, &mut thread).await {
                Ok(Ok(result)) => return Some(result),
                Ok(Err(cause)) => std::panic::resume_unwind(cause.try_into_panic().ok()?),
                Err(_) if progress.0.load(Relaxed) => idle_periods = 0,
                Err(_) => {
                    on_hang();
                    idle_periods += 1;
                }
            }
            self.abandoned.retain(|thread| !thread.is_finished());
            if idle_periods >= PERIODS && self.abandoned.len() < MOST_ABANDONED {
                self.abandoned.push(thread);
                return None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::sync::mpsc;

    use futures_util::FutureExt as _;

    use super::*;

    #[tokio::test]
    async fn hanging_work_is_reported_and_given_up_until_too_many_threads_hang() {
        let (mut hang_guard, progress) = (HangGuard::new(Duration::from_millis(5)), Progress::default());
        let mut hanging = Vec::new();
        for _ in 0..MOST_ABANDONED {
            let ((wake, woken), reports) = (mpsc::channel::<()>(), Cell::new(0));
            let result = hang_guard.run(&progress, move || woken.recv(), || reports.set(reports.get() + 1)).await;
            assert_eq!((result, reports.get()), (None, PERIODS));
            hanging.push(wake);
        }
        let ((wake, woken), reports) = (mpsc::channel(), Cell::new(0));
        let wake_late = || {
            if reports.replace(reports.get() + 1) == 2 * PERIODS {
                wake.send(()).unwrap();
            }
        };
        assert_eq!(hang_guard.run(&progress, move || woken.recv(), wake_late).await, Some(Ok(())));
    }

    #[tokio::test]
    async fn a_panic_in_the_work_is_the_callers() {
        let (mut hang_guard, progress) = (HangGuard::<()>::new(PATIENCE), Progress::default());
        let running = hang_guard.run(&progress, || panic!("a fault in the work"), || {});
        assert!(std::panic::AssertUnwindSafe(running).catch_unwind().await.is_err());
    }
}
