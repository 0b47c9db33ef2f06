//! Runs a destination's resource monitor.

use std::process::Stdio;
use std::time::Duration;

use tracing::warn;

use crate::program::{self, Running};
use crate::sink::ResourceMonitor;

const LEAST_TIME_LIMIT: Duration = Duration::from_secs(10);

/// Whether the command exits 0 before it is next due.
pub async fn succeeds(monitor: &ResourceMonitor) -> bool {
    let Some(program) = monitor.command.first() else { return false };
    let mut command = program::command(&monitor.command, &monitor.directory);
    command.stdin(Stdio::null()).stdout(Stdio::null());
    let status = async { Running::start(&mut command)?.wait().await };
    match tokio::time::timeout(monitor.every.max(LEAST_TIME_LIMIT), status).await {
        Ok(Ok(status)) => return status.success(),
        Ok(Err(cause)) => warn!("the resource monitor {program} cannot be run: {cause}"),
        Err(_) => warn!("the resource monitor {program} took too long, and was ended"),
    }
    false
}
