//! What is done to the files of a folder. Each call blocks.

use std::cmp::Ordering;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read as _};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use uuid::Uuid;

use crate::document::{Interchange, LARGEST, Origin};

const TAKING: &str = "taking";
const DONE: &str = "done";

/// One version of one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    pub name: OsString,
    pub modified: Timestamp,
    pub size: u64,
}

impl Found {
    fn new(name: OsString, metadata: &Metadata) -> Self {
        let modified = metadata.modified().ok().and_then(|time| time.try_into().ok()).unwrap_or_default();
        Self { name, modified, size: metadata.len() }
    }

    /// Oldest first. File times are coarse, so ties go by name, with `9` before `10`.
    pub fn order(&self, other: &Self) -> Ordering {
        (self.modified, self.name.len(), &self.name).cmp(&(other.modified, other.name.len(), &other.name))
    }
}

/// The plain files of a folder, oldest first. A link is not followed.
pub fn list(folder: &Path, wanted: impl Fn(&OsStr) -> bool) -> io::Result<Vec<Found>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let metadata = wanted(&entry.file_name()).then(|| entry.metadata().ok()).flatten();
        found.extend(metadata.filter(Metadata::is_file).map(|metadata| Found::new(entry.file_name(), &metadata)));
    }
    found.sort_by(Found::order);
    Ok(found)
}

pub fn is_unchanged(folder: &Path, file: &Found) -> bool {
    fs::symlink_metadata(folder.join(&file.name)).is_ok_and(|now| Found::new(file.name.clone(), &now) == *file)
}

pub fn taking(root: &Path, id: Uuid) -> PathBuf {
    root.join(TAKING).join(id.to_string())
}

/// What stands in `taking/`. An id has no file if a crash came just before or after a rename.
pub fn being_taken(root: &Path) -> io::Result<Vec<(Uuid, Option<Found>)>> {
    let entries = match fs::read_dir(root.join(TAKING)) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut all = Vec::new();
    for entry in entries {
        let Some(id) = entry?.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
        all.push((id, list(&taking(root, id), |_| true)?.pop()));
    }
    Ok(all)
}

/// Frees the name for the next file. A file that cannot be read is left where it is.
pub fn claim(root: &Path, name: &OsStr, id: Uuid) -> io::Result<()> {
    let own = taking(root, id);
    File::open(root.join(name))?;
    make_folder(&root.join(TAKING)).and_then(|()| make_folder(&own))?;
    fs::rename(root.join(name), own.join(name)).inspect_err(|_| _ = fs::remove_dir(&own))
}

/// Makes the id outlast a power cut.
pub fn sync_claim(root: &Path, id: Uuid) -> io::Result<()> {
    [&taking(root, id), &root.join(TAKING), root].into_iter().try_for_each(sync)
}

pub fn read(folder: &Path, file: &Found, id: Uuid) -> io::Result<Interchange> {
    let (opened, mut bytes) = (File::open(folder.join(&file.name))?, Vec::new());
    let size = opened.metadata()?.len();
    if size <= LARGEST as u64 {
        bytes.reserve_exact(size as usize + 1);
        opened.take(LARGEST as u64 + 1).read_to_end(&mut bytes)?;
    }
    let interchange =
        Interchange::new(id, Origin::File { name: file.name.to_string_lossy().into() }, file.modified, bytes);
    Ok(Interchange { oversize: (size > LARGEST as u64).then_some(size).or(interchange.oversize), ..interchange })
}

/// Moves a committed file to `done/`. If its name is in use there, the id goes before the extension.
pub fn put_away(root: &Path, name: &OsStr, id: Uuid) -> io::Result<()> {
    let (own, done, path) = (taking(root, id), root.join(DONE), Path::new(name));
    make_folder(&done)?;
    let (stem, extension) = (path.file_stem().unwrap_or_default().to_string_lossy(), path.extension());
    let unique = Path::new(&format!("{}.{id}", &stem[..stem.floor_char_boundary(180)]))
        .with_added_extension(extension.unwrap_or_default());
    let target = if fs::symlink_metadata(done.join(name)).is_ok() { done.join(unique) } else { done.join(name) };
    fs::rename(own.join(name), target)?;
    fs::remove_dir(own)
}

/// Only after this may the notes of the files that were put away be forgotten.
pub fn sync_put_away(root: &Path) -> io::Result<()> {
    [DONE, TAKING].into_iter().try_for_each(|folder| sync(&root.join(folder)))
}

fn make_folder(path: &Path) -> io::Result<()> {
    fs::create_dir(path).or_else(|cause| if cause.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(cause) })
}

/// Some network file systems cannot sync a folder. Their server has made a rename durable when it answers.
fn sync(folder: &Path) -> io::Result<()> {
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(cause)
            if matches!(cause.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported | ErrorKind::NotFound) =>
        {
            Ok(())
        }
        other => other,
    }
}

pub fn was_taken_from(root: &Path) -> bool {
    root.join(TAKING).is_dir()
}
