//! The transaction ids of a Modbus TCP line. They outlive connections, as a gateway may send a late reply on the next.

use super::Fault;
use super::request::{Flaw, Reply};

#[derive(Debug)]
pub struct Transactions {
    last: u16,
    /// The device puts `last` in every reply, so every request bears it too.
    is_fixed: bool,
    /// The wrong id in the last reply.
    stray: Option<u16>,
}

impl Transactions {
    pub fn starting_at(last: u16) -> Self {
        Self { last, is_fixed: false, stray: None }
    }

    pub fn is_fixed(&self) -> bool {
        self.is_fixed
    }

    pub fn next(&mut self) -> u16 {
        if !self.is_fixed {
            self.last = self.last.wrapping_add(1);
        }
        self.last
    }

    /// A late reply comes once, so the same wrong id twice in a row is the only id that the device sends.
    pub fn note(&mut self, reply: &Reply) {
        match reply {
            Err(Fault::Garbled(Flaw::Transaction(stray))) if self.stray == Some(stray.id()) => {
                (self.last, self.is_fixed) = (stray.id(), true);
            }
            Err(Fault::Garbled(Flaw::Transaction(stray))) => self.stray = Some(stray.id()),
            Ok(_) | Err(Fault::Exception(_)) => self.stray = None,
            Err(_) => {}
        }
    }
}
