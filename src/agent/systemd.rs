//! Tells systemd how the agent is. Without systemd this does nothing.

use std::sync::atomic::{AtomicBool, Ordering};

use sd_notify::NotifyState;

use super::Status;
use crate::queue::QueueName;

/// systemd goes on showing the last line after the process has ended, so from here on there is none.
static IS_STOPPING: AtomicBool = AtomicBool::new(false);
const LONGEST_LINE: usize = 300;

pub fn ready() {
    _ = sd_notify::notify(&[NotifyState::Ready]);
}

pub fn stopping() {
    IS_STOPPING.store(true, Ordering::Relaxed);
    _ = sd_notify::notify(&[NotifyState::Stopping, NotifyState::Status("")]);
}

/// Feeds the watchdog, and sets the line that `systemctl status` shows.
pub fn alive(line: impl FnOnce() -> String) {
    if std::env::var_os("NOTIFY_SOCKET").is_some() {
        let line = if IS_STOPPING.load(Ordering::Relaxed) { String::new() } else { one_line(&line()) };
        _ = sd_notify::notify(&[NotifyState::Watchdog, NotifyState::Status(&line)]);
    }
}

/// The text may quote a broker or a device. A line break would start another order to systemd, and
/// a NUL or an oversize message would lose the sign of life along with the line.
fn one_line(text: &str) -> String {
    text.chars().take(LONGEST_LINE).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

pub fn summary(status: &Status) -> String {
    let (queued, delivered) = (status.delivery.count(QueueName::Main), status.delivery.delivered());
    let connected = status.sources.iter().filter(|source| source.health.connected).count();
    let trouble = status.troubles().first().map(|it| format!(". {}: {}", it.what, it.why)).unwrap_or_default();
    format!(
        "{}, {connected} of {} sources connected, {queued} queued, {delivered} delivered{trouble}",
        status.state,
        status.sources.len()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_brokers_words_stay_within_the_status_line() {
        assert_eq!(one_line("refused\nSTOPPING=1\0"), "refused STOPPING=1 ");
        assert_eq!(one_line(&"ä".repeat(5000)).chars().count(), LONGEST_LINE);
    }
}
