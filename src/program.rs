//! Programs that an agent file names. One that is cut short ends together with all that it has started.

use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

/// Waits for the end of its input, which comes when this process ends in any way, and then kills its process group.
const WARDEN: &str = "read line; kill -s KILL 0";

/// `words` are a program and its arguments, and no shell sees them. A relative path starts at `directory`.
pub fn command(words: &[String], directory: &Path) -> Command {
    let program = words.first().map_or("", String::as_str);
    let mut command = Command::new(if program.contains('/') { directory.join(program) } else { program.into() });
    command.args(words.iter().skip(1)).current_dir(directory).env_remove("NOTIFY_SOCKET").kill_on_drop(true);
    command
}

/// A program in a process group of its own. Dropping it before it has ended kills the group.
pub struct Running {
    pub child: Child,
    /// It leads the group. A system with no shell has none, and there the program leads.
    warden: Option<Child>,
}

impl Running {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let mut warden = Command::new("/bin/sh");
        warden.args(["-c", WARDEN]).env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let warden = warden.process_group(0).spawn().ok();
        let group = warden.as_ref().and_then(Child::id).unwrap_or(0);
        Ok(Self { child: command.process_group(group as i32).spawn()?, warden })
    }

    /// What a program leaves running when it ends by itself is left alone.
    pub async fn wait(mut self) -> io::Result<ExitStatus> {
        let status = self.child.wait().await?;
        if let Some(warden) = &mut self.warden {
            warden.kill().await?;
        }
        Ok(status)
    }
}

impl Drop for Running {
    /// A leader has an id only until it has been waited for, so the group cannot be another's by now.
    fn drop(&mut self) {
        let leader = self.warden.as_ref().unwrap_or(&self.child);
        if let Some(group) = leader.id().and_then(|id| Pid::from_raw(id as i32)) {
            _ = kill_process_group(group, Signal::KILL);
        }
    }
}
