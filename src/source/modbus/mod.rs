//! Modbus sources: TCP, serial RTU and RTU over TCP.
//!
//! `device` connects a source to the polling engine. `plan`, `layout`, `pass` and `scan` decide what to read, and
//! `unit_backoff`, `rtu_resync`, `liveness` and `transaction` how far to trust the line, all with no I/O. Sources with
//! the same `url` share one `bus`. Only `wire` knows the Modbus library.

mod address;
mod advice;
mod bus;
mod device;
mod format;
mod layout;
mod liveness;
mod pass;
mod plan;
mod port;
mod request;
mod rtu_resync;
mod scan;
mod settings;
mod transaction;
mod unit_backoff;
mod wire;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::task::JoinSet;

pub use address::{Address, AddressError, Table};
pub use bus::Bus;
pub use format::{Format, Order};
pub use plan::plan;
pub use request::{Fault, Request, Span};
pub use settings::{Limits, Line, Parity, Serial, Settings, Tag, Unit, UrlError};

use super::Assignment;

pub fn start(sources: Vec<Assignment<Settings>>, tasks: &mut JoinSet<()>) {
    let mut lines: HashMap<Line, Vec<Assignment<Settings>>> = HashMap::new();
    for source in sources {
        lines.entry(source.settings.line.clone()).or_default().push(source);
    }
    for (line, sources) in lines {
        let delay = sources.iter().map(|source| source.settings.request_delay).max().unwrap_or_default();
        let units: HashSet<u8> = sources.iter().flat_map(|it| &it.settings.units).map(|unit| unit.id).collect();
        // Tokio's mutex is fair, so the sources take turns, a request at a time.
        let bus = Arc::new(Mutex::new(Bus::shared(line, delay, units.len())));
        for source in sources {
            tasks.spawn(device::run(source, bus.clone()));
        }
    }
}
