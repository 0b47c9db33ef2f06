//! Reads users' files from disk, within a limit.

use std::io::{self, Read as _};
use std::path::{Path, PathBuf};

use crate::secret::Secret;

pub(super) const LARGEST: u64 = 64 << 20;

/// Refuses anything but a plain file: opening a pipe or a serial port could wait for ever.
pub(super) fn open(path: &Path) -> io::Result<std::fs::File> {
    match std::fs::metadata(path)? {
        found if !found.is_file() => Err(io::Error::other("it is not a file")),
        found if found.len() > LARGEST => Err(io::Error::other("it is larger than 64 MiB")),
        _ => std::fs::File::open(path),
    }
}

pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(LARGEST).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// UTF-8, or what a byte-order mark says.
pub fn read_text(path: &Path) -> io::Result<String> {
    match encoding_rs::UTF_8.decode(&read_bytes(path)?) {
        (text, _, false) => Ok(text.into_owned()),
        (text, _, true) => {
            let line = text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
            Err(io::Error::other(format!("line {line} is not UTF-8; save the file as UTF-8")))
        }
    }
}

/// A file's text, less the line break that an editor puts at its end.
pub fn read_secret(path: &Path) -> io::Result<Secret> {
    Ok(Secret::new(read_text(path)?.trim_end_matches(['\r', '\n'])))
}

pub fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

/// The agent files in a folder, by name.
pub fn agent_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = folder.read_dir()?.flatten().map(|entry| entry.path());
    let mut files: Vec<_> = paths.filter(|path| is_toml(path)).collect();
    files.sort();
    Ok(files)
}
