//! The check of a session at the start of a connection. It answers three questions, usually in one round trip.
//!
//! - Has another client had the session? Each connection subscribes to one of sixteen topics, its *seat*, and removes
//!   the others. A seat that this client did not take shows an agent with the same id, even one with a copy of its disk.
//! - Does the broker show which subscriptions it has? The new seat must be found, and not all sixteen.
//! - Is the newest marker there? Its copies are looked for one at a time, and put back when one is found.

use super::requests::{Answer, Purpose, Requests};
use super::{COPIES, root, topics};
use crate::mqtt::Connection;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    FindSeats,
    FindOwnSeat,
    FindCopy(usize),
    Subscribe,
}

pub enum Finding {
    Sound,
    Changed,
    NotShown,
}

#[derive(Debug)]
pub struct Check {
    pub seat: u32,
    /// The marker that the session must have.
    expected: Option<u64>,
    own_seats: u16,
    found_seats: u16,
    markers_work: bool,
}

impl Check {
    pub fn begin(
        expected: Option<u64>,
        seat: u32,
        own_seats: u16,
        requests: &mut Requests,
        connection: &mut Connection,
    ) -> Self {
        let client = crc32fast::hash(connection.client_id().as_bytes());
        let seats: Vec<_> = (0..u16::BITS).map(|seat| format!("{}{client:08x}/{seat:x}", root(connection))).collect();
        let own = vec![seats[seat as usize].clone()];
        // Some brokers take no more than eight filters in a packet.
        for half in seats.chunks(8) {
            requests.look_for(Purpose::Check(Step::FindSeats), half.into(), connection);
        }
        requests.subscribe(Purpose::Check(Step::Subscribe), own.clone(), connection);
        requests.look_for(Purpose::Check(Step::FindOwnSeat), own.clone(), connection);
        requests.subscribe(Purpose::Check(Step::Subscribe), own, connection);
        let check = Self { seat, expected, own_seats, found_seats: 0, markers_work: false };
        check.look_for_copy(0, requests, connection);
        check
    }

    pub fn expects_marker(&self) -> bool {
        self.expected.is_some()
    }

    pub fn has_shown_markers_to_work(&self) -> bool {
        self.markers_work
    }

    fn look_for_copy(&self, copy: usize, requests: &mut Requests, connection: &mut Connection) {
        if let Some(marker) = self.expected {
            let topic = topics(connection, marker)[copy].clone();
            requests.look_for(Purpose::Check(Step::FindCopy(copy)), vec![topic], connection);
        }
    }

    pub fn handle_answer(
        &mut self,
        answer: &Answer,
        requests: &mut Requests,
        connection: &mut Connection,
    ) -> Option<Finding> {
        let Purpose::Check(step) = answer.purpose else { return None };
        match step {
            // The lower eight come first.
            Step::FindSeats => self.found_seats = self.found_seats >> 8 | u16::from(answer.found) << 8,
            Step::FindOwnSeat if answer.found == 0 || self.found_seats == u16::MAX => return Some(Finding::NotShown),
            Step::FindOwnSeat => {
                self.markers_work = true;
                if self.found_seats & !self.own_seats != 0 {
                    return Some(Finding::Changed);
                }
                return self.expected.is_none().then_some(Finding::Sound);
            }
            Step::FindCopy(_) if answer.found != 0 => {
                let copies = topics(connection, self.expected?);
                requests.subscribe(Purpose::Check(Step::Subscribe), copies.into(), connection);
                return Some(Finding::Sound);
            }
            Step::FindCopy(copy) if copy + 1 < COPIES => self.look_for_copy(copy + 1, requests, connection),
            Step::FindCopy(_) => return Some(Finding::Changed),
            Step::Subscribe => {}
        }
        None
    }
}
