//! The file of envelopes. It is its own record of what has been stored: a start reads its end again.
//!
//! A small state file beside it says where that reading may begin, and keeps each stream's last `seq`
//! and the client id when the file is moved away.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::sorter::{REMEMBERED, Sorter};

#[derive(Serialize, Deserialize)]
struct State {
    owner: u64,
    inode: u64,
    /// The start of a line that is at least [`REMEMBERED`] lines from the end, or 0.
    offset: u64,
    last: BTreeMap<String, u64>,
}

pub struct Output {
    file: File,
    state_path: PathBuf,
    state: State,
    length: u64,
    /// A later offset, and the lines since it.
    mark: (u64, usize),
}

fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::other(format!("{}: {cause}", path.display()))
}

impl Output {
    pub fn open(path: &Path) -> io::Result<(Self, Sorter)> {
        let file = OpenOptions::new().read(true).append(true).create(true).open(path).map_err(about(path))?;
        file.try_lock().map_err(|_| about(path)(io::Error::other("another `plantpost receive` is writing to it")))?;
        let state_path = path.with_added_extension("state");
        let mut state = match fs::read(&state_path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                State { owner: getrandom::u64().map_err(io::Error::other)?, inode: 0, offset: 0, last: BTreeMap::new() }
            }
            read => read.and_then(|json| Ok(serde_json::from_slice(&json)?)).map_err(about(&state_path))?,
        };
        let (inode, mut before) = (file.metadata()?.ino(), [0]);
        let follows_a_line =
            file.read_exact_at(&mut before, state.offset.saturating_sub(1)).is_ok() && before == *b"\n";
        if std::mem::replace(&mut state.inode, inode) != inode || !follows_a_line {
            state.offset = 0;
        }
        let mut sorter = Sorter::default();
        sorter.last = state.last.clone();
        let mut output = Self { file, state_path, length: state.offset, mark: (state.offset, 0), state };
        output.read_again(&mut sorter).map_err(about(path))?;
        output.checkpoint(&sorter)?;
        Ok((output, sorter))
    }

    pub fn owner(&self) -> u64 {
        self.state.owner
    }

    /// Cuts off a last line that a crash left unfinished. It was never acknowledged.
    fn read_again(&mut self, sorter: &mut Sorter) -> io::Result<()> {
        let (mut reader, mut line) = (BufReader::new(self.file.try_clone()?), Vec::new());
        reader.seek(SeekFrom::Start(self.length))?;
        while reader.read_until(b'\n', &mut line)? > 0 {
            let is_ours = || line.iter().zip(br#"{"uuid":""#).all(|(byte, wanted)| byte == wanted || *byte == 0);
            if !line.ends_with(b"\n") && is_ours() {
                self.file.set_len(self.length)?;
                break;
            }
            if !line.ends_with(b"\n") || !(line.trim_ascii().is_empty() || sorter.recall(&line).is_ok()) {
                let at = self.length;
                return Err(io::Error::other(format!(
                    "the line at byte {at} is not an envelope; mend it, or name a new file"
                )));
            }
            self.grow(line.len(), 1);
            line.clear();
        }
        self.file.sync_all()
    }

    /// Returns whether the state has moved on.
    fn grow(&mut self, bytes: usize, lines: usize) -> bool {
        self.length += bytes as u64;
        self.mark.1 += lines;
        let moves = self.mark.1 >= REMEMBERED;
        if moves {
            self.state.offset = std::mem::replace(&mut self.mark, (self.length, 0)).0;
        }
        moves
    }

    pub fn append(&mut self, sorter: &mut Sorter) -> io::Result<()> {
        let lines = sorter.take_lines();
        if lines.is_empty() {
            return Ok(());
        }
        let written = self.file.write_all(&lines).and_then(|()| self.file.sync_data());
        written.map_err(about(&self.state_path.with_extension("")))?;
        if self.grow(lines.len(), lines.iter().filter(|&&byte| byte == b'\n').count()) {
            self.checkpoint(sorter)?;
        }
        Ok(())
    }

    /// Call it only when all that the sorter has taken is in the file.
    pub fn checkpoint(&mut self, sorter: &Sorter) -> io::Result<()> {
        self.state.last = sorter.last.clone();
        let draft = self.state_path.with_added_extension("new");
        let save = || {
            fs::write(&draft, serde_json::to_vec(&self.state)?)?;
            File::open(&draft)?.sync_all()?;
            fs::rename(&draft, &self.state_path)?;
            File::open(std::path::absolute(&self.state_path)?.with_file_name("."))?.sync_all()
        };
        save().map_err(about(&self.state_path))
    }
}
