//! Where log lines go: the journal under systemd, otherwise standard error.

mod spool;

use std::fmt::Debug;
use std::io::{self, IsTerminal as _, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::field::{Field, Value, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Event, Level, Metadata, Subscriber};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

pub use spool::flush;

static IS_STARTED: AtomicBool = AtomicBool::new(false);

/// `PLANTPOST_LOG` takes a level, or a list such as `plantpost=debug,opcua_client=info`.
/// Libraries are silent by default: the agent reports their failures once, in its own words.
pub fn start(level: LevelFilter) {
    let asked = std::env::var("PLANTPOST_LOG").ok().and_then(|text| text.parse().ok());
    let filter = asked.unwrap_or_else(|| Targets::new().with_target("plantpost", level));
    let journal = stderr_is_the_journal().then(Journal::connect).flatten();
    let terminal = journal.is_none().then(|| {
        let colour = std::io::stderr().is_terminal();
        tracing_subscriber::fmt::layer().with_writer(|| Stderr).with_ansi(colour).with_target(false)
    });
    tracing_subscriber::registry().with(filter).with(filter_fn(holds_no_keys)).with(journal).with(terminal).init();
    IS_STARTED.store(true, Ordering::Relaxed);
}

/// Writes to standard error. In a command that logs, it waits no more than a line of the log does.
pub fn say(text: &str) {
    _ = if IS_STARTED.load(Ordering::Relaxed) {
        Stderr.write_all(text.as_bytes())
    } else {
        io::stderr().write_all(text.as_bytes())
    };
}

/// Standard error, by way of the spool. Each write is a whole line.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = bytes.to_vec();
        spool::add(line.len(), move || drop(io::stderr().write_all(&line)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// At this level the OPC UA library logs a secure channel's keys, and dumps whole messages.
fn holds_no_keys(line: &Metadata<'_>) -> bool {
    *line.level() != Level::TRACE || !(line.target().starts_with("opcua") || line.target() == "hex")
}

/// systemd.exec(5): `JOURNAL_STREAM` names the stream by device and inode, and children inherit it.
fn stderr_is_the_journal() -> bool {
    let stream = rustix::fs::fstat(std::io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

/// Each field is a field of the journal, as in `journalctl DESTINATION=mes`. `journalctl` shows only the
/// message, so the fields are repeated there.
///
/// A journal that has stalled blocks its writers, so the spool's thread passes each line to a subscriber of its own.
struct Journal(Dispatch);

impl Journal {
    fn connect() -> Option<Self> {
        let priorities =
            PriorityMappings { info: Priority::Informational, debug: Priority::Debug, ..PriorityMappings::new() };
        let identifier = std::env::var("SYSLOG_IDENTIFIER").unwrap_or_else(|_| "plantpost".into());
        let layer = tracing_journald::layer().ok()?.with_field_prefix(None);
        let layer = layer.with_priority_mappings(priorities).with_syslog_identifier(identifier);
        Some(Self(tracing_subscriber::registry().with(layer).into()))
    }
}

impl<S: Subscriber> Layer<S> for Journal {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let fields = event.metadata().fields();
        let mut texts = Texts(vec![None; fields.len()]);
        event.record(&mut texts);
        let named = fields.iter().zip(&texts.0).filter(|(field, _)| field.name() != "message");
        let tail: String = named.filter_map(|(field, text)| Some(format!(" {field}={:?}", text.as_ref()?))).collect();
        if let Some(message) = fields.field("message").and_then(|field| texts.0[field.index()].as_mut()) {
            *message += &tail;
        }
        let (journal, metadata) = (self.0.clone(), event.metadata());
        spool::add(texts.0.iter().flatten().map(String::len).sum(), move || {
            let values: Vec<_> = texts.0.iter().map(|text| text.as_ref().map(|text| text as &dyn Value)).collect();
            journal.event(&Event::new(metadata, &metadata.fields().value_set_all(&values)));
        });
    }
}

/// An event's values, by the index of their field.
struct Texts(Vec<Option<String>>);

impl Visit for Texts {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0[field.index()] = Some(value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.0[field.index()] = Some(format!("{value:?}"));
    }
}
