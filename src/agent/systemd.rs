//! Tells systemd how the agent is. Without systemd this does nothing.

use sd_notify::NotifyState;

use super::Status;
use crate::queue::{QueueName, Room};

pub fn ready() {
    _ = sd_notify::notify(&[NotifyState::Ready]);
}

pub fn stopping() {
    _ = sd_notify::notify(&[NotifyState::Stopping]);
}

/// Feeds the watchdog, and sets the line that `systemctl status` shows.
pub fn alive(line: impl FnOnce() -> String) {
    if std::env::var_os("NOTIFY_SOCKET").is_some() {
        _ = sd_notify::notify(&[NotifyState::Watchdog, NotifyState::Status(&line().replace('\n', " "))]);
    }
}

pub fn summary(status: &Status) -> String {
    let queued = status.delivery.queues.get(&QueueName::Main).copied().unwrap_or(0);
    let connected = status.sources.iter().filter(|source| source.health.connected).count();
    let full = if status.room == Room::Enough { "" } else { ", short of room" };
    let blocked =
        status.delivery.blocked.first().map(|blocked| format!(", blocked: {}", blocked.reason)).unwrap_or_default();
    format!(
        "{}, {connected} of {} sources connected, {queued} queued{full}{blocked}",
        status.state,
        status.sources.len()
    )
}
