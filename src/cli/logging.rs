//! Where log lines go: the journal under systemd, otherwise standard error.

use std::io::IsTerminal as _;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// `PLANTPOST_LOG` takes a level, or a list such as `plantpost=debug,opcua_client=info`.
/// Libraries are silent by default: the agent reports their failures once, in its own words.
pub fn start(level: LevelFilter) {
    let asked = std::env::var("PLANTPOST_LOG").ok().and_then(|text| text.parse().ok());
    let filter = asked.unwrap_or_else(|| Targets::new().with_target("plantpost", level));
    let journal = stderr_is_the_journal().then(tracing_journald::layer).and_then(Result::ok);
    let terminal = journal.is_none().then(|| {
        let colour = std::io::stderr().is_terminal();
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(colour).with_target(false)
    });
    tracing_subscriber::registry().with(filter).with(journal).with(terminal).init();
}

/// systemd.exec(5): `JOURNAL_STREAM` names the stream by device and inode, and children inherit it.
fn stderr_is_the_journal() -> bool {
    let stream = rustix::fs::fstat(std::io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}
