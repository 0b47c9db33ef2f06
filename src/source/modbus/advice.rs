//! Faults, in words that lead to their fixes.

use super::request::{Flaw, Stray};
use super::{Fault, Line, Span, Tag, Unit};

impl Fault {
    /// What went wrong with the line or with `unit`, and what to try.
    pub fn advice(&self, line: &Line, unit: &Unit) -> String {
        let fix = match (self, line) {
            (Self::NotConnected(_), Line::Serial(..)) => {
                "check the adapter, that no other program has it open, and that this user may open it (group dialout)"
            }
            (Self::NotConnected(_), _) => "check `url`, and that the device is on and has a connection to spare",
            (Self::Exception(_), _) => "check `unit`, and the wiring behind the gateway",
            (Self::Garbled(Flaw::Unit(_) | Flaw::SomeUnit), _) => {
                "if that is the device you mean, set `unit` to its id"
            }
            (Self::Garbled(Flaw::Transaction(Stray::Late(_))), _) => {
                "the device is slower than that, so raise `timeout`"
            }
            (Self::Garbled(Flaw::Transaction(Stray::Unknown(_))), _) => {
                "the device or its gateway does not copy the id, or passes on the replies to another client"
            }
            (Self::Garbled(Flaw::ByteCount { .. }), _) => {
                "check the tag's address and `type`, or lower `max_registers`"
            }
            (_, Line::Serial(..)) => "check `unit`, `baud`, `parity`, `stop_bits` and the wiring, or raise `timeout`",
            (Self::Silent, Line::Tcp(_)) => {
                "check `unit`, raise `timeout`, or try rtu+tcp:// for a serial device server"
            }
            (_, Line::Tcp(_)) => "check `unit`, lower `max_registers`, or try rtu+tcp:// for a serial device server",
            _ => "check `unit` and the device server's serial settings, raise `timeout`, or try tcp:// for a gateway",
        };
        match self {
            Self::NotConnected(_) => format!("{line}: {self}; {fix}"),
            _ => format!("{unit} on {line}: {self}; {fix}"),
        }
    }
}

/// `tag` is the first that the read of `span` serves.
pub fn refusal(unit: &Unit, span: Span, tag: &Tag, fault: &Fault) -> String {
    let fix = match *fault {
        _ if fault.is_unanswered() => "it answers other reads; check the address, or raise `timeout`".into(),
        _ if fault.is_about_addresses() && span != tag.span() => {
            "it is read together with its `exponent`, so every register between them must exist".into()
        }
        _ if fault.is_about_addresses() => {
            let first = span.first();
            let manual = first.as_in_manuals();
            format!(
                "{first} is {manual} in a manual that counts from 1; `plantpost read URL {first}` shows its neighbours"
            )
        }
        Fault::ILLEGAL_FUNCTION => format!("the device has no {} table; check the address", span.table.name()),
        Fault::DEVICE_FAILURE => "check the address, and see the device's own diagnostics".into(),
        _ => "see the device's own diagnostics, or try `request_delay`".into(),
    };
    format!("tag `{}`: reading {span} of {unit} gives {fault}; {fix}", tag.common.name)
}

pub const NO_MASK_WRITE: &str = "the device cannot write one bit of a register (function 22); give the tag a coil, or a whole register as type bool";
