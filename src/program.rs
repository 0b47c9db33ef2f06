//! Programs that an agent file names.

use std::path::Path;

use tokio::process::Command;

/// `words` are a program and its arguments, and no shell sees them. A relative path starts at `directory`.
pub fn command(words: &[String], directory: &Path) -> Command {
    let program = words.first().map_or("", String::as_str);
    let mut command = Command::new(if program.contains('/') { directory.join(program) } else { program.into() });
    command.args(words.iter().skip(1)).current_dir(directory).env_remove("NOTIFY_SOCKET").kill_on_drop(true);
    command
}
