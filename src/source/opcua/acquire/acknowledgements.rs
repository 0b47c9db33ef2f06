//! Decides when the server may forget its messages: once their events are committed.

use std::collections::VecDeque;

use tokio::sync::oneshot::{self, error::TryRecvError};

use crate::source::Link;

/// Beyond this many commits that are waited for, the subscription waits too.
const MOST_UNCOMMITTED: usize = 1024;
/// A server keeps only so many messages for sending again, and some then drop the newest. So of a long
/// backlog, the messages that have arrived are acknowledged without waiting for the rest.
const MOST_HELD: usize = 32;

#[derive(Default)]
pub struct Acknowledgements {
    /// The numbers of messages whose values are not reported yet.
    held: VecDeque<u32>,
    uncommitted: VecDeque<(Vec<u32>, oneshot::Receiver<()>)>,
}

impl Acknowledgements {
    pub fn hold(&mut self, number: u32) {
        self.held.push_back(number);
    }

    /// Call this when every message so far has been reported.
    pub async fn await_commit(&mut self, link: &Link) {
        if !self.held.is_empty() {
            let commit = link.barrier().await;
            self.uncommitted.push_back((self.held.drain(..).collect(), commit));
        }
    }

    /// The numbers to acknowledge in the next Publish request.
    pub async fn take_due(&mut self) -> Vec<u32> {
        let mut due: Vec<u32> = self.held.drain(..self.held.len().saturating_sub(MOST_HELD)).collect();
        loop {
            let must_wait = self.uncommitted.len() > MOST_UNCOMMITTED;
            let Some((numbers, commit)) = self.uncommitted.front_mut() else { break };
            match commit.try_recv() {
                Ok(()) => due.append(numbers),
                Err(TryRecvError::Empty) if !must_wait => break,
                Err(TryRecvError::Empty) if commit.await.is_ok() => due.append(numbers),
                Err(_) => {}
            }
            self.uncommitted.pop_front();
        }
        due
    }
}
