//! Faults, in words that lead to their fixes.

use std::time::Duration;

use super::request::{Flaw, Stray};
use super::scan::Scan;
use super::state::{Exchange, UnitState};
use super::{Fault, Line, Settings, Span, Tag, Unit};

const MOST_PROBLEMS: usize = 20;

/// What is wrong with a source now, each thing once.
pub fn problems(settings: &Settings, units: &[UnitState], exchanges: &[Exchange]) -> Vec<String> {
    let of_unit = |(index, (unit, state))| {
        let scans = exchanges.iter().filter(move |exchange| exchange.unit == index).flat_map(|it| &it.scans);
        unit_problems(settings, unit, state, scans)
    };
    let mut problems = Vec::new();
    for problem in settings.units.iter().zip(units).enumerate().flat_map(of_unit) {
        if problems.contains(&problem) {
            continue;
        } else if problems.len() == MOST_PROBLEMS {
            problems.push("there are more problems than these".into());
            break;
        }
        problems.push(problem);
    }
    problems
}

fn unit_problems<'a>(
    settings: &Settings,
    unit: &Unit,
    state: &'a UnitState,
    handshakes: impl Iterator<Item = &'a Scan>,
) -> Vec<String> {
    if let Some(Err(fault)) = &state.answer {
        return vec![fault.advice(&settings.line, unit)];
    }
    let faults = state.cycles.groups.iter().map(|group| &group.scan).chain(handshakes).flat_map(Scan::faults);
    let writes = state.failed_writes.iter().map(|(tag, why)| write(unit, settings.tag(*tag), why));
    let refusals = faults.take(MOST_PROBLEMS + 1).map(|(span, tag, fault)| refusal(unit, span, tag, fault));
    state.cycles.too_fast().map(overrun).into_iter().chain(writes).chain(refusals).collect()
}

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
fn refusal(unit: &Unit, span: Span, tag: &Tag, fault: &Fault) -> String {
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

fn overrun(poll: Duration) -> String {
    let poll = humantime::format_duration(poll);
    format!("the line is too slow for a poll every {poll}; raise `poll`, at least for tags that change slowly")
}

pub const NO_MASK_WRITE: &str = "the device cannot write one bit of a register (function 22); give the tag a coil, or a whole register as type bool";

fn write(unit: &Unit, tag: &Tag, reason: &str) -> String {
    format!("tag `{}` cannot be written to {unit}: {reason}", tag.common.name)
}

/// Logs the change from one list of problems to the next.
pub fn log(source: &str, before: &[String], now: &[String]) {
    now.iter().filter(|problem| !before.contains(problem)).for_each(|problem| tracing::warn!(source, "{problem}"));
    if now.is_empty() && !before.is_empty() {
        tracing::info!(source, "the source has recovered");
    }
}
